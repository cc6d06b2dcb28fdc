"""One pass: plan one action, and carry it out."""

from typing import assert_never

from backup.capture.snapshot import DEADLINE
from backup.errors import BackupError, BackupRefused
from common.backoff import Backoff
from common.errors import SpecError
from common.etcd.errors import EtcdError
from common.kube.errors import ObjectRefused
from common.kube.lease import LeaseBusy
from controllers.backup_schedule.jobs.keys import act, observe, plan, status
from controllers.backup_schedule.jobs.runner import VerifyJob
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop


async def reconcile(ctx: Context) -> float | None:
    job = VerifyJob(ctx, "restore-keys")
    action = plan.next_action(ctx.cluster, await observe.interrupted(ctx, job))
    ctx.explain(action, dict)
    last = ctx.cluster.status.restore_keys
    if last and not last.is_open and ctx.notes.get("cleaned up") != last.id:
        await job.clear()
        ctx.notes["cleaned up"] = last.id
    match action:
        case None:
            return UNTIL_CHANGED
        case plan.Take():
            await act.take(ctx, action.request)
        case plan.Wait():
            await job.stop()
            await status.update(ctx, action.why)
            return None
        case plan.Fail():
            await job.stop()
            if await job.running_pods():  # an undo that began now would miss its last writes
                return 0.5
            await status.fail(ctx, action.restore, action.why)
        case plan.Run():
            return await _run(ctx, job, action)
        case _:
            assert_never(action)
    return 0


async def _run(ctx: Context, job: VerifyJob, action: plan.Run) -> float:
    backoff: Backoff = ctx.notes.setdefault("backoff", Backoff(2, 30))
    backoff.reset_on_change(action.restore.id, ctx.cluster.generation)
    if backoff.remaining(ctx.clock):
        return backoff.remaining(ctx.clock)
    try:
        await act.run(ctx, job, action.restore, backoff)
    except LeaseBusy as busy:
        await status.update(ctx, f"The safety backup is held up: {busy}.")
        raise
    except (BackupRefused, SpecError) as error:
        await job.stop()
        await status.fail(ctx, status.current(ctx), str(error))
    except (BackupError, EtcdError, ObjectRefused) as error:
        await status.update(ctx, f"Trying again: {error}. To give up, remove the annotation.")
        return backoff.fail(ctx.clock)
    return 0.3


LOOP = Loop(status.OWNER, reconcile, DEADLINE + 600)
