"""What a restore asks of the catalog: the state that its point means once the bucket has caught up."""

from contextlib import suppress
from datetime import datetime

from backup.catalog.location import Location
from backup.catalog.points import BackupName, parse_point
from backup.catalog.resolution import resolve
from backup.catalog.restore_point import RestorePoint
from backup.catalog.succession import Identity
from backup.errors import BackupError, BackupRefused
from backup.format.layout import Reason
from common.api.requests import PointOptions
from common.backoff import Backoff
from common.etcd.errors import EtcdError
from common.kube.lease import Priority
from controllers.backup_schedule import changelog
from controllers.backup_schedule.jobs.restore.plan import MAX_ATTEMPTS, keeps_trying
from controllers.backup_schedule.source import NoLogin, NoSource
from controllers.backup_schedule.writer import Standing, examine, take_snapshot
from controllers.runtime.context import Context

_BEHIND = "waiting for the change log to archive the last writes"


async def resolve_point(ctx: Context, text: str, location: Location, backoff: Backoff) -> RestorePoint:
    point = parse_point(text)
    spec = ctx.cluster.spec.backup

    async def find(time: datetime | None = None, present: int = 0) -> RestorePoint:
        identity = Identity.of(ctx.cluster)
        return await location.run(lambda: resolve(text, location.catalog(), identity, time or ctx.clock.now(), present))

    is_fixed = isinstance(point, BackupName) and not point.with_log
    if is_fixed or not ctx.cluster.status.record.epoch:
        return await find()
    # After a fork that nobody has noticed yet, a revision would mean the wrong history.
    if isinstance(point, datetime) or (point != "latest" and _follows(ctx)) or PointOptions.parse(text).timeline:
        with suppress(BackupRefused):  # it may be a moment ago, with the last writes before it still on their way to S3
            state = await find()
            is_open_ended = point == "latest" and state.backup.timeline == ctx.cluster.status.backup.timeline
            if not (state.lacks_users or is_open_ended):
                return state

    asked = ctx.clock.now()
    standing = await _standing(ctx, location)
    proof = standing.proof if standing else None
    if standing and standing.timeline and proof and not (proof.continues or proof.lagging):
        await _back_up(ctx, location, "fork" if proof.contradiction else "timeline")
    elif spec and spec.continuous and not await _has_caught_up(ctx, standing):
        if point == "latest" or isinstance(point, BackupName):
            advice = f"; to do without them, restore {await find()}" if backoff.failures >= MAX_ATTEMPTS else ""
            raise BackupError(_BEHIND + advice)
        if backoff.failures < MAX_ATTEMPTS:
            raise BackupError(_BEHIND)
    present = proof.present if standing and proof and proof.continues and standing.member.probe.peers else 0
    state = await find(asked, present)
    # The users are still those of the point, so a snapshot can supply them.
    archiver = changelog.current(ctx)
    has_users = archiver and (archiver.timeline.id, archiver.observer.auth) == (state.backup.timeline, state.auth)
    if state.lacks_users and has_users:
        try:
            await _back_up(ctx, location, "auth")
        except BackupError as error:
            if not isinstance(error, BackupRefused) and keeps_trying(ctx.cluster, backoff.failures):
                raise
        state = await find(asked, present)
    return state


async def _standing(ctx: Context, location: Location) -> Standing | None:
    """None if no member can be asked, and the bucket is all that there is to go by."""
    with suppress(NoSource, NoLogin):
        return await examine(ctx, location)
    return None


async def _has_caught_up(ctx: Context, standing: Standing | None) -> bool:
    """Whether the bucket has all that the members which answer have."""
    if await changelog.catch_up(ctx):
        return True
    proof = standing.proof if standing else None
    return bool(proof and (proof.lagging or (proof.continues and proof.shared >= proof.present)))


def _follows(ctx: Context) -> bool:
    archiver = changelog.current(ctx)
    return archiver is not None and archiver.following


async def _back_up(ctx: Context, location: Location, reason: Reason) -> None:
    """Takes a backup that the point needs."""
    epoch = ctx.cluster.status.record.epoch
    try:
        async with ctx.maintenance("backup", Priority.URGENT):
            if ctx.cluster.status.record.epoch == epoch and ctx.cluster.status.record.has_data:
                await take_snapshot(ctx, location, reason, ())
    except (BackupError, EtcdError) as error:
        kind = BackupRefused if isinstance(error, BackupRefused) else BackupError
        raise kind(f"the point needs a new backup first, and that failed: {error}") from None
