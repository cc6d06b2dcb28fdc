"""One pass: observe, plan, act, report."""

from functools import partial

from backup.capture.snapshot import DEADLINE
from backup.errors import BackupError
from common.api.status import BackupStatus
from common.errors import SpecError
from controllers.backup_schedule import changelog, writes
from controllers.backup_schedule.pacing import next_slot
from controllers.backup_schedule.snapshots import plan, status
from controllers.backup_schedule.snapshots.act import act
from controllers.backup_schedule.snapshots.observe import Memory, Notes, observe, read_spec
from controllers.backup_schedule.snapshots.state import ObservedState
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop


async def reconcile(ctx: Context) -> float | None:
    spec = ctx.cluster.spec.backup
    record = ctx.cluster.status.record
    if not spec:
        await cleanup(ctx)
        ctx.state(Memory).notes = None
        await status.report_unconfigured(ctx)
        return UNTIL_CHANGED
    try:
        notes = await read_spec(ctx, spec)
    except (SpecError, BackupError) as error:
        await status.report_invalid(ctx, str(error))
        return 5  # nothing watches the Secret that may be missing
    schedule = notes.config.schedule if record.epoch and not record.asleep else None
    await ctx.report(BackupStatus(next_time=next_slot(schedule, ctx.cluster.status.backup.next_time, ctx.clock.now())))
    await changelog.sync_archiver(ctx, notes.location, notes.config.interval)
    for rule in plan.RULES:
        observed = observe(ctx, notes)
        if action := rule(observed):
            ctx.explain(action, partial(status.debug_fields, observed))
            await act(ctx, notes, action)
    return _next_pass(ctx, observe(ctx, notes), notes)


async def cleanup(ctx: Context) -> None:
    writes.forget(ctx)
    await changelog.stop(ctx)


def _next_pass(ctx: Context, observed: ObservedState, notes: Notes) -> float | None:
    backups = observed.cluster.status.backup
    waits = [wait for wait in (notes.attempts.remaining(ctx.clock), notes.listings.remaining(ctx.clock)) if wait]
    if backups.next_time and backups.next_time > observed.now:
        waits.append((backups.next_time - observed.now).total_seconds())
    if plan.needed_backup(observed) or notes.prune_due:
        waits.append(1)
    elif observed.log and not backups.recoverable_from:
        waits.append(0.5)
    elif observed.log and not observed.log.is_calm:  # otherwise the archiver wakes this loop
        waits.append(3)
    return min(waits, default=None)


LOOP = Loop(status.OWNER, reconcile, DEADLINE + 600, cleanup)
