"""Carries out one step."""

import time
from contextlib import suppress
from typing import Any

from aetcd.rpc import rpc_pb2

from common.etcd import Client, EtcdError
from common.gate import NUDGE, PEERS, PERMIT, Permit
from common.model import Json
from controllers.cluster import steps
from controllers.cluster.login import set_auth
from controllers.cluster.mend import save_record
from controllers.cluster.observe import Observation
from controllers.cluster.picture import Member
from controllers.runtime.context import Context


async def act(context: Context, seen: Observation, step: steps.Step) -> None:
    context.check()
    record = seen.picture.record
    match step:
        case steps.Save():
            context.wrote("ConfigMap", await save_record(context, seen.inventory, step.record))
            return
        case steps.Mend():
            for kind, call in seen.repairs.calls:
                context.wrote(kind, await call())
            return
        case steps.Instruct():
            for ordinal, permit in step.permits.items():
                await _instruct(context, _pod(seen, ordinal), permit)
        case steps.Restart():
            for ordinal in step.ordinals:
                await context.kube.delete(_pod(seen, ordinal), gracePeriodSeconds=step.grace_seconds)
        case steps.MemberStep():
            await _act_on_member(context, seen, step, seen.picture.member(step.ordinal))
        case steps.Downgrade():
            request = rpc_pb2.DowngradeRequest(action="ENABLE" if step.series else "CANCEL", version=step.series)
            await _client(seen).call("Maintenance", "Downgrade", request, timeout=15)
        case steps.Disarm():
            for alarm in seen.picture.corrupt_alarms:
                await _client(seen).disarm(alarm)
        case steps.SetAuth():
            await set_auth(_client(seen), step.enabled)
            await save_record(context, seen.inventory, record.model_copy(update={"auth": step.enabled}))
    context.forget_all()


async def unstick(seen: Observation) -> None:
    """A starting member whose own announcement reaches it inside a snapshot believes itself far behind.

    It keeps its client port shut until it has applied one more entry, which an idle cluster would never send.
    """
    running = (m for m in seen.picture.members if m.peer and m.peer.name and m.pod and m.pod.stage == "running")
    if seen.picture.quorum and not seen.goal.paused and any(not member.listens for member in running):
        with suppress(EtcdError):
            await _client(seen).add_idle_entry(timeout=1)


async def _act_on_member(context: Context, seen: Observation, step: steps.MemberStep, member: Member) -> None:
    pod, claim = seen.inventory.pod(member.ordinal), seen.inventory.claim(member.ordinal)
    id, record = member.peer.id if member.peer else 0, seen.picture.record
    match step:
        case steps.Join():
            # Killed between these two calls, we leave a learner without a permit, which is removed again.
            url = context.cluster.peer_url(member.name)
            reply = await _membership(seen, "MemberAdd", peerURLs=[url], isLearner=True)
            others = (other for other in seen.picture.members if other.peer)
            peers = "".join(f",{other.name}={context.cluster.peer_url(other.name)}" for other in others)
            await _instruct(context, _pod(seen, member.ordinal), Permit(record.epoch, "join", reply.member.ID), peers)
        case steps.Promote():
            await _membership(seen, "MemberPromote", ID=id)
        case steps.Remove():
            await _membership(seen, "MemberRemove", ID=id)
        case steps.Lead():
            # No follower passes this call on, so it goes to the leader even if that one's Pod is being deleted.
            await next(p.client for p in seen.probes.values() if p.leads and p.client).move_leader(id)
        case steps.Grow() if claim:
            await context.kube.patch(claim, {"spec": {"resources": {"requests": {"storage": record.volume_size}}}})
        case steps.Discard():
            if claim:
                unchanged = {key: claim["metadata"][key] for key in ("uid", "resourceVersion")}
                await context.kube.delete(claim, preconditions=unchanged)
            if pod and member.pod:
                # Its ID is out of the membership, so it can do no harm if a silent node still runs it.
                await context.kube.delete(pod, gracePeriodSeconds=0 if member.pod.silent else None)


async def _instruct(context: Context, pod: Json, permit: Permit | None, peers: str | None = None) -> None:
    # The nudge changes once a second at most: each change starts another pass.
    annotations = {PERMIT: permit and permit.encode(), NUDGE: str(int(time.time()))}
    annotations |= {PEERS: peers} if peers or not permit else {}
    if any(pod["metadata"]["annotations"].get(key) != value for key, value in annotations.items()):
        await context.kube.patch(pod, {"metadata": {"annotations": annotations}})


def _pod(seen: Observation, ordinal: int) -> Json:
    pod = seen.inventory.pod(ordinal)
    assert pod
    return pod


def _clients(seen: Observation) -> list[Client]:
    """Those with a quorum, the leader first if it is healthy."""
    probes = sorted(seen.probes.values(), key=lambda probe: (not probe.healthy, not probe.leads))
    return [probe.client for probe in probes if probe.peers and probe.client]


def _client(seen: Observation) -> Client:
    return _clients(seen)[0]


async def _membership(seen: Observation, method: str, **fields: Any) -> Any:
    """Each member judges the cluster's health by its own connections, and can be wrong for good.

    A message to a Pod's old address may fail after the new Pod has connected. Nothing marks that peer as up again
    (etcd-io/etcd#14523), but the member that started last has no such message under way.
    """
    request, (*first, last) = getattr(rpc_pb2, f"{method}Request")(**fields), _clients(seen)
    for client in first:
        try:
            return await client.call("Cluster", method, request)
        except EtcdError as error:
            if "unhealthy cluster" not in str(error):
                raise
    return await last.call("Cluster", method, request)
