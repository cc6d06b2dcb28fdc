"""Carries out one action."""

import asyncio
from dataclasses import replace
from typing import assert_never

from aetcd.rpc import rpc_pb2
from google.protobuf.empty_pb2 import Empty

from common.api.model import Json
from common.api.names import DRAIN_SECONDS, SERVING
from common.api.status import Status
from common.gate import NUDGE, PEERS, PERMIT, Permit
from common.kube.errors import KubeError
from common.kube.pods import lacks_gate
from controllers.cluster.act import etcd
from controllers.cluster.act.budget import spend_budget
from controllers.cluster.observe import Observation
from controllers.cluster.plan import actions, deletions
from controllers.cluster.resources.apply import save_record
from controllers.cluster.resources.pod import staging_container
from controllers.cluster.security.login.calls import set_auth, set_root_password
from controllers.runtime.context import Context


async def act(ctx: Context, seen: Observation, action: actions.Action) -> None:
    ctx.check()
    record = seen.state.record
    config_map = seen.inventory.config_map
    match action:
        case actions.Wait():
            return
        case actions.SaveRecord() if action.record.unmanaged:  # the ConfigMap of that name is someone else's
            await ctx.report(Status(record=action.record.model_copy(update={"serial": record.serial + 1})))
            return
        case actions.StopMembers():
            await save_record(ctx, config_map, action.record)
            for pod in seen.inventory.own_pods:
                await ctx.kube.delete(pod, gracePeriodSeconds=actions.STOP_SECONDS)
        case actions.SaveRecord():
            sent, reply = await save_record(ctx, config_map, action.record)
            seen.writes.note_written(sent, reply)
            ctx.wrote("ConfigMap", reply)
            return
        case actions.SyncResources() | actions.SyncSafeguards():
            writes = seen.writes if isinstance(action, actions.SyncResources) else seen.safeguards
            for kind, call in writes.calls:
                ctx.wrote(kind, await call())
            return
        case actions.SetPermits():
            for ordinal, permit in action.permits.items():
                await _set_permit(ctx, _pod(seen, ordinal), permit)
        case actions.StageData():
            await save_record(ctx, config_map, action.record)
            for pod in (_pod(seen, ordinal) for ordinal in action.ordinals):
                await _stage(ctx, pod, action.permit)
        case actions.RestartPods():
            for ordinal in action.ordinals:
                if action.rolls:
                    await spend_budget(ctx, seen, ordinal)
                    await _drain_aenix_pod(ctx, seen, ordinal)
                await ctx.kube.delete(_pod(seen, ordinal), gracePeriodSeconds=action.grace_seconds)
        case actions.DeletePVC():
            await _delete_pvc_and_pod(ctx, seen, action.ordinal)
        case actions.AddLearner():
            # Killed between these calls, we leave a learner without a permit, which is removed again.
            permit = replace(action.permit, member_id=await etcd.add_learner(seen, action.peer_url))
            if noting := deletions.before_permit(record, action.ordinal):
                await save_record(ctx, config_map, noting.record)
            await _set_permit(ctx, _pod(seen, action.ordinal), permit, action.peers)
        case actions.PromoteLearner():
            await etcd.change_membership(seen, rpc_pb2.MemberPromoteRequest(ID=_id(seen, action)), Empty)
        case actions.RemoveMember():
            await spend_budget(ctx, seen, action.ordinal)
            await etcd.change_membership(seen, rpc_pb2.MemberRemoveRequest(ID=_id(seen, action)), Empty)
        case actions.RemoveExternal():
            await etcd.change_membership(seen, rpc_pb2.MemberRemoveRequest(ID=action.id), Empty)
        case actions.SetPeerURLs():
            await etcd.client(seen).send(rpc_pb2.MemberUpdateRequest(ID=_id(seen, action), peerURLs=action.urls))
        case actions.MoveLeader():
            await etcd.move_leader(seen, _id(seen, action))
        case actions.MoveLeaderToExternal():
            await etcd.move_leader(seen, action.id)
        case actions.Downgrade():
            request = rpc_pb2.DowngradeRequest(action="ENABLE" if action.series else "CANCEL", version=action.series)
            await etcd.client(seen).send(request, timeout=15)
        case actions.DisarmAlarm():
            for alarm in action.alarms:
                await etcd.client(seen).disarm(alarm)
        case actions.SetAuth():
            await set_auth(etcd.client(seen), action.enabled, ctx.ports.randomness)
        case actions.DropRootPassword():
            await set_root_password(etcd.client(seen), ctx.ports.randomness.token(24))
        case actions.SetRootPassword():
            await set_root_password(etcd.client(seen), seen.credentials.password)
            await save_record(ctx, config_map, record)  # a new serial makes the other loops read the Secrets again
        case _:
            assert_never(action)
    ctx.forget_all()


async def _drain_aenix_pod(ctx: Context, seen: Observation, ordinal: int) -> None:
    """It has no preStop hook, so it would stop while the Service still sends it clients, and they would hang."""
    if lacks_gate((pod := _pod(seen, ordinal))["spec"]) and len(seen.state.voters) > 1:
        await ctx.kube.patch(pod, {"metadata": {"labels": {SERVING: "false"}}})
        await asyncio.sleep(DRAIN_SECONDS)
        ctx.check()


async def _delete_pvc_and_pod(ctx: Context, seen: Observation, ordinal: int) -> None:
    if pvc := seen.inventory.pvc(ordinal):
        await ctx.kube.delete(pvc, preconditions={key: pvc["metadata"][key] for key in ("uid", "resourceVersion")})
    if (member := seen.state.member(ordinal)).pod:
        # Its ID is out of the membership, so it can do no harm if an unreachable node still runs it.
        await ctx.kube.delete(_pod(seen, ordinal), gracePeriodSeconds=0 if member.is_stranded else None)


async def _stage(ctx: Context, pod: Json, permit: Permit) -> None:
    if lacks_gate(pod["spec"]):
        return
    containers = [*pod["spec"].get("ephemeralContainers", []), staging_container(pod, ctx.settings.agent_image, permit)]
    try:
        await ctx.kube.patch(pod, {"spec": {"ephemeralContainers": containers}}, "ephemeralcontainers")
    except KubeError as error:
        why = f"{pod['metadata']['name']} builds its data only once it has stopped, which takes longer. {error}"
        await ctx.event("StagingRefused", why, warning=True)


async def _set_permit(ctx: Context, pod: Json, permit: Permit | None, peers: str | None = None) -> None:
    # The nudge changes once a second at most: each change starts another pass.
    annotations = {PERMIT: permit and permit.encode(), NUDGE: str(int(ctx.clock.now().timestamp()))}
    annotations |= {PEERS: peers} if peers or not permit else {}
    if any(pod["metadata"]["annotations"].get(key) != value for key, value in annotations.items()):
        await ctx.kube.patch(pod, {"metadata": {"annotations": annotations}})


def _pod(seen: Observation, ordinal: int) -> Json:
    pod = seen.inventory.pod(ordinal)
    assert pod
    return pod


def _id(seen: Observation, action: actions.MemberAction) -> int:
    peer = seen.state.member(action.ordinal).peer
    assert peer
    return peer.id
