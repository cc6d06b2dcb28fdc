"""Pairs the Pods that someone else runs with the entries of the membership that are not ours."""

import re
from collections.abc import Iterable, Mapping

from common.api.cluster import Cluster
from common.api.model import Json
from common.etcd.errors import HandshakeFailed, LoginRefused, OtherCluster
from common.etcd.members import Peer
from common.etcd.target import Probe
from common.kube.pods import etcd_flags, is_ready, open_ports, quota_of
from controllers.cluster.plan.member import HEALTHY, ExternalMember, Problem


def external_members(
    cluster: Cluster, pods: Iterable[Json], probes: Mapping[str, Probe], peers: Iterable[Peer] | None
) -> tuple[ExternalMember, ...]:
    """`peers` is None without a quorum. With one, a Pod that is in no entry is not a member."""
    left = {f"{peer.id:x}": peer for peer in sorted(peers or (), key=lambda peer: peer.id)}
    members = []
    known = {peer.name: id for id, peer in left.items()} | {
        m.name: m.id for m in cluster.status.members if m.id in left
    }
    for pod in sorted(pods, key=lambda pod: probes[pod["metadata"]["name"]].state is None):
        probe = probes[pod["metadata"]["name"]]
        peer = left.pop(f"{probe.state.id:x}" if probe.state else known.get(probe.name, ""), None)
        if peer or peers is None:
            members.append(_member(pod, probe, peer))
    absent = Problem("NoPod", "podSelector matches no Pod that answers for it")
    members += [ExternalMember(peer.name[:253] or id, peer, problem=absent) for id, peer in left.items()]
    return tuple(sorted(members, key=lambda member: member.peer.id if member.peer else 0))


def _member(pod: Json, probe: Probe, peer: Peer | None) -> ExternalMember:
    return ExternalMember(
        probe.name,
        peer,
        probe.state,
        probe.healthy,
        _problem(pod, probe),
        quota=quota_of(pod["spec"], probe.state),
        signs_tokens=etcd_flags(pod["spec"]).get("auth-token", "").startswith("jwt"),
        open_ports=open_ports(pod["spec"]),
        ready=is_ready(pod),
    )


def _problem(pod: Json, probe: Probe) -> Problem:
    if probe.healthy:
        return HEALTHY
    if probe.terminating:
        return Problem("Stopping", "it is stopping")
    if isinstance(probe.error, LoginRefused):
        return Problem("LoginRefused", f"etcd refuses the login in spec.security ({probe.error})")
    if probe.state:
        return (
            Problem("CatchingUp", "it is a learner")
            if probe.state.learner
            else Problem("NoQuorum", "it cannot reach a quorum")
        )
    if isinstance(probe.error, OtherCluster):
        return Problem("Unreachable", str(probe.error))
    if not probe.client:
        return Problem("NoPod", "its Pod is not running")
    own = probe.client.endpoint.address
    if other := _other_address(pod):
        why = f"the operator dials only its Pod's address {own}, and etcd advertises {other}"
        return Problem("Unreachable", f"{why}; add the first to its listen-client-urls and to its certificate")
    if isinstance(probe.error, HandshakeFailed):
        name = probe.client.endpoint.host
        return Problem("Unreachable", f"the TLS handshake fails; it needs a trusted certificate for {name}")
    port = probe.client.endpoint.port
    return Problem("Unreachable", f"it does not answer on port {port}; check that, and that spec.security has its TLS")


def _other_address(pod: Json) -> str:
    """On a node with two addresses, kubeadm may give etcd one while the kubelet gives the Pod the other."""
    if not pod["spec"].get("hostNetwork"):
        return ""
    urls = etcd_flags(pod["spec"]).get("advertise-client-urls", "")
    hosts = re.findall(r"://\[?([0-9.]{7,15}|(?<=\[)[0-9a-f:]{2,39})\]?:", urls)
    return hosts[0] if hosts and pod["status"]["podIP"] not in hosts else ""
