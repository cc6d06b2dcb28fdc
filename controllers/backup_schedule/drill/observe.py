"""When the next drill is due, and whether there is a slot for it."""

from common.backoff import Backoff
from common.cron import parse_schedule
from common.errors import SpecError
from controllers.backup_schedule.drill.plan import ObservedState
from controllers.backup_schedule.pacing import namespace_share, next_slot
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
        ctx.clock.now(), schedule, "", due, has_backup, restoring, backoff.remaining(ctx.clock), _has_slot(ctx)
    )


def running_drills(ctx: Context) -> dict[str, str]:
    """The namespace of each cluster that is being drilled, by the cluster's UID."""
    running: dict[str, str] = ctx.shared.setdefault("drills", {})
    return running


def _has_slot(ctx: Context) -> bool:
    others = [namespace for uid, namespace in running_drills(ctx).items() if uid != ctx.cluster.uid]
    slots = ctx.settings.max_backups
    return len(others) < slots and others.count(ctx.cluster.namespace) < namespace_share(slots)
