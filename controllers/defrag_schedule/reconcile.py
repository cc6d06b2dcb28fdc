"""One pass: observe, plan, work on at most one member, report."""

import math
from dataclasses import asdict

from controllers.defrag_schedule import plan, service, status
from controllers.defrag_schedule.act import act, defrag_slot
from controllers.defrag_schedule.observe import observe
from controllers.runtime.context import UNTIL_CHANGED, Context


async def reconcile(ctx: Context) -> float | None:
    if not ctx.cluster.status.record.epoch:
        return UNTIL_CHANGED
    await service.put_back(ctx)
    seen = await observe(ctx)
    run = plan.current_run(seen.state)
    action = plan.plan(seen.state, run) if run else None
    ctx.explain(action, lambda: {"run": run and run.cause, "space": asdict(seen.state.space)})
    status.publish_metrics(ctx.cluster, seen.state, run)
    if not run or not action:
        await status.report_idle(ctx, seen)
        return min(ctx.until_poll, (seen.next_slot - ctx.clock.now()).total_seconds() if seen.next_slot else math.inf)
    if isinstance(action, plan.Compact | plan.Defragment) and not defrag_slot(ctx).is_available:
        await status.report_run(ctx, seen, run, "Waiting", "Waiting for other clusters, as --max-defrags asks.")
        return 0.5 if run.is_rescue else 3
    await act(ctx, seen, run, action)
    return (2 if run.is_rescue else ctx.until_poll) if isinstance(action, plan.Wait) else 0
