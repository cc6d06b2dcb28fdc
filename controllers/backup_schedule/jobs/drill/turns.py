"""Drills take turns among the stores, and each reads one store alone."""

from backup.catalog.location import Catalog
from backup.errors import BackupError
from controllers.backup_schedule.source import locator
from controllers.runtime.context import Context


async def next_in_turn(ctx: Context) -> tuple[str, Catalog]:
    """The store after the one that passed last, and what it holds. So a store that has failed keeps its turn.

    A store is passed over if it does not answer, or has no backup of the newest timeline yet.
    """
    location = await locator(ctx).own()
    whole = await location.run(location.catalog)
    if not location.apart:
        return "", whole
    stores = location.each_store()
    status = ctx.cluster.status.backup
    names = list(stores)
    has_passed = status.last_drill_time and status.last_drill_copy in names
    start = names.index(status.last_drill_copy) + 1 if has_passed else 0
    wanted = [backup.timeline for backup in whole.backups[-1:]]
    for name in names[start:] + names[:start]:
        if name not in whole.missed:
            catalog = await stores[name].run(stores[name].catalog)
            if catalog.unreadable or all(map(catalog.of, wanted)):
                return name, catalog
    raise BackupError("the newest backup has gone from every store that answers")
