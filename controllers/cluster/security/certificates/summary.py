"""Reads from a certificate, once, what is needed of it at each pass."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from cryptography import x509
from cryptography.x509.oid import NameOID

from common.digest import digest
from common.errors import SpecError
from common.kube.credentials import CABundle, KeyPair
from controllers.cluster.security.certificates import pem, rules
from controllers.cluster.security.certificates.chain import Chain
from controllers.cluster.security.certificates.memo import memo
from controllers.cluster.security.certificates.rules import UNREADABLE, Side


@dataclass
class Summary:
    """One side's certificate and trusted CAs. All passes share it, so none may change it."""

    side: Side
    secret_field: str
    fault: str = ""
    is_root: bool = False
    ends: dict[str, datetime] = field(default_factory=dict)
    """By the field of the spec."""
    paths: list[list[tuple[str, datetime, datetime]]] = field(default_factory=list)
    """For each certificate on each path to a CA: what a message calls it, and from when to when it is valid."""
    trusted: list[str] = field(default_factory=list)
    """The IDs of the CAs that etcd loads."""
    issuers: list[str] = field(default_factory=list)
    """The IDs of the CAs at which the paths end."""


@memo
def summary_of(side: Side, pair: KeyPair, trust: CABundle) -> Summary:
    summary = Summary(side, pair.path)
    try:
        _read_chain(summary, pair, trust)
    except SpecError as error:
        summary.fault = str(error)
    except UNREADABLE as error:
        summary.fault = f"{pair.path}: the certificate or its CA cannot be read: {str(error)[:200]}"
    with suppress(SpecError):
        _read_bundle(summary, trust)
    return summary


def _read_chain(summary: Summary, pair: KeyPair, trust: CABundle) -> None:
    presented = pem.certificates(pair.path, pair.certificate)
    leaf = presented[0]
    summary.ends[pair.path] = leaf.not_valid_after_utc
    chain = Chain(summary.side, pair, trust, presented)
    paths = chain.paths()
    summary.ends[pair.path] = max(min(link.not_valid_after_utc for link in path[:-1]) for path in paths)
    summary.is_root = [name.value for name in leaf.subject.get_attributes_for_oid(NameOID.COMMON_NAME)] == ["root"]
    for _, *intermediates, ca in paths:
        summary.issuers.append(f"{summary.side}:{ca_id(ca)}")
        for top in chain.above(ca) or [ca]:
            links = [(f"{pair.path}: the certificate", leaf)]
            links += [(f"{pair.path}: the intermediate CA", link) for link in intermediates]
            links += [(f"{trust.path}: the CA", link) for link in (ca, top)]
            summary.paths.append([(name, link.not_valid_before_utc, link.not_valid_after_utc) for name, link in links])


def _read_bundle(summary: Summary, trust: CABundle) -> None:
    for ca in pem.certificates(trust.path, trust.bundle):
        with suppress(*UNREADABLE):
            end = ca.not_valid_after_utc
            summary.ends[trust.path] = max(end, summary.ends.get(trust.path, end))
            if summary.side != "server":
                summary.trusted.append(f"{summary.side}:{ca_id(ca)}")


def ca_id(ca: x509.Certificate) -> str:
    """A CA that was renewed with the same name and key is the same CA. Running Pods carry this, so it must stay."""
    key = x509.SubjectKeyIdentifier.from_public_key(ca.public_key()).digest
    return digest([ca.subject.rfc4514_string(), key.hex()])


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
