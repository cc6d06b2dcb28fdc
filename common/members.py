"""Finds a cluster's members and asks each how it is."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from common.cluster import Cluster
from common.etcd import Access, Client, Clients, Endpoint, EtcdError, MemberState, Peer
from common.model import Json
from common.names import CLIENT_PORT

_PATIENCE = 3.0


@dataclass(frozen=True)
class Probe:
    name: str
    pod: Json
    client: Client | None = None
    state: MemberState | None = None
    """None when the member does not answer."""
    peers: tuple[Peer, ...] | None = None
    """None unless the member served a linearizable read."""
    error: EtcdError | None = None

    @property
    def healthy(self) -> bool:
        """A voter that serves linearizable reads and is not on its way out."""
        return self.peers is not None and "deletionTimestamp" not in self.pod["metadata"]

    @property
    def leads(self) -> bool:
        return self.state is not None and self.state.leads


def quorum(voters: int) -> int:
    return voters // 2 + 1


def membership(probes: Iterable[Probe]) -> tuple[Peer, ...] | None:
    """The membership as a quorum knows it, or None without a quorum."""
    answers = [(probe.state.raft_index, probe.peers) for probe in probes if probe.state and probe.peers]
    return max(answers, key=lambda answer: answer[0])[1] if answers else None


def container_status(pod: Json, name: str) -> Json:
    status = pod.get("status", {})
    containers = status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
    return next((container for container in containers if container["name"] == name), {})


def pod_address(pod: Json, port: int) -> str | None:
    ip = pod.get("status", {}).get("podIP")
    return ip and (f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}")


async def survey(cluster: Cluster, pods: Iterable[Json], access: Access, clients: Clients) -> list[Probe]:
    """One probe for each of these Pods, which `cluster.selector` selects."""
    return list(await asyncio.gather(*(_probe(cluster, pod, access, clients) for pod in pods)))


async def _probe(cluster: Cluster, pod: Json, access: Access, clients: Clients) -> Probe:
    name = pod["metadata"]["name"]
    address = pod_address(pod, CLIENT_PORT)
    if not address or "terminated" not in container_status(pod, "gate").get("state", {}):
        return Probe(name, pod)
    # The Pod's address spares us stale DNS. The certificate is still checked against the member's own name.
    client = clients.to(Endpoint(address, cluster.host(name), access))
    state = None
    try:
        state = await client.state(_PATIENCE)
        if state.learner or not state.leader_id:
            return Probe(name, pod, client, state)
        peers = await client.peers(_PATIENCE)
    except EtcdError as error:
        return Probe(name, pod, client, state, error=error)
    if not any(peer.id == state.id and peer.url == cluster.peer_url(name) for peer in peers):
        return Probe(name, pod, error=EtcdError(f"another etcd answers at {address}"))
    return Probe(name, pod, client, state, peers)
