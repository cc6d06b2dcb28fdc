"""One pass: drive the open restore until the Job or the cluster controller has to do its part, or clean up."""

from functools import partial

from backup.capture.snapshot import DEADLINE
from common.api.record import Restore
from common.api.status import Status
from common.errors import OperatorError, PermanentError
from controllers.backup_schedule.jobs.driver import Driver
from controllers.backup_schedule.jobs.restore import plan, status
from controllers.backup_schedule.jobs.restore.act import act
from controllers.backup_schedule.jobs.restore.observe import Memory, observe
from controllers.backup_schedule.jobs.runner import Runner
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop


async def reconcile(ctx: Context) -> float | None:
    if not ctx.cluster.status.record.serial:  # status is new or lost, and says nothing yet
        return UNTIL_CHANGED
    runner = Runner(ctx, "restore", ctx.state(Memory).backoff)
    restore = plan.open_restore(ctx.cluster)
    if not restore:
        await runner.clear()  # not sooner, because the gates build their data from the plan's Secret
        await status.report_idle(ctx)
        return UNTIL_CHANGED
    if plan.is_done(ctx.cluster, restore):
        return None
    runner.backoff.reset_on_change(restore.id, ctx.cluster.generation)
    driver: Driver[plan.ObservedState, plan.Action] = Driver(
        observe=partial(observe, restore),
        plan=plan.next_action,
        act=act,
        debug_fields=status.debug_fields,
        on_refusal=partial(_on_refusal, restore),
        on_failure=_on_failure,
        on_busy=_on_busy,
    )
    return await driver.run(runner)


async def _on_refusal(restore: Restore, runner: Runner, error: PermanentError) -> None:
    ctx = runner.ctx
    # The gates may be doing well, so the plan stays. It is the cluster controller that gives up.
    if ctx.cluster.status.record.is_restoring:
        await ctx.report(None, status.unprepared("Retrying", str(error)))
        await runner.stop()
    else:
        await ctx.report(status.refused(ctx.cluster, restore, error), status.refusal(ctx.cluster, restore, error))
        await runner.clear()


async def _on_failure(runner: Runner, error: OperatorError) -> None:
    await runner.ctx.report(Status(prepared=None), status.unprepared("Retrying", str(error)))


async def _on_busy(runner: Runner, message: str) -> None:
    await runner.ctx.report(None, status.unprepared("Waiting", message))


LOOP = Loop(status.OWNER, reconcile, DEADLINE + 600)
