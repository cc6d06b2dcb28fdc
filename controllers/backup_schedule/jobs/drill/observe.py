"""When the next drill is due and whether there is a slot for it, and how far its Job has come."""

from dataclasses import dataclass, field

from backup.restore.plan import VerifyResult
from common.api.spec import Drill as DrillSpec
from common.backoff import Backoff
from common.cron import parse_schedule
from common.errors import SpecError
from controllers.backup_schedule.jobs.drill.plan import Drill, ObservedState, RunDrill
from controllers.backup_schedule.jobs.runner import Runner
from controllers.backup_schedule.pacing import drill_slot, next_slot
from controllers.backup_schedule.source import locator
from controllers.runtime.context import Context

_FOR_A_STANDBY = DrillSpec(schedule="0 */6 * * *")


@dataclass
class Memory:
    backoff: Backoff = field(default_factory=lambda: Backoff(2, 600))


def observe(ctx: Context, backoff: Backoff) -> ObservedState:
    cluster = ctx.cluster
    spec = cluster.spec.backup
    status = cluster.status
    now = ctx.clock.now()
    request = cluster.open_request("drill")
    if not spec:
        return ObservedState(now, request=request, backs_up=False)
    standby = status.record.standby
    drill = spec.drill or (_FOR_A_STANDBY if standby else None)
    schedule = None
    fault = ""
    try:
        if drill:
            schedule = parse_schedule(drill.schedule, spec.time_zone, "spec.backup.drill", "spec.backup")
    except SpecError as error:
        fault = str(error)
    due = next_slot(None if spec.suspend else schedule, status.backup.next_drill_time, now)
    if standby and due and (status.backup.last_drill_time or standby.since) <= standby.since:
        due = standby.since  # it has verified nothing yet
    backoff.reset_on_change(cluster.generation, due, request)
    return ObservedState(
        now,
        schedule,
        fault,
        due=due,
        has_backup=bool(status.site.newest_time if standby else status.backup.last_name),
        restoring=status.record.has_open_restore,
        backoff=backoff.remaining(ctx.clock),
        has_slot=drill_slot(ctx).is_available,
        request=request,
        is_annotated=bool(cluster.annotation("drill")),
    )


async def observe_drill(run: RunDrill, runner: Runner) -> Drill:
    plan = await runner.load(run.id)
    if not plan:
        return Drill(run)
    job = await runner.job_state(plan)
    if not (isinstance(job, VerifyResult) and job.error):
        return Drill(run, plan, job)
    own = await locator(runner.ctx).own()
    location = own.each_store().get(plan.store, own)
    catalog = await location.run(location.catalog)
    return Drill(run, plan, job, was_pruned=all(backup.name != plan.backup for backup in catalog.backups))
