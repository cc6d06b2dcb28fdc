"""Which member to call."""

from contextlib import suppress

from aetcd.rpc import rpc_pb2
from google.protobuf.message import Message

from common.etcd.client import Client
from common.etcd.errors import EtcdError, UnhealthyCluster
from common.ports import Reply
from controllers.cluster.observe import Observation


def client(seen: Observation) -> Client:
    return _clients(seen)[0]


async def add_learner(seen: Observation, peer_url: str) -> int:
    request = rpc_pb2.MemberAddRequest(peerURLs=[peer_url], isLearner=True)
    return (await change_membership(seen, request, rpc_pb2.MemberAddResponse)).member.ID


async def move_leader(seen: Observation, member_id: int) -> None:
    """No follower passes this call on, so it goes to the leader even if that one's Pod is being deleted."""
    leaders = [probe.client for probe in seen.probes.values() if probe.is_leader and probe.client]
    if not leaders:
        raise EtcdError("the leader does not answer")
    await leaders[0].move_leader(member_id)


async def change_membership(seen: Observation, request: Message, reply: type[Reply]) -> Reply:
    """Each member judges the cluster's health by its own connections, and can be wrong for good.

    A message to a Pod's old address may fail after the new Pod has connected. Nothing marks that peer as up again
    (etcd-io/etcd#14523), but the member that started last has no such message under way.
    """
    *others, last = _clients(seen)
    for other in others:
        with suppress(UnhealthyCluster):
            return await other.call(request, reply)
    return await last.call(request, reply)


def _clients(seen: Observation) -> list[Client]:
    """The clients of the members that have a quorum, the leader first if it is healthy."""
    probes = sorted(seen.probes.values(), key=lambda probe: (not probe.healthy, not probe.is_leader))
    return [probe.client for probe in probes if probe.peers and probe.client]
