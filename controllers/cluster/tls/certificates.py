"""Finds what is wrong with a certificate before a member is started on it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from cryptography import x509
from cryptography.x509.oid import NameOID

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import GROUP, ORDINALS
from common.digest import digest
from common.errors import SpecError
from common.kube.credentials import CABundle, Credentials, KeyPair
from common.kube.pods import container_status, etcd_flags
from common.units import now, timestamp
from controllers.cluster.tls import pem, rules
from controllers.cluster.tls.chain import Chain
from controllers.cluster.tls.memo import memo
from controllers.cluster.tls.rules import UNREADABLE, Side

TRUSTS = f"{GROUP}/trusts"
"""On a Pod: the CAs that it started with. etcd reloads its certificates, but not these."""


class _Validity(NamedTuple):
    """When one certificate is valid."""

    subject: str
    start: datetime
    end: datetime


class _Summary(NamedTuple):
    """All that is needed of a certificate at each pass."""

    fault: str = ""
    end: datetime | None = None
    paths: tuple[tuple[_Validity, ...], ...] = ()
    issuers: frozenset[str] = frozenset()
    """The IDs of the CAs at which those paths end."""
    is_root: bool = False


def certificate_faults(cluster: Cluster, credentials: Credentials, pods: Iterable[Json] = ()) -> dict[int, str]:
    """For each member that could not work with these certificates, beside these Pods, the first reason."""
    if fault := next(filter(None, _common_faults(cluster, credentials, list(pods))), ""):
        return dict.fromkeys(ORDINALS, fault)
    skips = any("peer-skip-client-san-verification" in option for option in cluster.spec.options)
    hosts = [cluster.host(cluster.member_name(ordinal)) for ordinal in ORDINALS]
    return {
        ordinal: f"{pair.path}: the certificate lacks the name {lacking}"
        for pair, reverse in ((credentials.server, False), (credentials.peer, not skips))
        if pair
        for ordinal, lacking in zip(ORDINALS, _lacking_names(pair, hosts, reverse), strict=True)
        if lacking
    }


def trust_annotation(credentials: Credentials) -> dict[str, str]:
    ca_ids = [_bundle(side, trust)[0] for side, _, trust in _sides(credentials) if side != "server"]
    return {TRUSTS: " ".join(filter(None, ca_ids))} if any(ca_ids) else {}


def expiries(credentials: Credentials) -> Iterator[tuple[str, datetime]]:
    """When each readable certificate, or its intermediate, ends. A bundle of CAs lasts as long as its newest."""
    for side, pair, trust in _sides(credentials):
        ends = {pair.path: _summary(side, pair, trust).end, trust.path: _bundle(side, trust)[1]}
        yield from ((path, end) for path, end in ends.items() if end)


def _sides(credentials: Credentials) -> Iterator[tuple[Side, KeyPair, CABundle]]:
    if credentials.peer and credentials.peer_trust:
        yield "peer", credentials.peer, credentials.peer_trust
    if credentials.server and credentials.server_trust:
        yield "server", credentials.server, credentials.server_trust
    if credentials.client and credentials.client_trust:
        yield "client", credentials.client, credentials.client_trust


def _common_faults(cluster: Cluster, credentials: Credentials, pods: list[Json]) -> Iterator[str]:
    found = [(side, pair, _summary(side, pair, trust)) for side, pair, trust in _sides(credentials)]
    if any("cert-file" in etcd_flags(pod["spec"]) for pod in pods if credentials.former_fault):
        yield credentials.former_fault
    for side, pair, summary in found:
        yield summary.fault or min((_validity_fault(path) for path in summary.paths), key=bool)
        if side == "client" and cluster.spec.security.enable_auth and not (credentials.password or summary.is_root):
            yield f"{pair.path}: without a root password its common name must be root"
    for side, pair, summary in found:
        if side != "server" and not all(_accepts(pod, side, summary) for pod in pods):
            cause = "the running members do not trust its issuer yet. Put the old certificate back, trust both CAs"
            yield f"{pair.path}: {cause}, and reissue it when the rollout has ended"


def _validity_fault(path: Iterable[_Validity]) -> str:
    for subject, start, end in path:
        if now() > end:
            return f"{subject} expired at {timestamp(end)}"
        if now() < start:
            return f"{subject} is not valid before {timestamp(start)}"
    return ""


def _accepts(pod: Json, side: Side, summary: _Summary) -> bool:
    """Whether this Pod trusts the issuer. One that is not ready does not count, because restarting it costs nothing."""
    loaded = pod["metadata"].get("annotations", {}).get(TRUSTS, "")
    has_a_say = side in loaded and container_status(pod, "etcd").get("ready")
    return not has_a_say or any(ca_id in loaded for ca_id in summary.issuers)


@memo
def _summary(side: Side, pair: KeyPair, trust: CABundle) -> _Summary:
    def validity(subject: str, *certificates: x509.Certificate) -> tuple[_Validity, ...]:
        return tuple(_Validity(subject, one.not_valid_before_utc, one.not_valid_after_utc) for one in certificates)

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
        return _Summary("", end, validities, frozenset(_ca_id(side, path[-1]) for path in paths), names == ["root"])
    except SpecError as error:
        return _Summary(str(error), end)
    except UNREADABLE as error:
        return _Summary(f"{pair.path}: the certificate or its CA cannot be read: {str(error)[:200]}", end)


@memo
def _bundle(side: Side, trust: CABundle) -> tuple[str, datetime | None]:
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
def _lacking_names(pair: KeyPair, hosts: list[str], reverse: bool) -> list[str]:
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
