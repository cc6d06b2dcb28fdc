"""The loop that answers record.seal: it stops the writes, archives the last one, and seals the timeline.

The members refuse writes only for the last few revisions. No snapshot is taken meanwhile: it would have the fence.
"""

from contextlib import suppress
from dataclasses import replace

from backup.capture.archiver import Archiver
from backup.capture.position import Position
from backup.capture.snapshot import DEADLINE
from backup.catalog.location import Location
from backup.catalog.restore_point import furthest_point
from backup.catalog.succession import Identity, current
from backup.errors import BackupError
from backup.format.layout import Manifest, auth_state
from backup.format.timeline import SEAL, Seal
from common.api.record import Record
from common.api.requests import TIMELINE_OPTION
from common.api.status import Sealed, Status
from common.backoff import Backoff
from common.errors import SpecError
from common.etcd.client import Client
from common.etcd.errors import EtcdError
from common.etcd.members import FENCE
from common.kube.errors import Conflict
from common.kube.lease import Priority
from common.kube.report import Owner
from controllers.backup_schedule import changelog
from controllers.backup_schedule.source import choose_member, locator
from controllers.backup_schedule.writer import Standing, backup_for, open_timeline, take_snapshot, written_key
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop

OWNER = Owner("seal", ("sealed",))
_ATTEMPTS = 3  # before status shows the error, on which a hibernation goes on
_CATCHING_UP, _FENCED = 20, 10  # seconds


class _NeedsSnapshot(BackupError):
    """The change log cannot lead from the timeline's newest backup to the present."""


async def reconcile(ctx: Context) -> float | None:
    asked, answer = ctx.cluster.status.record.seal, ctx.cluster.status.sealed
    if not asked or ctx.cluster.spec.paused or (answer and answer.id == asked.id and answer.point):
        return UNTIL_CHANGED
    backoff: Backoff = ctx.notes.setdefault("backoff", Backoff(0.5, 10))
    backoff.reset_on_change(asked.id)
    if backoff.remaining(ctx.clock):
        return backoff.remaining(ctx.clock)
    try:
        async with ctx.maintenance("archiving the last writes", Priority.URGENT):
            if ctx.cluster.status.record.seal != asked:
                raise Conflict("the members go on", 409)  # this ends the pass quietly
            seal = await _seal(ctx, await locator(ctx).own(), asked.id)
            await ctx.report(Status(sealed=Sealed(id=asked.id, point=seal.point)))
    except (BackupError, EtcdError, SpecError) as error:
        if backoff.failures + 1 >= _ATTEMPTS:
            await ctx.report(Status(sealed=Sealed(id=asked.id, error=f"{str(error)[:600].rstrip('.')}.")))
        return backoff.fail(ctx.clock)
    await ctx.event("Sealed", f"The members take no more writes. {seal.point} has them all, up to {seal.revision}.")
    return UNTIL_CHANGED


async def _seal(ctx: Context, location: Location, token: str) -> Seal:
    member = await choose_member(ctx)
    if not (member.probe.peers and member.probe.state):
        raise BackupError("there is no quorum")
    if member.probe.state.fenced:  # by an attempt that was cut short
        await member.client.disarm(FENCE)
    await changelog.stop(ctx)
    standing, record = await open_timeline(ctx, location), ctx.cluster.status.record
    # A restore has its safety backup. The hash in this one also proves later that the woken data is the same.
    if not record.swap and not await backup_for(location, record.epoch, token):
        await take_snapshot(ctx, location, "hibernation", (token,), standing)
    try:
        return await _archive_and_seal(ctx, location, standing)
    except _NeedsSnapshot:
        await take_snapshot(ctx, location, "safety" if record.swap else "hibernation", (), standing)
        return await _archive_and_seal(ctx, location, standing)


async def _archive_and_seal(ctx: Context, location: Location, standing: Standing) -> Seal:
    catalog, client = await location.run(location.catalog), standing.member.client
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
        record = ctx.cluster.status.record
        cause, time = "restore" if record.swap else "hibernation", max(ctx.clock.now(), base.time)
        seal = Seal(time=time, revision=revision, cause=cause, backup=base.name, target=_target(record))
        await location.run(location.put, timeline.id, SEAL, seal.dump())
    except (BackupError, EtcdError):
        with suppress(EtcdError):  # the cluster controller lifts it too, once it gives up
            await client.disarm(FENCE)
        raise
    ctx.shared[written_key(ctx)] = seal.point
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


LOOP = Loop(OWNER, reconcile, DEADLINE + 600)
