"""One pass: observe, plan, act, report."""

from functools import partial

from controllers.backup_schedule.jobs.drill import plan, status
from controllers.backup_schedule.jobs.drill.act import act, end_drill, end_in_failure, release_slot
from controllers.backup_schedule.jobs.drill.observe import Memory, observe, observe_drill
from controllers.backup_schedule.jobs.driver import Driver
from controllers.backup_schedule.jobs.runner import Runner
from controllers.backup_schedule.pacing import drill_slot
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop


async def reconcile(ctx: Context) -> float | None:
    runner = Runner(ctx, "drill", ctx.state(Memory).backoff)
    observed = observe(ctx, runner.backoff)
    action = plan.plan(observed)
    ctx.explain(action, lambda: {"due": observed.due})
    if isinstance(action, plan.Refuse):
        await status.report_refusal(ctx, action)
        return 0
    if isinstance(action, plan.RunDrill):
        drill_slot(ctx).take()
    elif isinstance(action, plan.Disable | plan.Idle) and ctx.cluster.condition(status.VERIFIED).reason:
        await end_drill(runner)
    await status.report_schedule(ctx, observed)
    if isinstance(action, plan.RunDrill):
        return await _driver(action).run(runner)
    return UNTIL_CHANGED if isinstance(action, plan.Disable) else action.seconds


def _driver(run: plan.RunDrill) -> Driver[plan.Drill, plan.DrillAction]:
    return Driver(
        observe=partial(observe_drill, run),
        plan=plan.next_step,
        act=act,
        debug_fields=lambda drill: {"backup": drill.plan and drill.plan.backup},
        on_refusal=partial(end_in_failure, run),
        on_failure=partial(end_in_failure, run),
    )


LOOP = Loop(status.OWNER, reconcile, cleanup=release_slot)
