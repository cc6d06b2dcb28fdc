"""One pass: observe, plan, act, report."""

from dataclasses import dataclass, field

from common.api.status import AWAITING, CHANGING, EXPANSION_STALLED
from common.backoff import Backoff
from common.errors import OperatorError
from common.kube.errors import ObjectRefused, StaleObject
from common.kube.lease import LeaseBusy
from controllers.cluster import metrics, rollout_slots, status
from controllers.cluster.act import act
from controllers.cluster.act.chores import do_chore
from controllers.cluster.observe import Observation, observe
from controllers.cluster.observe.memory import Memory
from controllers.cluster.plan import plan
from controllers.cluster.plan.actions import Action, SaveRecord, SyncAction, Wait, is_bookkeeping
from controllers.cluster.plan.chores import plan_chores
from controllers.cluster.summary import is_hopeless, summarize
from controllers.runtime.context import Context

_SLOW_POLL = 3.0
_FAST_POLL = 0.2
_BOOKKEEPING_LIMIT = 10
_UNWATCHED = ("InvalidSpec", "BadCertificate", "LoginRefused", "ForeignObject", "ObjectRefused", "CannotJoin")
"""These waits can end through a change to a Secret, a quota or someone else's object, and no watch reports those."""


@dataclass
class _Polling:
    """Looks often while a wait is new, and ever less often while it stays the same."""

    backoff: Backoff = field(default_factory=lambda: Backoff(_FAST_POLL, _SLOW_POLL, factor=1.07))


async def reconcile(ctx: Context) -> float | None:
    seen, action = await _observe_and_plan(ctx)
    failed = False
    try:
        # Bookkeeping is no change to the cluster, so status does not flicker for it.
        for _ in range(_BOOKKEEPING_LIMIT):
            if not (isinstance(action, SyncAction) and is_bookkeeping(action)):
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
        action = Wait(f"{action.why if action else ''} This has to wait: {error}".strip(), reason)
        failed = True

    await _report(ctx, seen, action)
    await metrics.publish(ctx, seen)
    for chore in plan_chores(seen.desired, seen.state):
        await do_chore(ctx, seen, chore)
    if action is None or action.reason in (*AWAITING, "VolumeKept", EXPANSION_STALLED):
        await rollout_slots.release(ctx)
    return _next_pass(ctx, seen, action, failed)


async def _observe_and_plan(ctx: Context) -> tuple[Observation, Action | None]:
    seen = await observe(ctx)
    action = plan(seen.desired, seen.state)
    ctx.explain(action, lambda: status.debug_fields(seen.state, action))
    return seen, action


async def _act_and_announce(ctx: Context, seen: Observation, action: Action | None) -> None:
    if isinstance(action, Wait) or (action and action.rolls and not rollout_slots.acquire(ctx)):
        return
    if action:
        await act(ctx, seen, action)
    ctx.state(Memory).note_done(action, ctx.clock.monotonic())
    if action and not is_bookkeeping(action):
        await ctx.event(action.reason, action.why, isinstance(action, SaveRecord) and action.warning)


async def _report(ctx: Context, seen: Observation, action: Action | None) -> None:
    fields = status.fields(ctx.cluster, seen.desired, seen.state, action)
    conditions = list(status.conditions(ctx.cluster, seen.desired, seen.state, action))
    health, progress = summarize(ctx.cluster, conditions, seen.state.now, is_hopeless(seen.desired, seen.state))
    await ctx.report(fields | health, *conditions, *progress, drop=status.meaningless(seen.desired))


def _next_pass(ctx: Context, seen: Observation, action: Action | None, failed: bool) -> float | None:
    if action and not isinstance(action, Wait):
        return _FAST_POLL if is_bookkeeping(action) else 0
    if action and action.reason in _UNWATCHED:
        ctx.forget_all(but=ctx.watched)
        return _SLOW_POLL
    # While no Pod runs there is no member to poll, and the watches report everything else.
    running = any(pod.get("status", {}).get("podIP") for pod in seen.inventory.own_pods)
    if not (failed or running or ctx.cluster.external_pods(seen.state.record)):
        return None
    if not action or action.reason in ("Paused", *AWAITING):
        return ctx.until_poll
    backoff = ctx.state(_Polling).backoff
    backoff.reset_on_change(action)
    return backoff.fail(ctx.clock) if action.reason in (CHANGING, "NoQuorum") else _SLOW_POLL
