"""From what a person typed to one fixed state: a backup, and how far to replay the change log after it."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from backup.ancestry import relatives
from backup.catalog import Catalog
from backup.errors import Missing, Refusal
from backup.format import Manifest, Segment, backup_name
from backup.reach import Resolved, furthest, has_gap, itself, spell, stranded
from common.gate import epoch_number

Changes = Callable[[Iterable[Segment]], Iterator[tuple[datetime, Any]]]
_FORMS = "latest, a backup's name, a time such as 2026-01-31T02:40:00Z, rev:N, s3://bucket/key or survivor"


class Object(NamedTuple):
    bucket: str
    key: str


class Named(NamedTuple):
    name: str


Archived = Literal["latest"] | Named | datetime | int
Point = Archived | Literal["survivor"] | Object


def parse_point(text: str) -> Point:
    text = text.partition("#")[0].strip()
    if (word := text.lower()) in ("latest", "survivor"):
        return "latest" if word == "latest" else "survivor"
    if found := re.fullmatch(r"rev:\s*([0-9]{1,18})", word):
        return int(found[1])
    if found := re.fullmatch(r"s3://([^/\s]+)/+(.*[^/])", text):
        return Object(found[1], found[2])
    if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
        try:
            time = datetime.fromisoformat(re.sub(r" +(?=Z$|[+-][0-9:]+$)", "", text.upper().replace("UTC", "Z")))
            if time.tzinfo:
                return time.astimezone(UTC)
        except (ValueError, OverflowError):
            raise Refusal(f"{text!r} is not a valid time; write it like 2026-01-31T02:40:00Z") from None
        raise Refusal(f"the time {text!r} has no zone; add Z or an offset such as +02:00")
    if re.fullmatch(r"[\w.-]+", text):
        return Named(text)
    raise Refusal(f"{text!r} is not a restore point; give {_FORMS}")


def resolve(
    point: Archived,
    catalog: Catalog,
    changes: Changes,
    now: datetime,
    lineage: str = "",
    parent: str = "",
    epoch: str = "",
) -> Resolved:
    """`changes` reads segments, at most one of them. The last three are those of the cluster that asks."""
    if not catalog.backups and not catalog.unreadable:
        raise Missing("there is no backup")
    if isinstance(point, Named):
        return _named(point.name, catalog)
    backups = relatives(catalog, lineage, parent)
    if isinstance(point, int):
        return _at_revision(point, catalog, backups, changes)
    state = _latest(catalog, backups) if point == "latest" else _at_time(point, catalog, backups, changes, now)
    replaced = epoch and state.backup.lineage == lineage and epoch_number(state.backup.epoch) < epoch_number(epoch)
    if replaced and (point == "latest" or point >= backups[-1].time):
        return state.warned("This is data from before the last restore: what came after it has no backup.")
    return state


def covered_since(catalog: Catalog, lineage: str) -> datetime | None:
    """From when on every second of this lineage can be restored, up to its newest backup."""
    later = None
    for backup in (b for b in reversed(catalog.backups) if b.lineage == lineage):
        if not backup.continuous or (later and has_gap(furthest(catalog, backup), later)):
            break
        later = backup
    return later.time if later else None


def _replaced_by(time: datetime, base: Manifest, later: Manifest) -> bool:
    """Whether a restore between two epochs' backups may have come before this time."""
    if later.lineage == base.lineage and epoch_number(later.epoch) > epoch_number(base.epoch) + 1:
        return True  # nothing is left of the epoch between them
    # An epoch's revisions start at its swap's clock in microseconds, and writes add little to that.
    return later.revision <= time.timestamp() * 1e6


def _named(name: str, catalog: Catalog) -> Resolved:
    if name in catalog.unreadable:
        raise Refusal(catalog.unreadable[name])
    for backup in catalog.backups:
        if name in (backup.name, backup.file):
            return itself(backup)
    newest = ", ".join(b.name for b in reversed(catalog.backups[-3:]))
    raise Refusal(f"there is no backup named {name!r}; the newest are {newest or 'unreadable'}")


def _latest(catalog: Catalog, backups: list[Manifest]) -> Resolved:
    ordinary = [b for b in backups if b.reason != "safety"]
    newest = ordinary[-1]
    _refuse_unreadable(catalog, newest, None)
    # Without a quorum a member that lags may have given the newest snapshot, so revisions decide and not the clock.
    base = max((b for b in ordinary if b.epoch == newest.epoch), key=lambda b: (b.revision, b.time))
    end = furthest(catalog, base)
    # In a disaster nothing better is to be had, so this is said and not refused.
    if last := stranded(catalog, end):
        return end.warned(f"Revisions {end.revision + 1} to {last} are left out: the change log has a gap.")
    return end


def _refuse_unreadable(catalog: Catalog, found: Manifest, until: datetime | None) -> None:
    """An older backup must not quietly stand in for the one that was meant."""
    for name, why in catalog.unreadable.items():
        if name > found.name and (until is None or name <= backup_name(until)):
            raise Refusal(f"{why}; the newest readable backup before it is {found.name}")


def _at_revision(revision: int, catalog: Catalog, backups: list[Manifest], changes: Changes) -> Resolved:
    for backup in reversed(backups):
        if backup.revision == revision == backup.revision_at_most:
            return itself(backup)
        if backup.revision_at_most <= revision <= (end := furthest(catalog, backup)).revision:
            chain = tuple(takewhile(lambda segment: segment.first <= revision, end.segments))
            time = next(time for time, event in changes(chain[-1:]) if event.kv.mod_revision == revision)
            return Resolved(backup, revision, time, chain)
    before = [furthest(catalog, b) for b in backups if b.revision_at_most <= revision]
    before += [itself(b) for b in backups if b.revision <= revision]
    after = next((itself(b) for b in backups if b.revision_at_most > revision), None)
    raise _uncovered(f"revision {revision}", max(before, key=lambda state: state.revision, default=None), after)


def _at_time(time: datetime, catalog: Catalog, backups: list[Manifest], changes: Changes, now: datetime) -> Resolved:
    base = next((b for b in reversed(backups) if b.time <= time), None)
    later = next((b for b in backups if b.time > time), None)
    after = itself(later) if later else None
    if not base:
        raise _uncovered(spell(time), None, after)
    end = furthest(catalog, base)
    if time > now:
        raise _uncovered(f"{spell(time)}, which is in the future", end, None)
    if end.time <= time:
        _refuse_unreadable(catalog, base, time)
    if end.time < time:
        if later and later.epoch == base.epoch:
            gap = base.continuous and has_gap(end, later)
        elif later and _replaced_by(time, base, later):
            raise _uncovered(f"{spell(time)}, which is between a restore and the oldest backup after it", end, after)
        elif later and base.continuous and base.reason != "safety" and not catalog.log(base.epoch):
            return end.warned("No change log follows this backup: nothing was written, or the log has been pruned.")
        else:
            gap = bool(stranded(catalog, end))
        if gap:
            raise _uncovered(f"{spell(time)}, which is in a gap of the change log", end, after)
    chain = tuple(takewhile(lambda segment: segment.start <= time, end.segments))
    state = itself(base)
    for seen, event in takewhile(lambda change: change[0] <= time, changes(chain[-1:])):
        if event.kv.mod_revision > base.revision and event.kv.mod_revision >= base.revision_at_most:
            state = Resolved(base, event.kv.mod_revision, seen, chain)
    return state


def _uncovered(what: str, before: Resolved | None, after: Resolved | None) -> Refusal:
    nearest = " and ".join(dict.fromkeys(str(state) for state in (before, after) if state))
    return Refusal(f"the backups do not cover {what}; nearest: {nearest}")
