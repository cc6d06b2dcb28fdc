"""Finds what is wrong with a certificate before a member is started on it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from common.access import Credentials, Identity, Trust
from common.cluster import Cluster, digest
from common.errors import SpecError
from common.members import container_status
from common.model import Json
from common.names import GROUP, PLACES
from common.units import now, timestamp

TRUSTS = f"{GROUP}/trusts"
"""On a Pod: the CAs that it started with. etcd reloads its certificates, but not these."""
_USAGES = {"server auth": ExtendedKeyUsageOID.SERVER_AUTH, "client auth": ExtendedKeyUsageOID.CLIENT_AUTH}


def certificate_faults(cluster: Cluster, credentials: Credentials, pods: Iterable[Json] = ()) -> dict[int, str]:
    """For each member that could not work with these certificates, beside these Pods, the first reason."""
    try:
        _check(credentials.peer, credentials.peer_trust, "server auth", "client auth")
        _check(credentials.server, credentials.server_trust, "server auth")
        _check(credentials.client, credentials.client_trust, "client auth")
        if cluster.spec.security.enable_auth and credentials.client and not credentials.password:
            names = _chain(credentials.client)[0].subject.get_attributes_for_oid(NameOID.COMMON_NAME)
            if [name.value for name in names] != ["root"]:
                raise SpecError(credentials.client.path, "without a root password its common name must be root")
        for pod in pods:
            _check_accepted(pod, "peer", credentials.peer, credentials.peer_trust)
            _check_accepted(pod, "client", credentials.client, credentials.client_trust)
    except SpecError as error:
        return dict.fromkeys(PLACES, str(error))
    skips = any("peer-skip-client-san-verification" in option for option in cluster.spec.options)
    return {
        ordinal: f"{identity.path}: the certificate lacks the name {lacking}"
        for identity, reverse in ((credentials.server, False), (credentials.peer, not skips))
        for ordinal in PLACES
        if identity and (lacking := _lacking_name(identity, cluster.host(cluster.member_name(ordinal)), reverse))
    }


def trust_annotation(credentials: Credentials) -> dict[str, str]:
    marks: list[str] = []
    for side, trust in (("peer", credentials.peer_trust), ("client", credentials.client_trust)):
        with suppress(SpecError):
            marks += [_mark(side, ca) for ca in _load(trust.path, trust.bundle)] if trust else []
    return {TRUSTS: " ".join(marks)} if marks else {}


def expiries(credentials: Credentials) -> Iterator[tuple[str, datetime]]:
    """When each readable certificate, or its intermediate, ends. A bundle of CAs lasts as long as its newest."""
    trusts = (credentials.peer_trust, credentials.server_trust, credentials.client_trust)
    for identity, trust in zip((credentials.peer, credentials.server, credentials.client), trusts, strict=True):
        with suppress(SpecError):
            if identity:
                yield identity.path, min(link.not_valid_after_utc for link in _links(identity, trust))
    for trust in filter(None, trusts):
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
    for link in _links(identity, trust)[1:]:
        if now() > link.not_valid_after_utc:
            raise SpecError(identity.path, f"the intermediate CA expired at {timestamp(link.not_valid_after_utc)}")
    _, issuers = _path_of_trust(identity, trust)
    if not issuers:
        raise SpecError(identity.path, f"its issuer {leaf.issuer.rfc4514_string()} is not trusted by {trust.path}")
    if now() > (end := max(issuer.not_valid_after_utc for issuer in issuers)):
        raise SpecError(trust.path, f"the CA expired at {timestamp(end)}")


def _check_accepted(pod: Json, side: str, identity: Identity | None, trust: Trust | None) -> None:
    """A member that serves nothing has no say: restarting it costs nothing."""
    loaded = pod["metadata"].get("annotations", {}).get(TRUSTS, "")
    if not (identity and trust and side in loaded and container_status(pod, "etcd").get("ready")):
        return
    _, issuers = _path_of_trust(identity, trust)
    if not any(_mark(side, ca) in loaded for ca in issuers):
        cause = "the running members do not trust its issuer yet. Put the old certificate back, trust both CAs"
        raise SpecError(identity.path, f"{cause}, and reissue it when the rollout has ended")


def _mark(side: str, ca: x509.Certificate) -> str:
    """A CA that was renewed with the same name and key is the same CA."""
    key = x509.SubjectKeyIdentifier.from_public_key(ca.public_key()).digest
    return f"{side}:{digest([ca.subject.rfc4514_string(), key.hex()])}"


@lru_cache(maxsize=4096)
def _chain(identity: Identity) -> list[x509.Certificate]:
    chain = _load(identity.path, identity.certificate)
    _check_layout(identity.path, identity.key)
    try:
        key = load_pem_private_key(identity.key, None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise SpecError(identity.path, "tls.key is not an unencrypted PEM key") from None
    if key.public_key() != chain[0].public_key():
        raise SpecError(identity.path, "tls.key does not belong to tls.crt")
    return chain


def _links(identity: Identity, trust: Trust | None) -> list[x509.Certificate]:
    """The certificate and the intermediates that it needs. tls.crt may hold more, which nobody checks."""
    with suppress(SpecError):
        if trust:
            return _path_of_trust(identity, trust)[0]
    return _chain(identity)[:1]


@lru_cache(maxsize=4096)
def _path_of_trust(identity: Identity, trust: Trust) -> tuple[list[x509.Certificate], list[x509.Certificate]]:
    """The links from the certificate up, and the trusted CAs that issued the last of them, if any."""
    authorities, chain = _load(trust.path, trust.bundle), _chain(identity)
    for link, following in zip(chain, [*chain[1:], None], strict=True):
        if found := [ca for ca in authorities if ca == link or _issued(link, ca)]:
            return chain[: chain.index(link) + 1], found
        if not (following and _issued(link, following)):
            break
    return chain[:1], []


def _issued(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


@lru_cache(maxsize=4096)
def _load(path: str, pem: bytes) -> list[x509.Certificate]:
    _check_layout(path, pem)
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        raise SpecError(path, "the Secret holds no PEM certificate") from None


def _check_layout(path: str, pem: bytes) -> None:
    """etcd skips such a block without a word, where our own parser would take it."""
    if re.search(rb"[^\n]-----BEGIN |-----\r[^\n]", pem):
        raise SpecError(path, "-----BEGIN needs its own line: look for a byte order mark, an indent or a lost newline")


def _lacking_name(identity: Identity, host: str, reverse: bool) -> str:
    """With `reverse`, a wildcard must also match the reverse lookup by which etcd checks a calling peer."""
    names: list[str] = []
    with suppress(x509.ExtensionNotFound):
        extension = _chain(identity)[0].extensions.get_extension_for_class(x509.SubjectAlternativeName)
        names = [name.lower() for name in extension.value.get_values_for_type(x509.DNSName)]
    wildcard = f"*.{host.partition('.')[2]}"
    if host not in names and wildcard not in names:
        return host
    if reverse and not any(name == host or name.startswith((f"{host}.", f"{wildcard}.")) for name in names):
        return f"{wildcard}.<cluster domain>, such as {wildcard}.cluster.local"
    return ""
