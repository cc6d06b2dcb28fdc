"""Reads the saved plan of a restore."""

from common.api.record import Restore
from controllers.backup_schedule.jobs.restore.plan import ObservedState
from controllers.backup_schedule.jobs.runner import VerifyJob
from controllers.backup_schedule.source import minor_of
from controllers.runtime.context import Context


async def observe(ctx: Context, job: VerifyJob, restore: Restore) -> ObservedState:
    plan, answer = await job.plan(), ctx.cluster.status.prepared
    # Until the members are held, a change of version needs a new plan.
    if plan and (plan.id != restore.id or (restore.phase == "Preparing" and plan.minor != minor_of(ctx))):
        plan = None
    answer = answer if answer and answer.id == restore.id else None
    return ObservedState(ctx.clock.now(), restore, ctx.cluster.status.record.epoch, answer, plan)
