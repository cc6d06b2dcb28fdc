"""Finds what is wrong with a certificate before a member is started on it.

Its parser is imported late, because `cryptography` takes 8 MiB that a cluster without TLS does not need.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import GROUP, ORDINALS
from common.kube.credentials import CABundle, Credentials, KeyPair
from common.kube.pods import container_status, etcd_flags
from common.units import timestamp

if TYPE_CHECKING:
    from controllers.cluster.security.certificates.rules import Side
    from controllers.cluster.security.certificates.summary import Summary, Validity

TRUSTS = f"{GROUP}/trusts"
"""On a Pod: the CAs that it started with. etcd reloads its certificates, but not these."""


def certificate_faults(
    cluster: Cluster, credentials: Credentials, now: datetime, pods: Iterable[Json] = ()
) -> dict[int, str]:
    """For each member that could not work with these certificates, beside these Pods, the first reason."""
    if not (any(_sides(credentials)) or credentials.former_fault):
        return {}
    from controllers.cluster.security.certificates.summary import lacking_names

    if fault := next(filter(None, _common_faults(cluster, credentials, now, list(pods))), ""):
        return dict.fromkeys(ORDINALS, fault)
    skips = any("peer-skip-client-san-verification" in option for option in cluster.spec.options)
    hosts = [cluster.host(cluster.member_name(ordinal)) for ordinal in ORDINALS]
    return {
        ordinal: f"{pair.path}: the certificate lacks the name {lacking}"
        for pair, reverse in ((credentials.server, False), (credentials.peer, not skips))
        if pair
        for ordinal, lacking in zip(ORDINALS, lacking_names(pair, hosts, reverse), strict=True)
        if lacking
    }


def trust_annotation(credentials: Credentials) -> dict[str, str]:
    if not any(_sides(credentials)):
        return {}
    from controllers.cluster.security.certificates.summary import bundle_of

    ca_ids = [bundle_of(side, trust)[0] for side, _, trust in _sides(credentials) if side != "server"]
    return {TRUSTS: " ".join(filter(None, ca_ids))} if any(ca_ids) else {}


def expiries(credentials: Credentials) -> Iterator[tuple[str, datetime]]:
    """When each readable certificate, or its intermediate, ends. A bundle of CAs lasts as long as its newest."""
    for side, pair, trust in _sides(credentials):
        from controllers.cluster.security.certificates.summary import bundle_of, summary_of

        ends = {pair.path: summary_of(side, pair, trust).end, trust.path: bundle_of(side, trust)[1]}
        yield from ((path, end) for path, end in ends.items() if end)


def _sides(credentials: Credentials) -> Iterator[tuple[Side, KeyPair, CABundle]]:
    if credentials.peer and credentials.peer_trust:
        yield "peer", credentials.peer, credentials.peer_trust
    if credentials.server and credentials.server_trust:
        yield "server", credentials.server, credentials.server_trust
    if credentials.client and credentials.client_trust:
        yield "client", credentials.client, credentials.client_trust


def _common_faults(cluster: Cluster, credentials: Credentials, now: datetime, pods: list[Json]) -> Iterator[str]:
    from controllers.cluster.security.certificates.summary import summary_of

    found = [(side, pair, summary_of(side, pair, trust)) for side, pair, trust in _sides(credentials)]
    if any("cert-file" in etcd_flags(pod["spec"]) for pod in pods if credentials.former_fault):
        yield credentials.former_fault
    for side, pair, summary in found:
        yield summary.fault or min((_validity_fault(path, now) for path in summary.paths), key=bool)
        if side == "client" and cluster.spec.security.enable_auth and not (credentials.password or summary.is_root):
            yield f"{pair.path}: without a root password its common name must be root"
    for side, pair, summary in found:
        if side != "server" and not all(_accepts(pod, side, summary) for pod in pods):
            cause = "the running members do not trust its issuer yet. Put the old certificate back, trust both CAs"
            yield f"{pair.path}: {cause}, and reissue it when the rollout has ended"


def _validity_fault(path: Iterable[Validity], now: datetime) -> str:
    for subject, start, end in path:
        if now > end:
            return f"{subject} expired at {timestamp(end)}"
        if now < start:
            return f"{subject} is not valid before {timestamp(start)}"
    return ""


def _accepts(pod: Json, side: Side, summary: Summary) -> bool:
    """Whether this Pod trusts the issuer. One that is not ready does not count, because restarting it costs nothing."""
    loaded = pod["metadata"].get("annotations", {}).get(TRUSTS, "")
    has_a_say = side in loaded and container_status(pod, "etcd").get("ready")
    return not has_a_say or any(ca_id in loaded for ca_id in summary.issuers)
