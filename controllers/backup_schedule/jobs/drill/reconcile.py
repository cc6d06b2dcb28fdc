"""One pass: observe, plan, act, report."""

from backup.errors import BackupError
from common.backoff import Backoff
from common.errors import SpecError
from common.kube.errors import ObjectRefused
from controllers.backup_schedule.jobs.drill import plan, status
from controllers.backup_schedule.jobs.drill.act import end_drill, release_slot, run_drill
from controllers.backup_schedule.jobs.drill.observe import observe
from controllers.backup_schedule.jobs.runner import VerifyJob
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop


async def reconcile(ctx: Context) -> float | None:
    job, backoff = VerifyJob(ctx, "drill"), ctx.notes.setdefault("backoff", Backoff(2, 600))
    action = plan.plan(observed := observe(ctx, backoff))
    ctx.explain(action, lambda: {"due": observed.due})
    if isinstance(action, plan.Disable | plan.Idle) and ctx.cluster.condition(status.VERIFIED).reason:
        await end_drill(ctx, job)
    await status.report_schedule(ctx, observed)
    if not isinstance(action, plan.RunDrill):
        return UNTIL_CHANGED if isinstance(action, plan.Disable) else action.seconds
    try:
        if not await run_drill(ctx, job, action):
            return 2
    except (BackupError, SpecError, ObjectRefused) as error:
        await status.report_failure(ctx, action.schedule, error)
        backoff.fail(ctx.clock)
    await end_drill(ctx, job)
    return 0


LOOP = Loop(status.OWNER, reconcile, cleanup=release_slot)
