"""`kubectl etcd backups` and `keep`: the catalog, as the bucket has it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from typer import BadParameter

from backup.catalog.history import Leg, legs, own_timeline
from backup.catalog.kept import kept_names, mark, release_mark
from backup.catalog.location import Catalog
from backup.catalog.neighbours import elsewhere
from backup.catalog.points import BackupName
from backup.catalog.resolution import resolve
from backup.catalog.restore_point import RestorePoint, at_snapshot, furthest_point
from backup.catalog.succession import Identity
from backup.catalog.window import CheckedRange, log_connects
from backup.errors import BackupRefused
from backup.format.layout import Manifest
from cli.plugin.preview import identity_of, point_of
from cli.plugin.session import Failure, Session
from cli.plugin.text import age, say, table
from common.system import CLOCK
from common.units import exact, format_bytes, timestamp

_HEADING = ("NAME", "AGE", "REVISION", "SIZE", "REASON", "ETCD", "ORIGIN", "LOG UNTIL", "KEY", "KEPT", "TIMELINE")


async def show(session: Session) -> None:
    location, identity = await session.location(), identity_of(session)
    catalog, kept, items = location.catalog().until(None), kept_names(location), []
    history = _history(catalog, identity)
    ends = dict(_ends(catalog, CheckedRange.of(session.cluster.status.backup, catalog)))
    rows: list[tuple[object, ...]] = [_HEADING]
    for backup in catalog.backups:
        end, timeline, leg = ends[backup], catalog.timelines[backup.timeline], history.get(backup.timeline)
        origin = "own" if identity.wrote(timeline) else "ancestor" if leg else "unrelated"
        tags = {"abandoned": bool(leg and not leg.shares(backup.revision)), "locked": not location.opens(backup)}
        log = {"logUntilRevision": end.revision, "logUntilTime": exact(end.time)} if end.segments else {}
        more = {"url": location.store.url(location.key(backup)), "origin": origin, **tags, **log}
        more |= {"kept": backup.name in kept, "timeline": timeline.id}
        more |= timeline.header.writer.model_dump(include={"epoch", "lineage"})
        items.append(backup.model_dump(mode="json", by_alias=True) | more)
        origin = ",".join([origin, *(tag for tag, holds in tags.items() if holds)])
        facts = (backup.revision, format_bytes(backup.stored_size), backup.reason, backup.etcd_version or "-", origin)
        guards = (backup.recipient[:12] or "-", "yes" if more["kept"] else "-")
        rows.append((backup.name, age(backup.time), *facts, timestamp(end.time) if log else "-", *guards, timeline.id))
    session.print({"items": items, "unreadable": catalog.unreadable}, table(rows) if items else "")
    for why in catalog.unreadable.values():
        say(f"Warning: {why}")
    for recipient, count in Counter(b.recipient for b in catalog.backups if not location.opens(b)).items():
        say(f"Warning: the encryptionSecret lacks the key {recipient}, which {count} of the locked backups need.")
    if count := sum(map(len, catalog.unread.values())):
        say(f"Warning: {count} more backups are not shown, as there are too many to read.")
    if not items:
        say(f"No backups found under {location.store.url(location.root)}.")
        say(elsewhere(location, session.cluster.folder))


async def keep(session: Session, text: str, release: bool) -> None:
    if not isinstance(point := point_of(text), BackupName):
        raise BadParameter("give a backup's name, as `kubectl etcd backups` lists it", param_hint="BACKUP")
    location = await session.location()

    def find() -> str:
        state = resolve(point.name, location.catalog(), Identity(), CLOCK.now())
        if state.location and state.location.folder:
            raise Failure(f"that backup is in {state.location.folder}, where this cluster prunes nothing")
        return state.backup.name

    if release:
        if (name := point.name.partition(".")[0]) not in kept_names(location):
            raise Failure(f"the backup {name} is not kept")
        release_mark(location, name)
    else:
        mark(location, name := find())
        find()  # it may have been pruned just then
    outcome = "Retention applies to it again." if release else "Retention leaves it alone until you release it."
    session.print({"name": name, "kept": not release}, f"{'Released' if release else 'Keeping'} {name}. {outcome}")


def _history(catalog: Catalog, identity: Identity) -> dict[str, Leg]:
    """This folder's share of the cluster's history. One that has no data yet would be rebuilt from it."""
    with suppress(BackupRefused):
        start = own_timeline(catalog, identity, "latest", CLOCK.now())
        return {leg.timeline.id: leg for leg in legs(catalog, start, leaves_folder=lambda: False)}
    return {}


def _ends(catalog: Catalog, checked: CheckedRange | None) -> Iterator[tuple[Manifest, RestorePoint]]:
    """Where the log after each backup ends. One that leads to the next backup ends where that one's does."""
    following: dict[str, tuple[Manifest, RestorePoint]] = {}
    for backup in reversed(catalog.backups):
        later, end = following.get(backup.timeline, (None, at_snapshot(backup)))
        leads_on = later and end.segments and backup.revision <= later.revision and not backup.lagging
        if not (later and leads_on and log_connects(catalog, backup, later, checked)):
            end = at_snapshot(backup)
            with suppress(BackupRefused):  # too long to restore
                end = furthest_point(catalog, backup)
                end = replace(end, segments=end.segments[-1:])
        if not backup.lagging:
            following[backup.timeline] = backup, end
        yield backup, end
