"""One pass: observe, then plan and act until the Job or the cluster controller has to do its part."""

from functools import partial

from backup.capture.snapshot import DEADLINE
from backup.errors import BackupError, BackupRefused
from common.api.record import Restore
from common.api.status import Status
from common.backoff import Backoff
from common.errors import SpecError
from common.etcd.errors import EtcdError
from common.kube.errors import ObjectRefused
from common.kube.lease import LeaseBusy
from controllers.backup_schedule.jobs.restore import plan, status
from controllers.backup_schedule.jobs.restore.act import act
from controllers.backup_schedule.jobs.restore.observe import observe
from controllers.backup_schedule.jobs.runner import VerifyJob
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop

_MAX_ACTIONS = 8


async def reconcile(ctx: Context) -> float | None:
    record, job = ctx.cluster.status.record, VerifyJob(ctx, "restore")
    if not record.serial:  # status is new or lost, and says nothing yet
        return UNTIL_CHANGED
    if not (restore := plan.open_restore(ctx.cluster)):
        await _clean_up(ctx, job, record.restore)
        return UNTIL_CHANGED
    ctx.notes.pop("cleaned up", None)
    if plan.is_done(ctx.cluster, restore):
        return None
    backoff: Backoff = ctx.notes.setdefault("backoff", Backoff(2, 30))
    backoff.reset_on_change(restore.id, ctx.cluster.generation)
    if backoff.remaining(ctx.clock):
        return backoff.remaining(ctx.clock)
    try:
        return await _prepare(ctx, job, restore, backoff)
    except LeaseBusy as busy:
        await ctx.report(None, status.unprepared("Waiting", f"The safety backup is held up: {busy}."))
        raise
    except (BackupRefused, SpecError) as error:
        if record.is_restoring:  # the gates may be doing well, so the plan stays; the cluster controller gives up
            await ctx.report(None, status.unprepared("Retrying", str(error)))
            await job.stop()
        else:
            await ctx.report(status.refused(ctx.cluster, restore, error), status.refusal(ctx.cluster, restore, error))
            await job.clear()
    except (BackupError, EtcdError, ObjectRefused) as error:
        await ctx.report(Status(prepared=None), status.unprepared("Retrying", str(error)))
    return backoff.fail(ctx.clock)


async def _prepare(ctx: Context, job: VerifyJob, restore: Restore, backoff: Backoff) -> float | None:
    observed = await observe(ctx, job, restore)
    for _ in range(_MAX_ACTIONS):
        action = plan.next_action(observed)
        ctx.explain(action, partial(status.debug_fields, observed))
        if not action or not (after := await act(ctx, job, observed, action, backoff)):
            break
        observed = after
    if backoff.remaining(ctx.clock):
        return backoff.remaining(ctx.clock)
    return None if isinstance(action, plan.ReportVerified | plan.BackUpAndAnswer | None) else 0.5


async def _clean_up(ctx: Context, job: VerifyJob, restore: Restore | None) -> None:
    """The plan's Secret stays until the restore has ended, because the gates build their data from it."""
    if ctx.notes.get("cleaned up") == (id := restore.id if restore else ""):
        return
    await job.clear()
    if not restore:  # a bootstrap was withdrawn
        await ctx.report(Status(prepared=None), drop=(status.PREPARED,))
    elif ctx.cluster.condition(status.PREPARED).reason not in ("", "Refused"):
        await ctx.report(None, status.unprepared("Idle", "No restore is being prepared."))
    ctx.notes["cleaned up"] = id


LOOP = Loop(status.OWNER, reconcile, DEADLINE + 600)
