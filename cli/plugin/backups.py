"""`kubectl etcd backups`: the catalog, as the bucket has it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from backup.catalog.ancestry import Forks
from backup.catalog.location import Catalog
from backup.catalog.restore_point import RestorePoint, at_snapshot, furthest_point
from backup.catalog.window import CheckedRange, log_connects
from backup.errors import BackupRefused
from backup.format.layout import Manifest
from cli.plugin.session import Session
from cli.plugin.text import age, say, table
from common.units import exact, format_bytes, timestamp


async def show(session: Session) -> None:
    location, record = await session.location(), session.cluster.status.record
    catalog, family = location.catalog().until(None), {record.lineage: "own"}
    family = dict.fromkeys(catalog.family(record.lineage, record.parent), "ancestor") | family
    items, forks = [], Forks(catalog.backups)
    ends = dict(_ends(catalog, CheckedRange.of(session.cluster.status.backup, catalog)))
    rows: list[tuple[object, ...]] = [("NAME", "AGE", "REVISION", "SIZE", "REASON", "ETCD", "ORIGIN", "LOG UNTIL")]
    for backup in catalog.backups:
        end, origin = ends[backup], family.get(backup.lineage, "unrelated")
        tags = {"abandoned": bool(forks.abandoning(backup, backup.revision)), "locked": not location.opens(backup)}
        log = {"logUntilRevision": end.revision, "logUntilTime": exact(end.time)} if end.segments else {}
        more = {"url": location.store.url(location.key(backup)), "origin": origin, **tags, **log}
        items.append(backup.model_dump(mode="json", by_alias=True) | more)
        origin = ",".join([origin, *(tag for tag, holds in tags.items() if holds)])
        facts = (backup.revision, format_bytes(backup.stored_size), backup.reason, backup.etcd_version or "-", origin)
        rows.append((backup.name, age(backup.time), *facts, timestamp(end.time) if log else "-"))
    session.print({"items": items, "unreadable": catalog.unreadable}, table(rows) if items else "")
    for why in catalog.unreadable.values():
        say(f"Warning: {why}")
    if count := sum(not location.opens(backup) for backup in catalog.backups):
        say(f"Warning: no key in the encryptionSecret opens what is marked as locked ({count} of the backups).")
    if count := sum(map(len, catalog.unread.values())):
        say(f"Warning: {count} more backups are not shown, as there are too many to read.")
    if not items:
        say(f"No backups found under {location.store.url(location.root)}.")


def _ends(catalog: Catalog, checked: CheckedRange | None) -> Iterator[tuple[Manifest, RestorePoint]]:
    """Where the log after each backup ends. One that leads to the next backup ends where that one's does."""
    following: dict[str, tuple[Manifest, RestorePoint]] = {}
    for backup in reversed(catalog.backups):
        later, end = following.get(backup.branch, (None, at_snapshot(backup)))
        leads_on = later and end.segments and backup.revision <= later.revision and not backup.lagging
        if not (later and leads_on and log_connects(catalog, backup, later, checked)):
            end = at_snapshot(backup)
            with suppress(BackupRefused):  # too long to restore
                end = furthest_point(catalog, backup)
                end = replace(end, segments=end.segments[-1:])
        if not backup.lagging:
            following[backup.branch] = backup, end
        yield backup, end
