"""What a restore asks of the catalog: the state that its point means once the bucket has caught up."""

from contextlib import suppress
from datetime import datetime

from backup.catalog.location import Location
from backup.catalog.resolution import resolve
from backup.catalog.restore_point import RestorePoint
from backup.catalog.succession import Identity
from backup.errors import BackupError, BackupRefused
from backup.format.layout import Reason
from common.backoff import Backoff
from common.etcd.errors import EtcdError
from common.kube.lease import Priority
from controllers.backup_schedule import changelog
from controllers.backup_schedule.jobs.restore import point_plan
from controllers.backup_schedule.jobs.restore.plan import keeps_trying
from controllers.backup_schedule.source import NoLogin, NoSource
from controllers.backup_schedule.writer import Standing, examine, take_snapshot
from controllers.runtime.context import Context

_BEHIND = "waiting for the change log to archive the last writes"


async def resolve_point(ctx: Context, text: str, location: Location, backoff: Backoff) -> RestorePoint:
    async def find(time: datetime | None = None, present: int = 0) -> RestorePoint:
        identity = Identity.of(ctx.cluster)
        return await location.run(lambda: resolve(text, location.catalog(), identity, time or ctx.clock.now(), present))

    if point_plan.is_fixed(ctx.cluster, text):
        return await find()
    archiver = changelog.current(ctx)
    if point_plan.may_be_archived(text, log_follows=archiver is not None and archiver.following):
        with suppress(BackupRefused):  # it may be a moment ago, with the last writes before it still on their way to S3
            state = await find()
            if point_plan.is_final(ctx.cluster, text, state):
                return state

    asked = ctx.clock.now()
    standing = await _standing(ctx, location)
    proof = standing.proof if standing else None
    match point_plan.for_the_keys(ctx.cluster, proof, has_timeline=bool(standing and standing.timeline)):
        case point_plan.TakeBackup(reason):
            await _back_up(ctx, location, reason)
        case point_plan.CatchUp():
            has_caught_up = await changelog.catch_up(ctx)
            wait = None if has_caught_up else point_plan.without_the_log(text, proof, backoff.failures)
            if wait:
                advice = f"; to do without them, restore {await find()}" if wait.names_alternative else ""
                raise BackupError(_BEHIND + advice)
    present = proof.present if standing and proof and proof.continues and standing.member.probe.peers else 0
    state = await find(asked, present)

    archiver = changelog.current(ctx)
    backup = archiver and point_plan.for_the_users(state, archiver.timeline.id, archiver.observer.auth)
    if not backup:
        return state
    try:
        await _back_up(ctx, location, backup.reason)
    except BackupError as error:
        if not isinstance(error, BackupRefused) and keeps_trying(ctx.cluster, backoff.failures):
            raise
    return await find(asked, present)


async def _standing(ctx: Context, location: Location) -> Standing | None:
    """None if no member can be asked."""
    with suppress(NoSource, NoLogin):
        return await examine(ctx, location)
    return None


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
