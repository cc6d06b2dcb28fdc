"""`kubectl etcd backups`: the catalog, as the bucket has it."""

from backup.reach import furthest
from cli.plugin.session import Session
from cli.plugin.text import age, say, table
from common.units import exact, format_bytes, timestamp


async def show(session: Session) -> None:
    location, record = await session.location(), session.cluster.status.record
    catalog, family = location.catalog(), {record.lineage: "own"}
    family = dict.fromkeys(catalog.family(record.lineage, record.parent), "ancestor") | family
    items = []
    rows: list[tuple[object, ...]] = [("NAME", "AGE", "REVISION", "SIZE", "REASON", "ETCD", "ORIGIN", "LOG UNTIL")]
    for backup in catalog.backups:
        end, origin = furthest(catalog, backup), family.get(backup.lineage, "unrelated")
        log = {"logUntilRevision": end.revision, "logUntilTime": exact(end.time)} if end.segments else {}
        more = {"url": location.store.url(location.key(backup)), "origin": origin, **log}
        items.append(backup.model_dump(mode="json", by_alias=True) | more)
        facts = (backup.revision, format_bytes(backup.stored_size), backup.reason, backup.etcd_version or "-", origin)
        rows.append((backup.name, age(backup.time), *facts, timestamp(end.time) if log else "-"))
    session.print({"items": items, "unreadable": catalog.unreadable}, table(rows) if items else "")
    for why in catalog.unreadable.values():
        say(f"Warning: {why}")
    if not items:
        say(f"No backups found under {location.store.url(location.root)}.")
