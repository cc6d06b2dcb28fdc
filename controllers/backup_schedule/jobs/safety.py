"""The backup that is taken before a restore changes anything."""

from collections.abc import Callable

from backup.catalog.location import Location
from backup.format.layout import Manifest
from common.api.cluster import Cluster
from common.kube.errors import Conflict
from common.kube.lease import Priority
from controllers.backup_schedule.writer import backup_for, take_snapshot
from controllers.runtime.context import Context


async def safety_backup(
    ctx: Context, location: Location, epoch: str, token: str, is_wanted: Callable[[Cluster], bool]
) -> Manifest:
    """Takes one snapshot of that epoch's data for each token, even if the controller dies right after taking it."""
    if backup := await backup_for(location, epoch, token):
        return backup
    async with ctx.maintenance("safety backup", Priority.URGENT):
        record = ctx.cluster.status.record
        if record.swap or record.epoch != epoch or not is_wanted(ctx.cluster):
            raise Conflict("the restore has moved on", 409)  # this ends the pass quietly
        return await take_snapshot(ctx, location, "safety", (token,))
