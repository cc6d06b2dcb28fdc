"""Reads from a certificate, once, what is needed of it at each pass."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from cryptography import x509
from cryptography.x509.oid import NameOID

from common.digest import digest
from common.errors import SpecError
from common.kube.credentials import CABundle, KeyPair
from controllers.cluster.security.certificates import pem, rules
from controllers.cluster.security.certificates.chain import Chain
from controllers.cluster.security.certificates.memo import memo
from controllers.cluster.security.certificates.rules import UNREADABLE, Side


class Validity(NamedTuple):
    """When one certificate is valid."""

    subject: str
    start: datetime
    end: datetime


class Summary(NamedTuple):
    """All that is needed of a certificate at each pass."""

    fault: str = ""
    end: datetime | None = None
    paths: tuple[tuple[Validity, ...], ...] = ()
    issuers: frozenset[str] = frozenset()
    """The IDs of the CAs at which those paths end."""
    is_root: bool = False


@memo
def summary_of(side: Side, pair: KeyPair, trust: CABundle) -> Summary:
    def validity(subject: str, *certificates: x509.Certificate) -> tuple[Validity, ...]:
        return tuple(Validity(subject, one.not_valid_before_utc, one.not_valid_after_utc) for one in certificates)

    end = None
    try:
        chain = Chain(side, pair, trust)
        end = chain.leaf.not_valid_after_utc
        paths = chain.paths()
        validities = tuple(
            validity(f"{pair.path}: the certificate", leaf)
            + validity(f"{pair.path}: the intermediate CA", *middle)
            + validity(f"{trust.path}: the CA", ca, top)
            for leaf, *middle, ca in paths
            for top in chain.above(ca) or [ca]
        )
        names = [name.value for name in chain.leaf.subject.get_attributes_for_oid(NameOID.COMMON_NAME)]
        end = max(min(link.not_valid_after_utc for link in path[:-1]) for path in paths)
        return Summary("", end, validities, frozenset(_ca_id(side, path[-1]) for path in paths), names == ["root"])
    except SpecError as error:
        return Summary(str(error), end)
    except UNREADABLE as error:
        return Summary(f"{pair.path}: the certificate or its CA cannot be read: {str(error)[:200]}", end)


@memo
def bundle_of(side: Side, trust: CABundle) -> tuple[str, datetime | None]:
    """The IDs of the bundle's CAs, and when the last of them expires."""
    ca_ids, ends = [], []
    with suppress(SpecError):
        for ca in pem.certificates(trust.path, trust.bundle):
            with suppress(*UNREADABLE):
                ends.append(ca.not_valid_after_utc)
                ca_ids += [_ca_id(side, ca)] if side != "server" else []
    return " ".join(ca_ids), max(ends, default=None)


def _ca_id(side: Side, ca: x509.Certificate) -> str:
    """A CA that was renewed with the same name and key is the same CA."""
    key = x509.SubjectKeyIdentifier.from_public_key(ca.public_key()).digest
    return f"{side}:{digest([ca.subject.rfc4514_string(), key.hex()])}"


@memo
def lacking_names(pair: KeyPair, hosts: list[str], reverse: bool) -> list[str]:
    found = rules.extension(pem.certificates(pair.path, pair.certificate)[0], x509.SubjectAlternativeName)
    names = [name.lower() for name in found.get_values_for_type(x509.DNSName)] if found else []
    return [_lacking_name(names, host, reverse) for host in hosts]


def _lacking_name(names: list[str], host: str, reverse: bool) -> str:
    """With `reverse`, a wildcard must also match the reverse lookup by which etcd checks a calling peer."""
    wildcard = f"*.{host.partition('.')[2]}"
    if host not in names and wildcard not in names:
        return host
    if reverse and not any(name == host or name.startswith((f"{host}.", f"{wildcard}.")) for name in names):
        return f"{wildcard}.<cluster domain>, such as {wildcard}.cluster.local"
    return ""
