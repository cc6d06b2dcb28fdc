"""From a point to one fixed state: a backup, and how far to replay the change log after it. It is exact or refused."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from backup.catalog.history import Leg, legs, option, own_timeline, start_of
from backup.catalog.location import Catalog
from backup.catalog.observations import with_observations
from backup.catalog.points import BackupName, CatalogPoint, parse_point
from backup.catalog.restore_point import (
    RestorePoint,
    at_snapshot,
    format_time,
    furthest_point,
    refuse_unreadable,
    revision_after_gap,
    uncovered,
)
from backup.catalog.succession import Identity
from backup.catalog.timelines import Timeline
from backup.catalog.times import at_time
from backup.errors import BackupRefused, ChoiceNeeded, NoBackup, Option
from backup.format.layout import Manifest, time_of
from common.api.requests import TIMELINE_OPTION, PointOptions


def resolve(text: str, catalog: Catalog, identity: Identity, now: datetime, present: int = 0) -> RestorePoint:
    """`present` is the revision that the cluster is known to have at the time `now`, if any."""
    point, id = parse_point(text), PointOptions.parse(text).timeline
    if not (isinstance(point, BackupName | datetime | int) or point == "latest"):
        raise BackupRefused(f"{text!r} is not a point in a folder of backups")
    if isinstance(point, BackupName):
        return _named(point, catalog, identity, id, now)
    start = start_of(catalog, identity, id, _spelling(point), now)
    if isinstance(point, int):
        return _at_revision(point, start)
    if isinstance(point, datetime):
        return at_time(point, start, now, present if identity.wrote(start.timeline) else 0)
    state, seal = _latest(start), start.timeline.seal
    if seal and seal.target and not (id or identity.wrote(start.timeline)):
        options = [Option(seal.target, "For what it was restored to"), Option(seal.point, "For the data before that")]
        raise ChoiceNeeded("the cluster was being restored, and nothing was archived after that", options)
    return state


def _spelling(point: CatalogPoint) -> str:
    return format_time(point) if isinstance(point, datetime) else f"rev:{point}" if isinstance(point, int) else "latest"


def _named(point: BackupName, catalog: Catalog, identity: Identity, id: str, now: datetime) -> RestorePoint:
    name, time = point.name, time_of(point.name.partition(".")[0])
    for folder in _folders(catalog, identity, now):
        folder = folder.around(time) if time else folder
        if name in folder.unreadable:
            raise BackupRefused(folder.unreadable[name])
        for backup in folder.backups:
            if name in (backup.name, backup.file) and id in ("", backup.timeline):
                state = _to_the_end(folder, backup) if point.with_log else at_snapshot(backup)
                return replace(state, location=folder.location)
    if catalog.is_empty:
        raise NoBackup(f"there is no backup under {catalog.location.url}")
    newest = ", ".join(backup.name for backup in reversed(catalog.backups[-3:]))
    hint = f"the newest are {newest or 'unreadable'}"
    if name.isdigit():
        hint = f"for a revision, give rev:{name}"
    elif name.lower() in catalog.timelines:
        hint = f"for that timeline, give latest {TIMELINE_OPTION}={name.lower()}"
    elif id:
        hint = f"a backup's name needs no {TIMELINE_OPTION}"
    raise BackupRefused(f"there is no backup named {name!r}{f' on timeline {id}' if id else ''}; {hint}")


def _folders(catalog: Catalog, identity: Identity, now: datetime) -> Iterator[Catalog]:
    """A name means one backup, so it is looked for in the whole of each folder."""
    yield catalog
    with suppress(BackupRefused):
        for leg in legs(catalog, own_timeline(catalog, identity, "latest", now)):
            if leg.stretch and leg.stretch.folder:
                yield leg.catalog


def _latest(leg: Leg) -> RestorePoint:
    catalog, timeline = leg.catalog, leg.timeline
    # Without a quorum a member that lags may have given the newest snapshot, so revisions decide and not the clock.
    backups = sorted(catalog.of(timeline.id), key=lambda backup: (backup.revision, backup.time))
    if not backups:
        raise _nothing_archived(leg)
    refuse_unreadable(catalog, catalog.of(timeline.id)[-1], None)
    # A safety backup holds what someone wanted to be rid of. It counts only if the timeline goes on from it.
    ordinary = [backup for backup in backups if backup.reason != "safety"]
    if ordinary and ordinary[-1] != backups[-1]:
        with suppress(BackupRefused):
            return _to_the_end(catalog, ordinary[-1])
    return _to_the_end(catalog, backups[-1])


def _to_the_end(catalog: Catalog, backup: Manifest) -> RestorePoint:
    end = furthest_point(catalog, backup)
    seal = timeline.seal if (timeline := catalog.timelines.get(backup.timeline)) else None
    last = max(revision_after_gap(catalog, end), seal.revision if seal else 0)
    if last > end.reached:
        why = f"the change log lacks revision {end.reached + 1}, and the timeline went on to {last}"
        point = f"{end.spelling} {TIMELINE_OPTION}={backup.timeline}"
        raise ChoiceNeeded(why, [Option(point, "For the last state before that gap")])
    return replace(with_observations(end, catalog, None), location=catalog.location)


def _nothing_archived(leg: Leg) -> BackupRefused:
    catalog, header = leg.catalog, leg.timeline.header
    options = []
    if (parent := header.parent) and parent.revision:
        options.append(Option(f"rev:{parent.revision} {TIMELINE_OPTION}={parent.timeline}", "For what it began with"))
    earlier = [timeline for timeline in catalog.timelines.values() if catalog.of(timeline.id)]
    options += [option(catalog, timeline, "latest") for timeline in reversed(earlier[-2:])]
    if options:
        return ChoiceNeeded(f"the cluster's data since {format_time(header.began)} has no backup", options)
    if catalog.is_empty:
        return NoBackup(f"there is no backup under {catalog.location.url}")
    lagging = ", ".join(backup.name for backup in catalog.backups[-3:])
    return BackupRefused(next(iter(catalog.unreadable.values()), f"name one of the backups: {lagging}"))


def _at_revision(revision: int, start: Leg) -> RestorePoint:
    what = f"revision {revision}"
    before, after, unshared = list[RestorePoint](), list[RestorePoint](), list[Option]()
    later = list[Leg]()
    for leg in legs(start.catalog, start.timeline, leaves_folder=lambda: not before):
        later.append(leg)
        catalog = leg.catalog.around(revision)
        backups = catalog.of(leg.timeline.id)
        after += [at_snapshot(b) for b in backups if b.revision_at_most > revision and leg.shares(b.revision)][:1]
        if not (state := _nearest(revision, catalog, backups[::-1])):
            continue
        is_exact = state.revision == revision and (state.segments or state.backup.revision_at_most == revision)
        # The source of a rebuild may have gone on beside it.
        written = state.segments[-1].start if state.segments else state.backup.time
        same_data = leg.timeline.header.writer.lineage == start.timeline.header.writer.lineage
        counts = leg.shares(state.revision) and (same_data or leg.has(state.revision, written))
        if is_exact and counts:
            _refuse_second_meaning(revision, later)
            return replace(state, location=catalog.location)
        if is_exact:
            unshared.append(option(catalog, leg.timeline, f"rev:{revision}"))
        elif counts:
            before.append(state)
    if unshared:
        raise ChoiceNeeded(f"the cluster's present data is not known to descend from the archived {what}", unshared)
    raise uncovered(what, max(before, key=_revision, default=None), min(after, key=_revision, default=None))


def _refuse_second_meaning(revision: int, history: list[Leg]) -> None:
    """Every empty start counts from 1. So data that was restored from a stranger may descend from this revision too."""
    *later, found = history
    own = {stretch.timeline for stretch in history[0].timeline.header.history}
    for leg in later:
        parent = leg.timeline.header.parent
        if not parent or parent.folder or parent.timeline in own or revision > parent.revision:
            continue
        stranger = leg.catalog.timelines.get(parent.timeline)
        other = stranger and _timeline_with(revision, Leg(leg.catalog, stranger))
        if other and other.header.writer.epoch != found.timeline.header.writer.epoch:
            options = [option(leg.catalog, timeline, f"rev:{revision}") for timeline in (other, found.timeline)]
            raise ChoiceNeeded(f"both the restored data and the data that it replaced had revision {revision}", options)


def _timeline_with(revision: int, start: Leg) -> Timeline | None:
    with suppress(BackupRefused):
        return start.catalog.timelines.get(_at_revision(revision, start).backup.timeline)
    return None


def _revision(state: RestorePoint) -> int:
    return state.revision


def _nearest(revision: int, catalog: Catalog, backups: list[Manifest]) -> RestorePoint | None:
    """The state of one timeline, given newest first, that is nearest to a revision. It has the users of that time."""
    exact = [b for b in backups if b.revision == revision == b.revision_at_most]
    first = next((at_snapshot(b) for b in exact if b.auth == exact[-1].auth), None)
    earlier = (b for b in backups if b.revision < revision and b.revision_at_most <= revision)
    base = max(earlier, key=lambda b: b.revision, default=None)
    state = None
    if base and not (first and first.backup.auth == base.auth):
        with suppress(*(BackupRefused,) if first else ()):
            state = furthest_point(catalog, base, revision)
            if state.revision >= revision:
                log = catalog.location.changes(state.segments[-1:])
                time = next(time for time, event in log if event.kv.mod_revision == revision)
                state = with_observations(RestorePoint(base, revision, time, state.segments), catalog, revision)
    if first and not (state and state.revision == revision and state.auth):
        return with_observations(first, catalog, revision)
    return state or next((at_snapshot(b) for b in backups if b.revision <= revision), None)
