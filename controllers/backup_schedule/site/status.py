"""What the loop reports: status.site, StandbyReady and metrics."""

from dataclasses import dataclass
from datetime import datetime

from backup.catalog.handover import Start
from common.api.cluster import Cluster
from common.api.standby import STANDBY_READY, SiteStatus
from common.api.status import Status
from common.cron import parse_schedule
from common.errors import SpecError
from common.kube.report import ConditionUpdate, Owner
from common.units import timestamp
from controllers.backup_schedule import metrics
from controllers.backup_schedule.jobs.drill.status import VERIFIED
from controllers.backup_schedule.site import plan
from controllers.backup_schedule.snapshots.status import GRACE
from controllers.runtime.context import Context

OWNER = Owner("site", ("site",), (STANDBY_READY,))


@dataclass(frozen=True)
class Outlook:
    """What a takeover would start from, or why it could not."""

    start: Start | None = None
    error: str = ""


async def report(
    ctx: Context, observed: plan.ObservedState, action: plan.Action | None, outlook: Outlook | None
) -> None:
    start = outlook.start if outlook else None
    site = SiteStatus(
        may_hand_over=observed.is_leaving and not action,
        next_candidacy=plan.next_candidacy(observed),
        next_point=plan.next_point(observed),
        grant=plan.grant(observed),
        taken_over=plan.taken_over(observed),
        waiting=action.why if isinstance(action, plan.Wait) else "",
        newest_revision=start.revision if start else 0,
        newest_time=start.time.replace(microsecond=0) if start else None,
    )
    await _report(ctx, site, outlook)


async def report_failure(ctx: Context, cause: str) -> None:
    """What the stores have said before still holds."""
    cluster = ctx.cluster
    standby = cluster.status.record.standby
    waiting = f"The stores cannot be read: {cause.rstrip('.')}." if standby or cluster.spec.standby else ""
    site = cluster.status.site | SiteStatus(may_hand_over=False, waiting=waiting)
    await _report(ctx, site, Outlook(error=cause) if standby else None)


async def report_unconfigured(ctx: Context) -> None:
    is_standby = ctx.cluster.status.record.standby is not None
    why = "spec.backup is not set, so the cluster cannot tell whether another site serves"
    await _report(ctx, SiteStatus(waiting=f"{why}." * is_standby), Outlook(error=why) if is_standby else None)


async def _report(ctx: Context, site: SiteStatus, outlook: Outlook | None) -> None:
    cluster = ctx.cluster
    if not outlook:
        metrics.standby_ready.clear(cluster)
        metrics.standby_point.clear(cluster)
        await ctx.report(Status(site=site), drop=(STANDBY_READY,))
        return
    update = _condition(cluster, outlook, ctx.clock.now())
    metrics.standby_ready.set(cluster, update.holds is True)
    if site.newest_time:
        metrics.standby_point.set(cluster, site.newest_time.timestamp())
    await ctx.report(Status(site=site), update)


def _condition(cluster: Cluster, outlook: Outlook, now: datetime) -> ConditionUpdate:
    start = outlook.start
    if not start:
        return ConditionUpdate(STANDBY_READY, False, "NoPoint", f"A takeover could not start: {outlook.error}", True)
    loss = f"and lose what the other site has written after {timestamp(start.time)}"
    if start.loses_nothing:
        loss = "and lose nothing, since the other site has stopped and sealed its timeline"
    takeover = f"A takeover now would start from revision {start.revision}, {loss}."
    drill = cluster.condition(VERIFIED)
    standby = cluster.status.record.standby
    verified = cluster.status.backup.last_drill_time
    if drill.status == "False" or drill.reason == "DrillOverdue":
        return ConditionUpdate(STANDBY_READY, False, "NotVerified", f"{takeover} {drill.message}", True)
    if not (standby and verified and verified > standby.since):
        return ConditionUpdate(STANDBY_READY, None, "Verifying", f"{takeover} No point has been verified here yet.")
    if _is_stale(cluster, start, now):
        why = f"The newest backup is from {timestamp(start.backup_time)}. Check the other site and its copies."
        return ConditionUpdate(STANDBY_READY, False, "Stale", f"{takeover} {why}", True)
    return ConditionUpdate(STANDBY_READY, True, "Verified", takeover)


def _is_stale(cluster: Cluster, start: Start, now: datetime) -> bool:
    """Two scheduled backups have not arrived. A log that stands still may only mean that nobody writes."""
    spec = cluster.spec.backup
    if start.is_sealed or not (spec and spec.schedule) or spec.suspend:
        return False
    try:
        schedule = parse_schedule(spec.schedule, spec.time_zone, "spec.backup")
    except SpecError:  # BackupReady says so
        return False
    return now > schedule.next_after(schedule.next_after(start.backup_time)) + GRACE
