"""Carries out one action: lists and prunes the bucket, or takes a backup."""

from contextlib import suppress
from typing import assert_never

from backup.errors import BackupError
from common.api.status import BackupStatus
from common.errors import SpecError
from common.etcd.errors import EtcdError
from common.kube.lease import LeaseBusy, LeaseLost
from common.units import format_bytes
from controllers.backup_schedule import changelog, metrics
from controllers.backup_schedule.members import witness
from controllers.backup_schedule.pacing import backup_slot
from controllers.backup_schedule.snapshots import plan, status
from controllers.backup_schedule.snapshots.listing import keep_log, refresh_catalog
from controllers.backup_schedule.snapshots.observe import Notes, observe
from controllers.backup_schedule.writer import examine, open_timeline, take_snapshot
from controllers.runtime.context import Context


async def act(ctx: Context, notes: Notes, action: plan.Action) -> None:
    match action:
        case plan.RefreshCatalog():
            await refresh_catalog(ctx, notes)
        case plan.CheckHistory():
            with suppress(BackupError, EtcdError, SpecError):  # the next backup looks again, and says why
                await _check_history(ctx, notes)
        case plan.FlushLog():
            await changelog.flush(ctx, action.revision, 1)
        case plan.Report():
            if not plan.needed_backup(observe(ctx, notes)):
                notes.held_up = ""
            await status.report(ctx, notes)
        case plan.TakeBackup():
            await _back_up(ctx, notes)
        case _:
            assert_never(action)


async def _check_history(ctx: Context, notes: Notes) -> None:
    timeline = notes.summary and notes.summary.timeline
    assert timeline
    known = {*timeline.header.witnesses, *ctx.cluster.status.backup.witnesses}
    running = {witness(timeline.id, member.process) for member in (await ctx.target()).members if member.process}
    notes.checks.reset_on_change(running, ctx.cluster.status.ready_replicas)
    if running <= known or notes.checks.remaining(ctx.clock):
        return
    notes.checks.fail(ctx.clock)  # a member that stays down never becomes a witness
    standing = await examine(ctx, notes.location)
    if not standing.goes_on:
        notes.unproven = standing.proof
    elif standing.proof.continues:
        await ctx.report(BackupStatus(witnesses=standing.witnesses))


async def _back_up(ctx: Context, notes: Notes) -> None:
    epoch = ctx.cluster.status.record.epoch
    yields_to = plan.yields_to(notes.cut_short)
    try:
        async with backup_slot(ctx), ctx.maintenance("backup", yields_to=yields_to):
            if ctx.cluster.status.record.epoch != epoch or not (needed := plan.needed_backup(observe(ctx, notes))):
                return
            if notes.held_up:
                notes.held_up = ""
                await status.report(ctx, notes)
            started = ctx.clock.monotonic()
            standing = await open_timeline(ctx, notes.location)
            assert standing.timeline
            notes.unproven = None
            await keep_log(ctx, notes, standing.catalog, standing.timeline, standing.proof.present)
            backup = await take_snapshot(ctx, notes.location, needed.why, needed.answers, standing)
    except (BackupError, EtcdError, SpecError) as error:
        await _fail(ctx, notes, str(error))
        return
    except LeaseBusy as busy:
        notes.held_up = f"The next backup is held up: {busy}."
        await status.report(ctx, notes)
        return
    except BaseException as error:
        notes.summary = None  # the manifest may have been written all the same
        notes.cut_short += isinstance(error, LeaseLost)
        raise
    notes.attempts.reset()
    notes.cut_short = 0
    seconds = ctx.clock.monotonic() - started
    metrics.duration.set(ctx.cluster, seconds)
    facts = f"revision {backup.revision}, {format_bytes(backup.stored_size)}, {seconds:.1f} s"
    notes.summary = None  # so that the bucket is asked again if this pass ends early
    await ctx.event("BackedUp", f"Took backup {backup.name} ({facts}; reason: {backup.reason}).")
    await changelog.flush(ctx, backup.revision)
    notes.prune_due = True
    await refresh_catalog(ctx, notes)
    if not notes.summary:  # the backup stays needed until the bucket shows it
        notes.attempts.fail(ctx.clock)
        await status.report(ctx, notes)


async def _fail(ctx: Context, notes: Notes, cause: str) -> None:
    notes.attempts.fail(ctx.clock)
    metrics.failures.add(ctx.cluster)
    patch = BackupStatus(last_error=cause[:1000])
    if plan.gives_up_request(ctx.cluster, notes.attempts.failures):
        patch |= status.end_request(ctx.cluster)
    await status.report(ctx, notes, patch)
