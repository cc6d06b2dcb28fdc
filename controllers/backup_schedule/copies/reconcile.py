"""One pass: passes the spec on to the copiers, which run on between passes, and reports."""

from dataclasses import dataclass, field, replace

from backup.capture.copier import Copier
from backup.catalog.location import Location
from backup.catalog.succession import Identity
from backup.errors import BackupError
from common.errors import SpecError
from controllers.backup_schedule import ledgers
from controllers.backup_schedule.copies import status
from controllers.backup_schedule.pacing import copy_slot
from controllers.backup_schedule.snapshots.state import BackupConfig
from controllers.backup_schedule.source import locator
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop

_POLL = 3


@dataclass
class _Copiers:
    subject: object = None
    """What they were started for."""
    by_store: dict[str, Copier] = field(default_factory=dict)


async def reconcile(ctx: Context) -> float:
    spec = ctx.cluster.spec.backup
    # A cluster without data has written nothing, and leaves the folder to whoever has.
    if not (spec and spec.copies and ctx.cluster.status.record.epoch):
        await _stop(ctx)
        await status.report_nothing(ctx)
        return UNTIL_CHANGED
    try:
        config = BackupConfig.of(spec)
        # With a share of their own, copiers that hang take no thread from the change logs.
        location = await ctx.read("location", replace(locator(ctx), tenant=f"{ctx.cluster.namespace} (copies)").own)
    except (SpecError, BackupError) as error:
        await status.report_invalid(ctx, str(error))
        return 5  # nothing watches the Secret that may be missing
    if location.unopened:
        ctx.forget("location")
    copiers = await _running(ctx, location, config)
    progress = {name: copier.progress for name, copier in copiers.items()}
    await status.report(ctx, progress, location.unopened, config.interval)
    return 5 if location.unopened else _POLL


async def _running(ctx: Context, location: Location, config: BackupConfig) -> dict[str, Copier]:
    copiers = ctx.state(_Copiers)
    identity = Identity.of_volumes(ctx.cluster)  # a site that has stopped still has its last writes to copy
    subject = (location, config.policies)
    if copiers.subject != subject or not all(copier.running for copier in copiers.by_store.values()):
        await _stop(ctx)
        copiers.subject = subject
        for position, name in enumerate(location.apart):
            slot = copy_slot(ctx, position).hold
            copiers.by_store[name] = Copier(location, name, identity, config.policies[name], slot)
    for copier in copiers.by_store.values():
        copier.work_for(identity)
    return copiers.by_store


async def _stop(ctx: Context) -> None:
    copiers = ctx.state(_Copiers)
    copiers.subject = None
    while copiers.by_store:
        await copiers.by_store.popitem()[1].close()


async def _cleanup(ctx: Context) -> None:
    await _stop(ctx)
    ledgers.forget(ctx)


LOOP = Loop(status.OWNER, reconcile, cleanup=_cleanup)
