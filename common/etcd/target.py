"""An etcd cluster to work on: where its members are, and how to log in. It need not be one that the operator runs."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from common.etcd.client import Client, Clients
from common.etcd.endpoint import Access, Endpoint
from common.etcd.errors import EtcdError, OtherCluster
from common.etcd.members import MemberState, Peer, address_of

_TIMEOUT = 3.0


@dataclass(frozen=True)
class Probe:
    """What one member answered."""

    name: str
    client: Client | None = None
    state: MemberState | None = None
    """None when the member does not answer."""
    peers: tuple[Peer, ...] | None = None
    """None unless the member served a linearizable read."""
    error: EtcdError | None = None
    terminating: bool = False

    @property
    def healthy(self) -> bool:
        """A voter that serves linearizable reads and is not on its way out."""
        return self.peers is not None and not self.terminating

    @property
    def is_leader(self) -> bool:
        return self.state is not None and self.state.is_leader


@dataclass(frozen=True)
class TargetMember:
    name: str
    endpoint: Endpoint | None
    """None while etcd cannot be running."""
    peer_url: str
    """Whoever answers must have this one, with either scheme, because another etcd may have taken over the address.

    It is empty for a member that is not ours."""
    process: str = ""
    """It changes whenever etcd restarts."""
    terminating: bool = False
    cluster_id: str = ""
    """If it is given, whoever answers must belong to that cluster."""

    async def probe(self, clients: Clients) -> Probe:
        if not self.endpoint:
            return Probe(self.name)
        client, state, peers = clients.to(self.endpoint), None, None
        try:
            state = await client.state(_TIMEOUT)
            if self.cluster_id not in ("", f"{state.cluster_id:x}"):
                return Probe(self.name, error=OtherCluster("another etcd answers at its address"))
            if state.leader_id and not state.learner:
                peers = await client.peers(_TIMEOUT)
        except EtcdError as error:
            return Probe(self.name, client, state, error=error, terminating=self.terminating)
        if peers and self.peer_url and (state.id, address_of(self.peer_url)) not in map(_identity, peers):
            return Probe(self.name, error=EtcdError(f"another etcd answers at {self.endpoint.address}"))
        return Probe(self.name, client, state, peers, terminating=self.terminating)


def _identity(peer: Peer) -> tuple[int, str]:
    return peer.id, address_of(peer.url)


@dataclass(frozen=True)
class Target:
    members: tuple[TargetMember, ...]
    access: Access

    async def probe(self, clients: Clients) -> list[Probe]:
        """If the members that are not ours belong to several clusters, none of them is believed."""
        probes = await asyncio.gather(*(member.probe(clients) for member in self.members))
        pairs = zip(self.members, probes, strict=True)
        ids = {member.name: probe.state.cluster_id for member, probe in pairs if probe.state and not member.peer_url}
        wrong, error = ids if len(set(ids.values())) > 1 else {}, OtherCluster("podSelector matches several etcds")
        return [Probe(probe.name, error=error) if probe.name in wrong else probe for probe in probes]


def membership(probes: Iterable[Probe]) -> tuple[Peer, ...] | None:
    """The membership as a quorum knows it, or None without a quorum."""
    answers = [(probe.state.raft_index, probe.peers) for probe in probes if probe.state and probe.peers]
    return max(answers, key=lambda answer: answer[0])[1] if answers else None
