"""One pass: observe, plan, work on at most one member, report."""

import math
from dataclasses import asdict, dataclass

from controllers.defrag_schedule import plan, service, status
from controllers.defrag_schedule.act import act
from controllers.defrag_schedule.disks.reconcile import look_after_disks
from controllers.defrag_schedule.observe import Observation, observe, observe_surroundings, own_budget
from controllers.runtime.context import UNTIL_CHANGED, Context
from controllers.runtime.periods import RESYNC
from defrag import policy


@dataclass
class _LastSeen:
    revision: int = 0


async def reconcile(ctx: Context) -> float | None:
    if not ctx.cluster.status.record.epoch:
        return UNTIL_CHANGED
    await service.put_back(ctx)
    seen = await observe(ctx)
    run = policy.current_run(seen.state)
    action = None
    if run:
        around = await observe_surroundings(ctx, seen, await own_budget(ctx))
        action = plan.plan(seen.state, around, run)
    ctx.explain(action, lambda: {"run": run and run.cause, "space": asdict(seen.state.space)})
    status.publish_metrics(ctx.cluster, seen.state, run)
    if not run or not action:
        await status.report_idle(ctx, seen)
        await look_after_disks(ctx, seen)
        return _next_look(ctx, seen)
    await act(ctx, seen, run, action)
    if isinstance(action, plan.Wait):
        await look_after_disks(ctx, seen)
        return action.seconds or ctx.until_poll
    return 0


def _next_look(ctx: Context, seen: Observation) -> float:
    """A database that is far from its quota, and that nobody writes to, needs no look at every poll."""
    space = seen.state.space
    last = ctx.state(_LastSeen)
    is_idle = space.revision == last.revision and space.is_roomy
    last.revision = space.revision
    until_slot = (seen.next_slot - ctx.clock.now()).total_seconds() if seen.next_slot else math.inf
    return min(RESYNC if is_idle else ctx.until_poll, until_slot)
