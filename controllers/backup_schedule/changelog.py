"""Keeps one Archiver running for each cluster that asks for it. It runs on between passes."""

from dataclasses import dataclass, field

from backup.capture.archiver import Archiver
from backup.capture.position import Position
from backup.capture.proof import Source
from backup.catalog.location import Location
from controllers.backup_schedule.members import Members, ranked
from controllers.runtime.context import Context

_TIMEOUT = 10


@dataclass
class Archivers:
    by_uid: dict[str, Archiver] = field(default_factory=dict)


def current(ctx: Context) -> Archiver | None:
    return ctx.shared_state(Archivers).by_uid.get(ctx.cluster.uid)


def new_archiver(ctx: Context, location: Location, position: Position, interval: float) -> Archiver:
    async def sources() -> list[Source]:
        members = await Members.ask(ctx)
        timeline = position.head.timeline
        usable = ranked(ctx.cluster, members.probes)
        return [Source(probe.client, members.is_witnessed(timeline, probe)) for probe in usable if probe.client]

    return Archiver(location, position, interval, sources)


def start(ctx: Context, location: Location, position: Position, interval: float) -> None:
    archiver = new_archiver(ctx, location, position, interval)
    archiver.announce_news(ctx.woken)
    ctx.shared_state(Archivers).by_uid[ctx.cluster.uid] = archiver


async def sync_archiver(ctx: Context, location: Location, interval: float | None) -> None:
    """Passes changes of the spec on to a running archiver, or stops one that has no more to do."""
    if not (archiver := current(ctx)):
        return
    record = ctx.cluster.status.record
    # Where no seal could be made, it goes on through a swap and into hibernation, for the very last writes.
    finished = archiver.timeline.header.writer.epoch != record.epoch or (
        record.asleep and not ctx.cluster.status.replicas
    )
    if _destination(archiver.location) != _destination(location) or finished or not interval or not archiver.running:
        await stop(ctx)
        return
    archiver.location = location
    archiver.interval = interval
    if gap := archiver.gap:
        archiver.gap = ""
        await ctx.event("ChangeLogGap", f"The change log has a gap, which a snapshot closes: {gap}.", warning=True)


async def stop(ctx: Context) -> None:
    if archiver := ctx.shared_state(Archivers).by_uid.pop(ctx.cluster.uid, None):
        await archiver.close()


async def flush(ctx: Context, revision: int, timeout: float = 5) -> None:
    if archiver := current(ctx):
        await archiver.flush(revision, timeout)


async def catch_up(ctx: Context) -> bool:
    """Get all that has been written so far into S3. False if a member or the archiver still has more."""
    states = [probe.state for probe in ranked(ctx.cluster, await ctx.probe()) if probe.state]
    archiver = current(ctx)
    if not states:
        return archiver is None or await archiver.flush(0, _TIMEOUT)
    revision = max(state.revision for state in states)
    if not archiver or archiver.unproven or not await archiver.flush(revision, _TIMEOUT):
        return False
    await archiver.observe()
    return not archiver.broken


def _destination(location: Location) -> tuple[str, str]:
    return location.store.settings.url, location.store.url(location.root)
