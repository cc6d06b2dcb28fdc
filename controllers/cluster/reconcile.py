"""One pass: observe, plan, act, report."""

from contextlib import suppress

from common.api.names import SERVING
from common.api.status import AWAITING, CHANGING
from common.backoff import Backoff
from common.errors import OperatorError
from common.kube.errors import ObjectRefused, StaleObject
from common.kube.lease import LeaseBusy
from controllers.cluster import metrics, rollout_slots, status
from controllers.cluster.act import act, repeats, restore_inherited, retain_pvcs
from controllers.cluster.act.etcd import end_blocking_downgrade, nudge_starting_member
from controllers.cluster.observe import Observation, observe
from controllers.cluster.plan import plan
from controllers.cluster.plan.actions import Action, SaveRecord, SyncResources, Wait
from controllers.runtime.context import Context

_SLOW_POLL, _FAST_POLL = 3.0, 0.2
_BOOKKEEPING_LIMIT = 8
_DEFRAG_GRACE = 20
_UNWATCHED = ("InvalidSpec", "BadCertificate", "LoginRefused", "ForeignObject", "ObjectRefused", "CannotJoin")
"""These waits can end through a change to a Secret, a quota or someone else's object, and no watch reports those."""


async def reconcile(ctx: Context) -> float | None:
    (seen, action), failed = await _observe_and_plan(ctx), False
    try:
        if await restore_inherited(ctx, seen.state.record):
            seen, action = await _observe_and_plan(ctx)
        if not seen.state.aenix and await retain_pvcs(ctx, seen.inventory):
            seen, action = await _observe_and_plan(ctx)
        # Bookkeeping is no change to the cluster, so status does not flicker for it.
        for _ in range(_BOOKKEEPING_LIMIT):
            if not isinstance(action, SyncResources | SaveRecord) or action.why:
                break
            await act(ctx, seen, action)
            await ctx.refresh(keep=ctx.reads)
            seen, action = await _observe_and_plan(ctx)
        if action and action.lease is not None:
            async with ctx.maintenance(action.why.rstrip("."), action.lease):
                seen, action = await _observe_and_plan(ctx)
                await _act_and_announce(ctx, seen, action)
        else:
            await _act_and_announce(ctx, seen, action)
    except StaleObject:
        raise
    except (LeaseBusy, OperatorError) as error:
        ctx.forget_all()
        reason = "ObjectRefused" if isinstance(error, ObjectRefused) else CHANGING
        action, failed = Wait(f"{action.why if action else ''} This has to wait: {error}".strip(), reason), True

    conditions = status.conditions(ctx.cluster, seen.desired, seen.state, action)
    meaningless = (status.SPREAD,) if seen.desired.replicas < 3 or seen.desired.external else ()
    await ctx.report(status.fields(ctx.cluster, seen.desired, seen.state, action), *conditions, drop=meaningless)
    await metrics.publish(ctx, seen)
    await _return_to_service(ctx, seen)
    await nudge_starting_member(seen)
    await end_blocking_downgrade(seen)
    if action is None or action.reason in (*AWAITING, "VolumeKept"):
        await rollout_slots.release(ctx)
    return _next_pass(ctx, seen, action, failed)


async def _observe_and_plan(ctx: Context) -> tuple[Observation, Action | None]:
    seen = await observe(ctx)
    action = plan(seen.desired, seen.state)
    action = repeats.held_back(ctx, seen.state, action) or action
    ctx.explain(action, lambda: status.debug_fields(seen.state, action))
    return seen, action


async def _act_and_announce(ctx: Context, seen: Observation, action: Action | None) -> None:
    if action is None or isinstance(action, Wait) or (action.rolls and not rollout_slots.acquire(ctx)):
        return
    await act(ctx, seen, action)
    repeats.note(ctx, seen.state, action)
    if action.why:
        await ctx.event(action.reason, action.why, isinstance(action, SaveRecord) and action.warning)


def _next_pass(ctx: Context, seen: Observation, action: Action | None, failed: bool) -> float | None:
    if action and not isinstance(action, Wait):
        return 0 if action.why else _FAST_POLL
    if action and action.reason in _UNWATCHED:
        ctx.forget_all(but=ctx.watched)
        return _SLOW_POLL
    # While no Pod runs there is no member to poll, and the watches report everything else.
    running = any(pod.get("status", {}).get("podIP") for pod in seen.inventory.own_pods)
    if not (failed or running or ctx.cluster.external_pods(seen.state.record)):
        return None
    if not action or action.reason in ("Paused", *AWAITING):
        return ctx.until_poll
    # Look often while a wait is new, and ever less often while it stays the same.
    backoff: Backoff = ctx.notes.setdefault("wait", Backoff(_FAST_POLL, _SLOW_POLL, factor=1.07))
    backoff.reset_on_change(action)
    return backoff.fail(ctx.clock) if action.reason in (CHANGING, "NoQuorum") else _SLOW_POLL


async def _return_to_service(ctx: Context, seen: Observation) -> None:
    """Puts back into the Service a member that a controller took out before it died."""
    managed = [] if seen.state.aenix or seen.state.record.unmanaged else seen.inventory.own_pods
    pods = [pod for pod in managed if pod["metadata"]["labels"].get(SERVING) != "true"]
    # Wait a while first: if a running defrag took it out, taking the Lease would only delay the next member.
    out = [pod["metadata"]["uid"] for pod in pods]
    before, since = ctx.notes.get("out of service", ([], 0.0))
    ctx.notes["out of service"] = (out, since := since if before == out else ctx.clock.monotonic())
    if pods and ctx.clock.monotonic() - since > _DEFRAG_GRACE:
        with suppress(LeaseBusy):
            async with ctx.maintenance("Returning a member to the Service"):
                for pod in pods:
                    await ctx.kube.patch(pod, {"metadata": {"labels": {SERVING: "true"}}})
