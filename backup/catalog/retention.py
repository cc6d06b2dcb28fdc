"""What may be deleted: never the newest good backup, what the change log's window needs, or a live writer's data."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from heapq import merge
from itertools import groupby, islice, takewhile
from typing import NamedTuple

from backup.catalog.kept import kept_names
from backup.catalog.location import Catalog
from backup.catalog.succession import Identity, last_written
from backup.catalog.tips import SILENCE, ends
from backup.format.layout import Manifest, Observation, Segment, microseconds, moment
from backup.format.timeline import HEADER
from backup.store.port import Deletion
from common.api.spec import Retention

ABANDONED_AFTER = timedelta(hours=2)  # longer than any snapshot may take
SAFETY_KEPT = timedelta(days=7)  # also for the last state of a timeline that has ended
MAX_DELETES = 2000  # of the log, and a quarter as many backups: a backlog must not hold up the next backup


@dataclass(frozen=True)
class Policy:
    keep: Retention
    window: timedelta | None = None
    """How far back the change log must reach, if there is one."""
    zone: tzinfo = UTC


def prunable(catalog: Catalog, identity: Identity, now: datetime) -> dict[str, datetime]:
    """The timelines that this cluster's retention applies to, and when each ended. Its present one ends now.

    Another writer's timeline joins them only long after it has ended, in case that was a mistake.
    """
    if not (own := last_written(catalog, identity)):
        return {}
    found = {}
    for id, end in ends(catalog).items():
        if identity.wrote(catalog.timelines[id]) or now > max(end, own.header.writer.since) + SILENCE:
            found[id] = end
    return found | {own.id: now}


@dataclass(frozen=True)
class Kept:
    """What retention keeps of the timelines that it applies to."""

    names: frozenset[str]
    """Of the backups, among those that the catalog has read."""
    floors: Mapping[str, Manifest]
    """By timeline, the backup from which its log is needed."""
    start: datetime | None
    """Of the change log's window."""

    def has_expired(self, timeline: str, item: Segment | Observation) -> bool:
        floor = self.floors.get(timeline)
        if isinstance(item, Segment):
            return (not floor or item.last <= floor.revision) and (not self.start or item.end <= self.start)
        return (not floor or item.time <= floor.time) and (not self.start or item.time <= self.start)


def retained(
    catalog: Catalog, timelines: Mapping[str, datetime], policy: Policy, now: datetime, exempt: Container[str]
) -> Kept:
    own = [b for b in catalog.backups if b.timeline in timelines]
    ordinary = [b for b in own if b.reason != "safety"]
    safety = [b for b in own if b.reason == "safety"]
    kept = safety[-1:] + [b for b in safety if now - b.time < SAFETY_KEPT] + _in_tiers(catalog, ordinary, policy)
    kept += [b for b in own if b.name in exempt or (b.locked_until and b.locked_until > now)]

    # A restore replays from the last backup before its point, so the window needs those in it and one more.
    sound = [b for b in ordinary if not b.lagging]
    start = now - policy.window if policy.window else None
    bases = [b for b in sound if b.time <= start][-1:] + [b for b in sound if b.time > start] if start else sound[-1:]
    undoable = {b.timeline for b in kept if b.reason == "safety" or b.name in exempt}
    for id, end in timelines.items():
        is_recent = now - end < SAFETY_KEPT
        if is_recent:
            backups = sorted(catalog.of(id), key=_progress)
            bases += [b for b in backups if b.reason != "safety"][-1:] or backups[-1:]
        if (seal := catalog.timelines[id].seal) and (is_recent or id in undoable):
            bases += [b for b in catalog.of(id) if b.name == seal.backup]
    floors = {b.timeline: b for b in sorted(bases, key=_progress, reverse=True)}
    return Kept(frozenset(b.name for b in kept + bases), floors, start)


def expired(
    catalog: Catalog, timelines: Mapping[str, datetime], policy: Policy, now: datetime, exempt: Container[str] = ()
) -> tuple[list[Manifest], list[Segment | Observation]]:
    """The expired backups among those that the catalog has read, and the expired start of the log."""
    own = [b for b in catalog.backups if b.timeline in timelines]
    kept = retained(catalog, timelines, policy, now, exempt)
    names = set(kept.names)
    log = list[Segment | Observation]()
    for id in timelines:
        if catalog.of(id) or timelines[id] < now:  # the present timeline's log may be ahead of its first backup
            log += islice(_expired_log(catalog, id, kept), MAX_DELETES - len(log))
        # Where only the manifests say whose a timeline is, its last backup is deleted with the last of its log.
        has_no_header = not catalog.timelines[id].stored and id not in kept.floors
        if has_no_header and (len(log) == MAX_DELETES or _keeps_log(catalog, id, log)):
            names.update([b.name for b in own if b.timeline == id][-1:])
    return [b for b in own if b.name not in names][: MAX_DELETES // 4], log


def _progress(backup: Manifest) -> tuple[int, datetime]:
    return backup.revision, backup.time


def _in_tiers(catalog: Catalog, ordinary: list[Manifest], policy: Policy) -> list[Manifest]:
    unread = [catalog.unread.get(timeline, ()) for timeline in {b.timeline for b in ordinary}]
    tiers: list[tuple[int, Callable[[datetime], object]]] = [
        (max(1, policy.keep.keep_last), lambda time: time.timestamp()),
        (policy.keep.keep_daily, lambda time: time.date()),
        (policy.keep.keep_weekly, lambda time: time.isocalendar()[:2]),
        (policy.keep.keep_monthly, lambda time: (time.year, time.month)),
    ]
    kept = set[int]()
    for count, period in tiers:
        times = merge((microseconds(b.time) for b in reversed(ordinary)), *map(reversed, unread), reverse=True)
        periods = groupby((moment(time).astimezone(policy.zone) for time in times), period)
        kept.update(microseconds(next(last)) for _, last in islice(periods, count))
    return [b for b in ordinary if microseconds(b.time) in kept]


def _expired_log(catalog: Catalog, timeline: str, kept: Kept) -> Iterator[Segment | Observation]:
    yield from takewhile(partial(kept.has_expired, timeline), catalog.log.segments(timeline))
    yield from takewhile(partial(kept.has_expired, timeline), catalog.log.observations(timeline))


def _keeps_log(catalog: Catalog, timeline: str, going: Iterable[Segment | Observation]) -> bool:
    gone = set(going)
    return any(item not in gone for log in (catalog.log.segments, catalog.log.observations) for item in log(timeline))


class Pruned(NamedTuple):
    left: Catalog
    more: bool
    """More has expired than one call deletes."""
    outcomes: frozenset[Deletion] = frozenset()


def prune(catalog: Catalog, identity: Identity, policy: Policy, now: datetime) -> Pruned:
    """What is still locked stays for a later call."""
    keep, exempt = policy.keep, kept_names(catalog.location)
    most = len(exempt) + keep.keep_last + keep.keep_daily + keep.keep_weekly + keep.keep_monthly + MAX_DELETES // 2
    timelines = prunable(catalog, identity, now)
    catalog = catalog.until(now - policy.window if policy.window else None, most, timelines)
    backups, log = expired(catalog, timelines, policy, now, exempt)
    location, store = catalog.location, catalog.location.store
    outcomes = store.each(store.delete, (item.key for item in log))
    # A log that stays needs a backup of its timeline, which says whose it is.
    held = {item.key.split("/")[-3] for item, outcome in zip(log, outcomes, strict=True) if outcome == "locked"}
    owners, gone = {b.timeline: b for b in catalog.backups if b.timeline in held}.values(), set[Manifest]()
    exempt = kept_names(location) if backups else exempt  # again, because deleting the log takes a while
    for backup in (b for b in backups if b not in owners and b.name not in exempt):
        # Delete the manifest first, so that every backup that is still listed can be restored.
        outcomes.append(store.delete(location.manifest_key(backup)))
        if outcomes[-1] != "locked":
            outcomes.append(store.delete(location.key(backup)))
            gone.add(backup)
    prefixes = tuple(f"{location.root}{id}/" for id in timelines)
    for stray in catalog.orphans:
        if stray.key.startswith(prefixes) and now - stray.modified > ABANDONED_AFTER:
            store.delete(stray.key)
    left = replace(catalog, backups=tuple(b for b in catalog.backups if b not in gone), orphans=())
    in_use = {backup.timeline for backup in left.backups} | left.unread.keys()
    for id, end in timelines.items():
        if end < now and id not in in_use:
            _drop_if_bare(left, id)
    more = (len(log) == MAX_DELETES and not held) or len(gone) == MAX_DELETES // 4
    return Pruned(left, more, frozenset(outcomes))


def _drop_if_bare(catalog: Catalog, id: str) -> None:
    """Deletes what a timeline says of itself, once nothing else is left of it. Without its header it counts no more."""
    store, folder = catalog.location.store, f"{catalog.location.root}{id}/"
    keys = [entry.key for entry in islice(store.scan(folder), MAX_DELETES)]
    if all(key.startswith(f"{folder}timeline.") for key in keys):
        for key in sorted(keys, key=lambda key: key != folder + HEADER):
            if store.delete(key) == "locked":
                return
