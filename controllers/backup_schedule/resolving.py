"""What a restore asks of the catalog: the state that its point means, and the backup that was taken for it."""

from datetime import datetime

from backup.catalog import Location
from backup.errors import BackupError, Missing
from backup.format import Manifest
from backup.points import Archived, Named, resolve
from backup.reach import Resolved, furthest
from common.record import Restore
from common.units import now
from controllers.backup_schedule import changelog
from controllers.backup_schedule.pacing import Backoff
from controllers.runtime.context import Context

_PATIENCE = 3  # tries before a restore goes on without the last changes or a safety backup, if the cluster is down
_BEHIND = "waiting for the change log to take in the last writes"


async def resolve_point(
    ctx: Context, point: Archived, location: Location, restore: Restore, backoff: Backoff
) -> Resolved:
    record, spec = ctx.cluster.status.record, ctx.cluster.spec.backup
    # The point may be a moment ago, with the last writes before it still on their way to S3.
    replays = spec and spec.continuous and not restore.bootstrap and not isinstance(point, Named)
    behind = replays and not await changelog.catch_up(ctx)
    if behind and backoff.failures < _PATIENCE:
        raise BackupError(_BEHIND)
    catalog, asker = await location.run(location.catalog), (record.lineage, record.parent, record.epoch)
    try:
        state = await location.run(resolve, point, catalog, location.changes, now(), *asker)
    except Missing:
        raise Missing(f"there is no backup under {location.store.url(location.root)}") from None
    ends = (furthest(catalog, backup).time for backup in catalog.backups if backup.epoch == record.epoch)
    beyond = point == "latest" or (isinstance(point, datetime) and all(point > end for end in ends))
    if not (behind and beyond and state.backup.epoch == record.epoch):
        return state
    if has_hope(ctx, backoff):
        raise BackupError(f"{_BEHIND}; to do without them, restore {state}")
    return state.warned(f"The change log was behind, so writes after revision {state.revision} may be left out.")


def has_hope(ctx: Context, backoff: Backoff) -> bool:
    """A cluster that serves has something to lose, so for that one doubt is never a reason to give up."""
    return may_serve(ctx) or backoff.failures < _PATIENCE


def may_serve(ctx: Context) -> bool:
    """Where only the operator is shut out, Ready is Unknown and clients may well be served."""
    ready = ctx.cluster.condition("Ready")
    return ctx.cluster.status.ready or (ready.status == "Unknown" and bool(ready.reason))


async def backup_for(location: Location, epoch: str, token: str) -> Manifest | None:
    backups = (await location.run(location.catalog)).backups
    return next((backup for backup in backups if token in backup.answers and backup.epoch == epoch), None)
