"""What the loop reports: the times of drills, BackupVerified and metrics."""

from backup.errors import BackupRefused
from backup.restore.plan import RestorePlan, VerifyResult
from common.api.status import BackupStatus
from common.cron import Schedule
from common.errors import OperatorError
from common.kube.report import ConditionUpdate, Owner
from common.units import timestamp
from controllers.backup_schedule import metrics
from controllers.backup_schedule.jobs.drill.plan import ObservedState
from controllers.runtime.context import Context

VERIFIED = "BackupVerified"
OWNER = Owner("drill", ("backup.nextDrillTime", "backup.lastDrillTime"), (VERIFIED,))


async def report_schedule(ctx: Context, observed: ObservedState) -> None:
    patch = BackupStatus(next_drill_time=observed.due)
    last = ctx.cluster.condition(VERIFIED)
    if observed.fault:
        await ctx.report(patch, ConditionUpdate(VERIFIED, False, "InvalidSpec", observed.fault, warning=True))
    elif not observed.schedule:
        await ctx.report(patch, drop=(VERIFIED,))
    elif observed.due and observed.is_overdue and last.reason != "DrillFailed":
        why = f"The drill that was due at {timestamp(observed.due)} has not finished."
        await ctx.report(patch, ConditionUpdate(VERIFIED, None, "DrillOverdue", why, warning=True))
    elif last.reason in ("", "InvalidSpec"):
        await ctx.report(patch, ConditionUpdate(VERIFIED, None, "NoDrillYet", "No drill has run yet."))
    elif last.reason == "DrillOverdue" and not observed.due:
        await ctx.report(
            patch, ConditionUpdate(VERIFIED, None, "NoDrillYet", "No drill runs while backups are suspended.")
        )
    else:
        await ctx.report(patch)
    if observed.schedule:
        metrics.drill_overdue.set(ctx.cluster, observed.is_overdue)
    else:
        metrics.drill_overdue.clear(ctx.cluster)
    if (passed := ctx.cluster.condition(VERIFIED).status) == "Unknown":
        metrics.drill_passed.clear(ctx.cluster)
    else:
        metrics.drill_passed.set(ctx.cluster, passed == "True")


async def report_pass(ctx: Context, schedule: Schedule, plan: RestorePlan, result: VerifyResult) -> None:
    message = f"Restored {plan.backup} up to revision {result.revision} in {result.seconds} s: {result.keys} keys. "
    if plan.fingerprint and not result.skipped_hash:
        message += f"The hash at revision {plan.fingerprint.revision} equals the source's."
    else:
        message += "The checksum matches. The source had no hash to compare with."
    metrics.drill_duration.set(ctx.cluster, result.seconds)
    patch = BackupStatus(next_drill_time=schedule.next_after(ctx.clock.now()), last_drill_time=ctx.clock.now())
    await ctx.report(patch, ConditionUpdate(VERIFIED, True, "DrillPassed", message))


async def report_failure(ctx: Context, schedule: Schedule, error: OperatorError) -> None:
    """Unless the backup itself is at fault, the drill stays due and is tried again."""
    patch = (
        BackupStatus(next_drill_time=schedule.next_after(ctx.clock.now())) if isinstance(error, BackupRefused) else None
    )
    await ctx.report(patch, ConditionUpdate(VERIFIED, False, "DrillFailed", str(error), warning=True))
