"""What the loop reports: the times of drills, BackupVerified and metrics."""

from backup.errors import BackupRefused
from backup.restore.plan import RestorePlan, VerifyResult
from common.api.names import GROUP
from common.api.status import BackupStatus
from common.errors import OperatorError
from common.kube.report import ConditionUpdate, Owner
from common.units import timestamp
from controllers.backup_schedule import metrics
from controllers.backup_schedule.jobs.drill.plan import ObservedState, Refuse, RunDrill
from controllers.runtime.context import Context

VERIFIED = "BackupVerified"
_FIELDS = ("nextDrillTime", "lastDrillTime", "lastDrillCopy", "drillRequest", "drillsHandled")
OWNER = Owner("drill", tuple(f"backup.{name}" for name in _FIELDS), (VERIFIED,))


async def report_schedule(ctx: Context, observed: ObservedState) -> None:
    patch = BackupStatus(next_drill_time=observed.due)
    last = ctx.cluster.condition(VERIFIED)
    if observed.fault:
        await ctx.report(patch, ConditionUpdate(VERIFIED, False, "InvalidSpec", observed.fault, warning=True))
    elif not (observed.schedule or observed.is_annotated):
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
        await ctx.report(patch, ConditionUpdate.repeating(last))
    if observed.schedule:
        metrics.drill_overdue.set(ctx.cluster, observed.is_overdue)
    else:
        metrics.drill_overdue.clear(ctx.cluster)
    if (passed := ctx.cluster.condition(VERIFIED).status) == "Unknown":
        metrics.drill_passed.clear(ctx.cluster)
    else:
        metrics.drill_passed.set(ctx.cluster, passed == "True")


async def report_pass(ctx: Context, run: RunDrill, plan: RestorePlan, result: VerifyResult) -> None:
    message = f"Restored {plan.source} up to revision {result.revision} in {result.seconds} s: {result.keys} keys. "
    if plan.fingerprint and not result.skipped_hash:
        message += f"The hash at revision {plan.fingerprint.revision} equals the source's."
    else:
        message += "The checksum matches. The source had no hash to compare with."
    metrics.drill_duration.set(ctx.cluster, result.seconds)
    patch = _answer(ctx, run.request) | _next_slot(ctx, run) | BackupStatus(last_drill_time=ctx.clock.now())
    patch |= BackupStatus(last_drill_copy=plan.store)
    await ctx.report(patch, ConditionUpdate(VERIFIED, True, "DrillPassed", message))


async def report_failure(ctx: Context, run: RunDrill, error: OperatorError) -> None:
    """A request ends. A scheduled drill stays due and is tried again, unless the backup itself is at fault."""
    patch = _answer(ctx, run.request)
    if isinstance(error, BackupRefused):
        patch |= _next_slot(ctx, run)
    await ctx.report(patch, ConditionUpdate(VERIFIED, False, "DrillFailed", str(error), warning=True))


async def report_refusal(ctx: Context, refusal: Refuse) -> None:
    await ctx.report(_answer(ctx, refusal.request))
    await ctx.event("RequestRefused", f"{GROUP}/drill: {refusal.why}.", warning=True)


def _answer(ctx: Context, request: str) -> BackupStatus:
    if not request:
        return BackupStatus()
    return BackupStatus(drill_request=request, drills_handled=ctx.cluster.requests.add("drill", request)["drill"])


def _next_slot(ctx: Context, run: RunDrill) -> BackupStatus:
    return BackupStatus(next_drill_time=run.schedule.next_after(ctx.clock.now()) if run.schedule else None)
