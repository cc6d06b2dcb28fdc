"""Finds what is wrong with a certificate before a member is started on it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from common.access import Credentials, Identity, Trust
from common.cluster import Cluster
from common.errors import SpecError
from common.units import now, timestamp

MEMBERS = range(9)
_USAGES = {"server auth": ExtendedKeyUsageOID.SERVER_AUTH, "client auth": ExtendedKeyUsageOID.CLIENT_AUTH}


def certificate_faults(cluster: Cluster, credentials: Credentials) -> dict[int, str]:
    """For each member that could not work with these certificates, the first reason."""
    try:
        _check(credentials.peer, credentials.peer_trust, "server auth", "client auth")
        _check(credentials.server, credentials.server_trust, "server auth")
        _check(credentials.client, credentials.client_trust, "client auth")
        if cluster.spec.security.enable_auth and credentials.client and not credentials.password:
            names = _chain(credentials.client)[0].subject.get_attributes_for_oid(NameOID.COMMON_NAME)
            if [name.value for name in names] != ["root"]:
                raise SpecError(credentials.client.path, "without a root password its common name must be root")
    except SpecError as error:
        return dict.fromkeys(MEMBERS, str(error))
    return {
        ordinal: f"{identity.path}: the certificate lacks the name {host}"
        for identity in filter(None, (credentials.server, credentials.peer))
        for ordinal in MEMBERS
        if not _covers(_chain(identity)[0], host := cluster.host(cluster.member_name(ordinal)))
    }


def expiries(credentials: Credentials) -> Iterator[tuple[str, datetime]]:
    """When each readable certificate ends. A bundle of CAs lasts as long as its newest."""
    for identity in filter(None, (credentials.peer, credentials.server, credentials.client)):
        with suppress(SpecError):
            yield identity.path, _chain(identity)[0].not_valid_after_utc
    for trust in filter(None, (credentials.peer_trust, credentials.server_trust, credentials.client_trust)):
        with suppress(SpecError):
            yield trust.path, max(ca.not_valid_after_utc for ca in _load(trust.path, trust.bundle))


def _check(identity: Identity | None, trust: Trust | None, *usages: str) -> None:
    if not (identity and trust):
        return
    leaf = _chain(identity)[0]
    if now() > leaf.not_valid_after_utc:
        raise SpecError(identity.path, f"the certificate expired at {timestamp(leaf.not_valid_after_utc)}")
    if now() < leaf.not_valid_before_utc:
        raise SpecError(identity.path, f"the certificate is not valid before {timestamp(leaf.not_valid_before_utc)}")
    with suppress(x509.ExtensionNotFound):
        allowed = leaf.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
        lacking = [usage for usage in usages if _USAGES[usage] not in allowed]
        if lacking and ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE not in allowed:
            raise SpecError(identity.path, f"the certificate lacks the usage {lacking[0]!r}")
    issuers = _trusted_issuers(identity, trust)
    if not issuers:
        raise SpecError(identity.path, f"its issuer {leaf.issuer.rfc4514_string()} is not trusted by {trust.path}")
    if now() > (end := max(issuer.not_valid_after_utc for issuer in issuers)):
        raise SpecError(trust.path, f"the CA expired at {timestamp(end)}")


@lru_cache(maxsize=4096)
def _chain(identity: Identity) -> list[x509.Certificate]:
    chain = _load(identity.path, identity.certificate)
    try:
        key = load_pem_private_key(identity.key, None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError):
        raise SpecError(identity.path, "tls.key is not an unencrypted PEM key") from None
    if key.public_key() != chain[0].public_key():
        raise SpecError(identity.path, "tls.key does not belong to tls.crt")
    return chain


@lru_cache(maxsize=4096)
def _trusted_issuers(identity: Identity, trust: Trust) -> list[x509.Certificate]:
    authorities, chain = _load(trust.path, trust.bundle), _chain(identity)
    for link, following in zip(chain, [*chain[1:], None], strict=True):
        if found := [ca for ca in authorities if ca == link or _issued(link, ca)]:
            return found
        if not (following and _issued(link, following)):
            break
    return []


def _issued(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def _load(path: str, pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        raise SpecError(path, "the Secret holds no PEM certificate") from None


def _covers(certificate: x509.Certificate, host: str) -> bool:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return False
    wanted = (host, f"*.{host.partition('.')[2]}")
    return any(name.lower() in wanted for name in names.get_values_for_type(x509.DNSName))
