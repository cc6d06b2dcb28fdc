"""One pass: decide what the request needs, and if that is to run, drive its plan and its Job."""

from typing import assert_never

from backup.capture.snapshot import DEADLINE
from common.errors import OperatorError, PermanentError
from controllers.backup_schedule.jobs.driver import Driver
from controllers.backup_schedule.jobs.keys import act, observe, plan, status, undo
from controllers.backup_schedule.jobs.runner import Runner
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop


async def reconcile(ctx: Context) -> float | None:
    runner = Runner(ctx, "restore-keys", ctx.state(observe.Memory).backoff)
    action = plan.next_action(ctx.cluster, await observe.interrupted(runner), runner.may_have_objects)
    ctx.explain(action, dict)
    match action:
        case None:
            return UNTIL_CHANGED
        case plan.CleanUp():
            await undo.delete(ctx)
            await runner.clear()
        case plan.Take():
            await status.report_taken(ctx, action.restore, action.point)
        case plan.Wait():
            await runner.stop()
            await status.update(ctx, action.why)
            return None
        case plan.Fail():
            await runner.stop()
            if await runner.running_pods():  # an undo that began now would miss its last writes
                return 0.5
            await status.fail(ctx, action.restore, action.why)
        case plan.Run():
            runner.backoff.reset_on_change(action.restore.id, ctx.cluster.generation)
            return await _DRIVER.run(runner)
        case _:
            assert_never(action)
    return 0


async def _on_refusal(runner: Runner, error: PermanentError) -> None:
    await runner.stop()
    await status.fail(runner.ctx, observe.current(runner.ctx), str(error))


async def _on_failure(runner: Runner, error: OperatorError) -> None:
    await status.update(runner.ctx, f"Trying again: {error}. To give up, remove the annotation.")


async def _on_busy(runner: Runner, message: str) -> None:
    await status.update(runner.ctx, message)


_DRIVER: Driver[plan.Progress, plan.RunAction] = Driver(
    observe=observe.progress,
    plan=plan.next_step,
    act=act.act,
    debug_fields=lambda progress: {"phase": progress.restore.phase, "backup": progress.plan and progress.plan.backup},
    on_refusal=_on_refusal,
    on_failure=_on_failure,
    on_busy=_on_busy,
)
LOOP = Loop(status.OWNER, reconcile, DEADLINE + 600)
