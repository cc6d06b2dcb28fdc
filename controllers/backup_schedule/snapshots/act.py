"""Carries out one action: lists and prunes the bucket, or takes a backup."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import assert_never

from backup.capture.archiver import Archiver
from backup.capture.position import Position
from backup.catalog.location import Catalog
from backup.catalog.retention import ABANDONED_AFTER, prune
from backup.catalog.succession import Identity, claim_time, current
from backup.catalog.timelines import Timeline
from backup.errors import BackupError
from backup.format.timeline import mark_name
from common.api.status import BackupStatus
from common.errors import SpecError
from common.etcd.errors import EtcdError
from common.kube.lease import LeaseBusy, LeaseLost, Priority
from common.units import format_bytes
from controllers.backup_schedule import changelog, metrics, writes
from controllers.backup_schedule.ledgers import ledger
from controllers.backup_schedule.members import witness
from controllers.backup_schedule.pacing import backup_slot
from controllers.backup_schedule.snapshots import plan, status
from controllers.backup_schedule.snapshots.observe import Notes, observe
from controllers.backup_schedule.snapshots.state import CatalogSummary
from controllers.backup_schedule.writer import examine, open_timeline, take_snapshot
from controllers.runtime.context import Context

_TRIES_PER_REQUEST = 3
_MOST_CUT_SHORT = 10
"""Enough for a rollout of nine members. After that, routine work waits, so that it cannot starve a slow backup."""


async def act(ctx: Context, notes: Notes, action: plan.Action) -> None:
    match action:
        case plan.RefreshCatalog():
            await _refresh_catalog(ctx, notes)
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


async def _refresh_catalog(ctx: Context, notes: Notes) -> None:
    archiver = changelog.current(ctx)
    location = notes.location
    written = writes.count(ctx)
    notes.stored_at_listing = archiver.stored if archiver else 0
    is_routine = notes.summary and notes.written_at_listing == written and not notes.prune_due
    identity = Identity.of(ctx.cluster)
    try:
        catalog = await location.run(location.catalog)
        notes.losses_at_listing = ledger(ctx).losses
        await _claim(ctx, catalog, identity)
        if notes.prune_due:
            catalog = await _prune(ctx, notes, catalog)
        summary = await location.run(CatalogSummary.of, catalog, identity, ctx.cluster.status.backup)
        # Without a store, the log has to go on from where the others have it. Nothing is lost then.
        has_gap = (is_routine or catalog.missed) and archiver and await _lost_log(archiver, catalog, notes)
        lost = not catalog.missed and (_lost_backup(ctx, summary) or has_gap)
        timeline = summary.timeline if summary.timeline and summary.timeline.is_open else None
        if archiver and (lost or has_gap or not timeline or archiver.timeline.id != timeline.id):
            await changelog.stop(ctx)
        if timeline:
            await _keep_log(ctx, notes, catalog, timeline)
    except BackupError as error:
        notes.store_error = str(error)
        notes.listings.fail(ctx.clock)
        return
    if notes.summary and notes.summary.timeline and (not timeline or notes.summary.timeline.id != timeline.id):
        notes.unproven = None
    notes.summary = summary
    notes.store_error = ""
    notes.written_at_listing = written
    notes.listed = ctx.clock.now()
    notes.listings.reset()
    if newest := summary.newest:
        metrics.size.set(ctx.cluster, newest.stored_size)
        if archiver := changelog.current(ctx):
            archiver.based_on(newest)
    if summary.locked > ctx.cluster.status.backup.locked_backups:
        await ctx.event("BackupsLocked", status.locked_remark(summary.locked), warning=True)
    patch = status.newest_backup(observe(ctx, notes), location.key(newest) if newest else "")
    await status.report(ctx, notes, patch | BackupStatus(lost_time=ctx.clock.now()) if lost else patch)


async def _claim(ctx: Context, catalog: Catalog, identity: Identity) -> None:
    """Tells a rebuild, and whoever else writes here, that this cluster has not gone."""
    location = catalog.location
    if (own := current(catalog, identity)) and (time := await location.run(claim_time, catalog, own, ctx.clock.now())):
        await location.run(location.put, own.id, mark_name("claimed", time))
        writes.note(ctx)


def _lost_backup(ctx: Context, summary: CatalogSummary) -> bool:
    """Retention never deletes the newest backup."""
    known = ctx.cluster.status.backup
    if ctx.cluster.status.record.standby:  # the site that serves prunes them
        return False
    if not (known.last_success_time and known.listed_folder == ctx.cluster.backup_place):
        return False
    return not summary.newest or summary.newest.time < known.last_success_time


async def _lost_log(archiver: Archiver, catalog: Catalog, notes: Notes) -> bool:
    timeline = catalog.timelines.get(archiver.timeline.id)
    if archiver.broken or not timeline:
        return False
    position = await catalog.location.run(Position.of, catalog, timeline)
    reached = position.stored if position.since <= position.base else position.base
    return max(reached, position.base) < notes.stored_at_listing and not archiver.broken


async def _keep_log(ctx: Context, notes: Notes, catalog: Catalog, timeline: Timeline, present: int = 0) -> None:
    """Starts the archiver if there is none. With nothing to go on from, it starts after the `present` revision."""
    if notes.config.interval and ctx.cluster.status.record.has_data and not changelog.current(ctx):
        position = await notes.location.run(Position.of, catalog, timeline)
        if not position.stored:
            position = replace(position, stored=present, since=present)
        changelog.start(ctx, notes.location, position, notes.config.interval)


async def _back_up(ctx: Context, notes: Notes) -> None:
    epoch = ctx.cluster.status.record.epoch
    yields_to = Priority.ROUTINE if notes.cut_short < _MOST_CUT_SHORT else Priority.URGENT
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
            await _keep_log(ctx, notes, standing.catalog, standing.timeline, standing.proof.present)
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
    await _refresh_catalog(ctx, notes)
    if not notes.summary:  # the backup stays needed until the bucket shows it
        notes.attempts.fail(ctx.clock)
        await status.report(ctx, notes)


async def _fail(ctx: Context, notes: Notes, cause: str) -> None:
    notes.attempts.fail(ctx.clock)
    metrics.failures.add(ctx.cluster)
    patch = BackupStatus(last_error=cause[:1000])
    if ctx.cluster.open_request("backup") and notes.attempts.failures >= _TRIES_PER_REQUEST:
        patch |= status.end_request(ctx.cluster)
    await status.report(ctx, notes, patch)


async def _prune(ctx: Context, notes: Notes, catalog: Catalog) -> Catalog:
    """Returns what is left."""
    await ctx.refresh()
    if ctx.cluster.generation != notes.generation:  # the next pass prunes, by the rules that hold now
        return catalog
    notes.prune_due = False
    record = ctx.cluster.status.record
    location = notes.location
    keys = ctx.cluster.status.restore_keys
    # A restore may need any of them, and days need their time zone.
    if record.has_open_restore or (keys and keys.is_open) or notes.config.fault:
        return catalog
    notes.prune_remark = ""
    if not location.apart:
        return await _prune_store(ctx, notes, "", catalog) or await location.run(location.catalog)
    await asyncio.gather(*(_prune_store(ctx, notes, name) for name in location.apart if name not in catalog.missed))
    return await location.run(location.catalog)


async def _prune_store(ctx: Context, notes: Notes, name: str, catalog: Catalog | None = None) -> Catalog | None:
    """A store is pruned by what it holds itself. Returns what is left, or None if it failed halfway."""
    location = notes.location.each_store()[name]
    ctx.check()
    try:
        await location.run(location.store.abort_uploads, location.root, ctx.clock.now() - ABANDONED_AFTER)
    except BackupError as error:
        notes.prune_remark += f" Unfinished uploads, if there are any, could not be aborted: {error}."
    try:
        catalog = catalog or await location.run(location.catalog)
        ctx.check()
        identity = Identity.of(ctx.cluster)
        policy = notes.config.policies[name]
        left, more, outcomes = await location.run(prune, catalog, identity, policy, ctx.clock.now())
    except BackupError as error:
        remark = f"Expired backups could not be deleted: {error}"
        notes.prune_remark = remark
        metrics.prune_failures.add(ctx.cluster)
        await ctx.event("PruneFailed", remark, warning=True)
        return None
    notes.prune_due = notes.prune_due or more
    if outcomes:
        is_kept = "hidden" in outcomes and not await location.run(location.store.frees_hidden, location.root)
        notes.versioned[name] = (location.url if name else location.root) if is_kept else ""
    if "locked" in outcomes:
        notes.prune_remark += " Some expired objects are still locked, and will be deleted later."
    return left
