"""Carries out the actions of one attempt at a seal."""

from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import assert_never

from backup.capture.archiver import Archiver
from backup.capture.position import Position
from backup.catalog.location import Location
from backup.catalog.restore_point import furthest_point
from backup.catalog.seals import put_seal
from backup.catalog.succession import Identity, current
from backup.errors import BackupError
from backup.format.layout import Manifest, auth_state
from backup.format.timeline import Seal
from common.api.record import Record
from common.api.requests import TIMELINE_OPTION
from common.etcd.client import Client
from common.etcd.errors import EtcdError
from common.etcd.members import FENCE
from controllers.backup_schedule import changelog, writes
from controllers.backup_schedule.sealing import plan
from controllers.backup_schedule.source import choose_member
from controllers.backup_schedule.writer import Standing, backup_for, open_timeline, take_snapshot
from controllers.runtime.context import Context

_CATCHING_UP = 20  # seconds
_FENCED = 10


class _NeedsSnapshot(BackupError):
    """The change log cannot lead from the timeline's newest backup to the present."""


async def stop_writes(ctx: Context) -> None:
    """Another site serves already, so this waits for neither the Lease nor a store."""
    member = await choose_member(ctx)
    if member.probe.peers and not (member.probe.state and member.probe.state.fenced):
        await member.client.fence()


async def attempt(ctx: Context, location: Location, token: str) -> Seal:
    """Call it under the maintenance Lease."""
    member = await choose_member(ctx)
    state = member.probe.state
    observed = plan.ObservedState(
        token,
        cause=plan.cause_of(ctx.cluster.status.record),
        has_quorum=bool(member.probe.peers and state),
        fenced=bool(state and state.fenced),
    )
    standing = None
    while True:
        action = plan.next_action(observed)
        ctx.explain(action, partial(asdict, observed))
        match action:
            case plan.LiftFence():
                await member.client.disarm(FENCE)
                observed = replace(observed, fenced=False)
            case plan.OpenTimeline():
                await changelog.stop(ctx)
                standing = await open_timeline(ctx, location)
                epoch = ctx.cluster.status.record.epoch
                backup = None if observed.cause == "restore" else await backup_for(location, epoch, token)
                observed = replace(observed, has_timeline=True, has_backup=bool(backup))
            case plan.TakeBackup():
                await take_snapshot(ctx, location, action.reason, action.answers, standing)
                observed = replace(observed, has_backup=True, has_made_up=bool(observed.shortfall), shortfall="")
            case plan.ArchiveAndSeal():
                assert standing
                try:
                    return await _archive_and_seal(ctx, location, standing)
                except _NeedsSnapshot as shortfall:
                    observed = replace(observed, shortfall=str(shortfall))
            case plan.Fail():
                raise BackupError(action.why)
            case _:
                assert_never(action)


async def _archive_and_seal(ctx: Context, location: Location, standing: Standing) -> Seal:
    record = ctx.cluster.status.record
    cause = plan.cause_of(record)
    catalog = await location.run(location.catalog)
    client = standing.member.client
    timeline = current(catalog, Identity.of(ctx.cluster))
    if not (timeline and catalog.of(timeline.id)):
        raise _NeedsSnapshot("the timeline has no backup")
    position = await location.run(Position.of, catalog, timeline, any_base=True)
    base = position.head.backups[-1]
    archiver = changelog.new_archiver(ctx, location, position, interval=10)
    try:
        try:
            await _catch_up(archiver, client, base, _CATCHING_UP)
            ctx.check()
            await client.fence()
            revision = await _catch_up(archiver, client, base, _FENCED)
        finally:
            await archiver.close()
        relisted = replace(catalog)  # a copy has a log of its own, which remembers no earlier listing
        if (await location.run(furthest_point, relisted, base)).reached < revision:
            raise _NeedsSnapshot(f"the bucket does not list the change log up to revision {revision}")
        time = max(ctx.clock.now(), base.time)
        seal = Seal(time=time, revision=revision, cause=cause, backup=base.name, target=_target(record))
        await location.run(put_seal, location, timeline.id, seal)
    except (BackupError, EtcdError):
        if cause != "takeover":
            with suppress(EtcdError):  # the cluster controller lifts it too, once it gives up
                await client.disarm(FENCE)
        raise
    writes.note(ctx)
    return seal


async def _catch_up(archiver: Archiver, client: Client, base: Manifest, timeout: float) -> int:
    """Returns the revision that the members have, and now the bucket too."""
    status = await client.auth_status()  # it goes through the Raft log, so it sees every acknowledged write
    if auth_state(status) != base.auth:
        raise _NeedsSnapshot(f"users or roles have changed since backup {base.name}")
    if not await archiver.flush(status.header.revision, timeout) or archiver.broken:
        raise _NeedsSnapshot(f"the change log does not catch up: {archiver.error or archiver.gap or 'it is too slow'}")
    return status.header.revision


def _target(record: Record) -> str:
    restore = record.restore
    if not (record.swap and restore):
        return ""
    return f"rev:{restore.revision} {TIMELINE_OPTION}={restore.timeline}" if restore.timeline else restore.backup
