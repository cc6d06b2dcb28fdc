"""When the next drill is due, and whether there is a slot for it."""

from common.backoff import Backoff
from common.cron import parse_schedule
from common.errors import SpecError
from controllers.backup_schedule.jobs.drill.plan import ObservedState
from controllers.backup_schedule.pacing import drill_slot, next_slot
from controllers.runtime.context import Context


def observe(ctx: Context, backoff: Backoff) -> ObservedState:
    spec, status = ctx.cluster.spec.backup, ctx.cluster.status
    if not spec or not spec.drill:
        return ObservedState(ctx.clock.now())
    try:
        schedule = parse_schedule(spec.drill.schedule, spec.time_zone, "spec.backup.drill", "spec.backup")
    except SpecError as error:
        return ObservedState(ctx.clock.now(), fault=str(error))
    due = next_slot(None if spec.suspend else schedule, status.backup.next_drill_time, ctx.clock.now())
    backoff.reset_on_change(ctx.cluster.generation, due)
    has_backup, restoring = bool(status.backup.last_name), status.record.has_open_restore
    return ObservedState(
        ctx.clock.now(),
        schedule,
        "",
        due,
        has_backup,
        restoring,
        backoff.remaining(ctx.clock),
        drill_slot(ctx).is_available,
    )
