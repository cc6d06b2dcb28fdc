"""Drills take turns among the stores, and each reads one store alone."""

from backup.catalog.location import Catalog
from backup.errors import BackupError
from controllers.backup_schedule.source import locator
from controllers.runtime.context import Context


async def next_in_turn(ctx: Context) -> tuple[str, Catalog]:
    """The store after the one that passed last, and what it holds. So a store that has failed keeps its turn.

    A store that does not answer, or is yet to get its first backup, is passed over. CopiesReady tells of those.
    """
    location = await locator(ctx).own()
    whole = await location.run(location.catalog)
    if not location.apart:
        return "", whole
    stores = location.each_store()
    status = ctx.cluster.status.backup
    names = list(stores)
    start = names.index(status.last_drill_copy) + 1 if status.last_drill_copy in names else 0
    wanted = {backup.timeline for backup in whole.backups if backup.name == status.last_name}
    for name in names[start:] + names[:start]:
        if name not in whole.missed:
            catalog = await stores[name].run(stores[name].catalog)
            if catalog.unreadable or all(map(catalog.of, wanted)):
                return name, catalog
    raise BackupError("no store that answers has a backup of the present data")
