"""Finds what is wrong with a certificate before a member is started on it."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import GROUP, ORDINALS
from common.etcd.flags import SKIP_ADDRESS_CHECK
from common.kube.credentials import Credentials
from common.kube.pods import container_status, etcd_flags
from common.units import timestamp
from controllers.cluster.security.certificates.summary import Summary, lacking_names, summary_of

TRUSTS = f"{GROUP}/trusts"
"""On a Pod: the CAs that it started with. etcd reloads its certificates, but not these."""


def certificate_faults(
    cluster: Cluster, credentials: Credentials, now: datetime, pods: Iterable[Json] = ()
) -> dict[int, str]:
    """For each member that could not work with these certificates, beside these Pods, the first reason."""
    if fault := _common_fault(cluster, credentials, now, list(pods)):
        return dict.fromkeys(ORDINALS, fault)
    if not (credentials.server or credentials.peer):
        return {}
    is_issued = (cluster.tls.peer_secret or cluster.status.record.tls.peer_secret) == cluster.issued.peer
    skips = is_issued or any(SKIP_ADDRESS_CHECK in option for option in cluster.spec.options)
    hosts = [cluster.host(cluster.member_name(ordinal)) for ordinal in ORDINALS]
    return {
        ordinal: f"{pair.path}: the certificate lacks the name {lacking}"
        for pair, reverse in ((credentials.server, False), (credentials.peer, not skips))
        if pair
        for ordinal, lacking in zip(ORDINALS, lacking_names(pair, hosts, reverse), strict=True)
        if lacking
    }


def trust_annotation(credentials: Credentials) -> dict[str, str]:
    ca_ids = [ca_id for summary in _summaries(credentials) for ca_id in summary.trusted]
    return {TRUSTS: " ".join(ca_ids)} if ca_ids else {}


def peers_admit_clients(cluster: Cluster, credentials: Credentials) -> bool:
    """etcd checks no address of a peer whose certificate has no names, and a client's has none."""
    if any("peer-cert-allowed" in option for option in cluster.spec.options):
        return False
    trusted = {id for summary in _summaries(credentials) for id in summary.trusted}
    return any(id.replace("client:", "peer:") in trusted for id in trusted if id.startswith("client:"))


def gateway_fault(cluster: Cluster, credentials: Credentials) -> str:
    """etcd's HTTP API is a client of its own member, and presents the server certificate."""
    is_off = any(
        "enable-grpc-gateway" in name and str(on).lower() == "false" for name, on in cluster.spec.options.items()
    )
    if is_off or not (credentials.server and credentials.client_trust):
        return ""
    return summary_of("client", credentials.server, credentials.client_trust).fault


def expiries(credentials: Credentials) -> Iterator[tuple[str, datetime]]:
    """When each readable certificate, or its intermediate, ends. A bundle of CAs lasts as long as its newest."""
    for summary in _summaries(credentials):
        yield from summary.ends.items()


def _summaries(credentials: Credentials) -> Iterator[Summary]:
    if credentials.peer and credentials.peer_trust:
        yield summary_of("peer", credentials.peer, credentials.peer_trust)
    if credentials.server and credentials.server_trust:
        yield summary_of("server", credentials.server, credentials.server_trust)
    if credentials.client and credentials.client_trust:
        yield summary_of("client", credentials.client, credentials.client_trust)


def _common_fault(cluster: Cluster, credentials: Credentials, now: datetime, pods: list[Json]) -> str:
    if credentials.former_fault and any("cert-file" in etcd_flags(pod["spec"]) for pod in pods):
        return credentials.former_fault
    summaries = list(_summaries(credentials))
    needs_root = cluster.spec.security.enable_auth and not credentials.access.password
    for summary in summaries:
        if summary.fault:
            return summary.fault
        out_of_date = [_validity_fault(path, now) for path in summary.paths]
        if all(out_of_date):
            return out_of_date[0]
        if summary.side == "client" and needs_root and not summary.is_root:
            return f"{summary.secret_field}: without a root password its common name must be root"
    for summary in summaries:
        if not all(_accepts(pod, summary) for pod in pods):
            cause = "the running members do not trust its issuer yet. Put the old certificate back, trust both CAs"
            return f"{summary.secret_field}: {cause}, and reissue it when the rollout has ended"
    return ""


def _validity_fault(path: list[tuple[str, datetime, datetime]], now: datetime) -> str:
    for subject, start, end in path:
        if now > end:
            return f"{subject} expired at {timestamp(end)}"
        if now < start:
            return f"{subject} is not valid before {timestamp(start)}"
    return ""


def _accepts(pod: Json, summary: Summary) -> bool:
    """Whether this Pod trusts the issuer. One that is not ready does not count, because restarting it costs nothing."""
    loaded = pod["metadata"].get("annotations", {}).get(TRUSTS, "")
    has_a_say = summary.side in loaded and container_status(pod, "etcd").get("ready")
    return not has_a_say or any(ca_id in loaded for ca_id in summary.issuers)
