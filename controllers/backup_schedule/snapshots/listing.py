"""Lists the bucket, and has the change log go on from what is there."""

from dataclasses import replace

from backup.capture.archiver import Archiver
from backup.capture.position import Position
from backup.catalog.location import Catalog
from backup.catalog.succession import Identity, claim_time, current
from backup.catalog.timelines import Timeline
from backup.errors import BackupError
from backup.format.timeline import mark_name
from common.api.status import BackupStatus
from controllers.backup_schedule import changelog, metrics, writes
from controllers.backup_schedule.ledgers import ledger
from controllers.backup_schedule.snapshots import plan, status
from controllers.backup_schedule.snapshots.observe import Notes, observe
from controllers.backup_schedule.snapshots.pruning import prune_stores
from controllers.backup_schedule.snapshots.state import CatalogSummary
from controllers.runtime.context import Context


async def refresh_catalog(ctx: Context, notes: Notes) -> None:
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
            catalog = await prune_stores(ctx, notes, catalog)
        summary = await location.run(CatalogSummary.of, catalog, identity, ctx.cluster.status.backup)
        # Without a store, the log has to go on from where the others have it. Nothing is lost then.
        has_gap = (is_routine or catalog.missed) and archiver and await _lost_log(archiver, catalog, notes)
        finding = plan.judge_listing(ctx.cluster, summary, bool(catalog.missed), bool(has_gap))
        timeline = finding.timeline
        if archiver and finding.stops_log(archiver.timeline.id):
            await changelog.stop(ctx)
        if timeline:
            await keep_log(ctx, notes, catalog, timeline)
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
    await status.report(ctx, notes, patch | BackupStatus(lost_time=ctx.clock.now()) if finding.has_lost else patch)


async def _claim(ctx: Context, catalog: Catalog, identity: Identity) -> None:
    """Tells a rebuild, and whoever else writes here, that this cluster has not gone."""
    location = catalog.location
    if (own := current(catalog, identity)) and (time := await location.run(claim_time, catalog, own, ctx.clock.now())):
        await location.run(location.put, own.id, mark_name("claimed", time))
        writes.note(ctx)


async def _lost_log(archiver: Archiver, catalog: Catalog, notes: Notes) -> bool:
    timeline = catalog.timelines.get(archiver.timeline.id)
    if archiver.broken or not timeline:
        return False
    position = await catalog.location.run(Position.of, catalog, timeline)
    reached = position.stored if position.since <= position.base else position.base
    return max(reached, position.base) < notes.stored_at_listing and not archiver.broken


async def keep_log(ctx: Context, notes: Notes, catalog: Catalog, timeline: Timeline, present: int = 0) -> None:
    """Starts the archiver if there is none. With nothing to go on from, it starts after the `present` revision."""
    if notes.config.interval and ctx.cluster.status.record.has_data and not changelog.current(ctx):
        position = await notes.location.run(Position.of, catalog, timeline)
        if not position.stored:
            position = replace(position, stored=present, since=present)
        changelog.start(ctx, notes.location, position, notes.config.interval)
