"""The state at a time. etcd records no times, so that is known only for as long as someone was watching."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import NamedTuple

from backup.catalog.history import Leg, legs
from backup.catalog.location import Catalog
from backup.catalog.observations import with_observations
from backup.catalog.restore_point import (
    RestorePoint,
    at_snapshot,
    format_time,
    furthest_point,
    refuse_unreadable,
    revision_after_gap,
    uncovered,
)
from backup.format.layout import Observation, Segment, is_known, microseconds

_PRECISION = timedelta(seconds=2)


class Sighting(NamedTuple):
    """At this time the cluster had got no further than this revision."""

    time: datetime
    revision: int


def at_time(time: datetime, start: Leg, now: datetime, present: int) -> RestorePoint:
    what, after = format_time(time), None
    for leg in legs(start.catalog, start.timeline):
        leg = replace(leg, catalog=leg.catalog.around(time))
        backups = leg.catalog.of(leg.timeline.id)
        after = next((at_snapshot(backup) for backup in backups if backup.time > time), after)
        if leg.timeline.header.began <= time:
            live = [Sighting(now, present)] if present and not leg.stretch else []
            return _on_timeline(time, leg, after, now, live)
    raise uncovered(what, None, after)


def _on_timeline(
    time: datetime, leg: Leg, after: RestorePoint | None, now: datetime, live: list[Sighting]
) -> RestorePoint:
    catalog, what = leg.catalog, format_time(time)
    base = next((backup for backup in reversed(catalog.of(leg.timeline.id)) if backup.time <= time), None)
    if not base:
        raise uncovered(f"{what}, which is before the oldest backup of its timeline", None, after)
    end = furthest_point(catalog, base, time)
    if time > now:
        raise uncovered(f"{what}, which is in the future", end, None)
    state = _seen_by(time, catalog, end)
    following = next((segment for segment in end.segments if segment.end > time), None)
    if not following:
        refuse_unreadable(catalog, base, time)
    if not leg.has(state.revision, time):
        raise uncovered(f"{what}, which is between the end of a timeline and the oldest backup after it", None, after)
    assumed = leg.timeline.assumed_watched
    # Without a change log, a time means the last backup before it.
    is_backlog = bool(state.segments) and state.segments[-1].late
    needs_evidence = (time > state.time or is_backlog) and (base.continuous or (assumed is not None and time > assumed))
    if needs_evidence and not (_was_watched(time, leg, state, following) or _was_idle(time, leg, state, live)):
        if following:
            next_write = f"rev:{state.revision + 1} (written before {format_time(following.end)})"
            raise uncovered(f"{what}, when the change log was not being kept", state, next_write)
        where = "is in a gap of the change log" if after else "the change log has not reached"
        raise uncovered(f"{what}, which {where}", state, after)
    return replace(with_observations(state, catalog, time), location=catalog.location)


def _seen_by(time: datetime, catalog: Catalog, end: RestorePoint) -> RestorePoint:
    """The last state on the way to `end` that the log had seen by this time."""
    base = end.backup
    chain = tuple(takewhile(lambda segment: (segment.end if segment.late else segment.start) <= time, end.segments))
    state = at_snapshot(base)
    for seen, event in takewhile(lambda change: change[0] <= time, catalog.location.changes(chain[-1:])):
        if event.kv.mod_revision > base.revision and event.kv.mod_revision >= base.revision_at_most:
            state = RestorePoint(base, event.kv.mod_revision, seen, chain)
    return state


def _was_watched(time: datetime, leg: Leg, state: RestorePoint, following: Segment | None) -> bool:
    """Whether the next change is known to have come after this time."""
    if not following:
        return False
    if following.late:
        return time <= following.start
    # In format 1, all that shows a backlog is the observation with which its writer returned.
    if leg.timeline.assumed_watched and following.start - state.time > _PRECISION:
        returns = (seen for seen in _observations(time, leg) if not microseconds(seen.unchanged_until))
        return not any(seen.time <= following.start and seen.revision > state.reached for seen in returns)
    return True


def _was_idle(time: datetime, leg: Leg, state: RestorePoint, live: list[Sighting]) -> bool:
    """Whether the cluster was still in this state at that time."""
    later = [seen.revision for seen in (*_sightings(time, leg), *live) if seen.time >= time]
    if later:
        return min(later) <= state.reached
    assumed = leg.timeline.assumed_watched
    return assumed is not None and time <= assumed and not revision_after_gap(leg.catalog, state)


def _sightings(time: datetime, leg: Leg) -> Iterator[Sighting]:
    yield from (Sighting(backup.time, backup.revision) for backup in leg.catalog.of(leg.timeline.id))
    yield from (Sighting(seen.time, seen.revision) for seen in _observations(time, leg))
    if seal := leg.timeline.seal:  # the members may have gone on after it, while the bucket was away
        yield Sighting(seal.time, seal.revision)
    if leg.stretch and leg.stretch.reached is not None:
        yield Sighting(leg.stretch.until, leg.stretch.reached)


def _observations(time: datetime, leg: Leg) -> Iterator[Observation]:
    """The next few, without those that only say that etcd did not answer."""
    found = leg.catalog.log.observations(leg.timeline.id, time)
    return (seen for seen in islice(found, 8) if is_known(seen.auth))
