"""`kubectl etcd changes`: which keys were written when."""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from typer import BadParameter

from backup.catalog.history import Leg, legs, start_of
from backup.catalog.location import Catalog
from backup.catalog.points import parse_point
from backup.catalog.timelines import Timeline
from backup.errors import BackupError, BackupRefused, ChoiceNeeded, NoBackup
from backup.format.layout import Segment
from cli.plugin import history
from cli.plugin.activity import Activity, Burst
from cli.plugin.history import Change
from cli.plugin.preview import identity_of
from cli.plugin.session import Failure, Session
from cli.plugin.suggestion import requests_for
from cli.plugin.text import say, when
from common.api.key_request import KeyRequest
from common.api.model import Json
from common.keys import escape, unescape
from common.system import CLOCK
from common.units import exact, parse_duration

Bound = datetime | int
_BURSTS = 5
_COMMANDS = 10


@dataclass(frozen=True)
class Span:
    """A range of times or revisions that includes both ends."""

    since: Bound
    until: Bound | None = None

    def legs(self, catalog: Catalog, start: Timeline) -> list[Leg]:
        """The timelines that the span may reach into, oldest first."""
        found = list[Leg]()
        try:
            for leg in legs(catalog, start):
                found.append(leg)
                if isinstance(self.since, datetime) and leg.timeline.header.began <= self.since:
                    break
        except BackupError as error:
            say(f"Warning: the changes before {when(found[-1].timeline.header.began)} cannot be read: {error}")
        return found[::-1]

    def changes(self, history_legs: list[Leg], gaps: list[tuple[int, int]]) -> Iterator[Change]:
        for leg in history_legs:
            for change in history.read(leg.catalog.location, self._segments(leg, gaps)):
                if self.holds(change) and leg.has(change.revision, change.time):
                    yield change if leg.shares(change.revision) else replace(change, timeline=leg.timeline.id)

    def _segments(self, leg: Leg, gaps: list[tuple[int, int]]) -> Iterator[Segment]:
        """Only the span's stretch of the log is listed."""
        for segment in history.noting_gaps(leg.catalog.log.since(leg.timeline.id, self.since), gaps):
            if self._has_ended(segment.first, segment.start):
                break
            if self._has_begun(segment.last, segment.end):
                yield segment

    def holds(self, change: Change) -> bool:
        return self._has_begun(change.revision, change.time) and not self._has_ended(change.revision, change.time)

    def _has_begun(self, revision: int, time: datetime) -> bool:
        return revision >= self.since if isinstance(self.since, int) else time >= self.since

    def _has_ended(self, revision: int, time: datetime) -> bool:
        return revision > self.until if isinstance(self.until, int) else self.until is not None and time > self.until


def parse_bound(text: str, option: str) -> Bound:
    with suppress(ValueError, OverflowError):
        return CLOCK.now() - parse_duration("".join(text.lower().removesuffix("ago").split()))
    try:
        if isinstance(point := parse_point(text), datetime | int):
            return point
    except BackupRefused as error:
        if re.match(r"\s*[0-9]{4}-", text):  # meant as a time
            raise BadParameter(str(error), param_hint=option) from None
    raise BadParameter(f"{text!r} is not like 2h, 2026-01-31T02:40:00Z or rev:48211", param_hint=option)


async def show(session: Session, prefix: str, since: str, until: str, timeline: str = "") -> None:
    span = Span(parse_bound(since, "--since"), parse_bound(until, "--until") if until else None)
    cluster, location, wanted = session.cluster, await session.location(), unescape(prefix)
    catalog, gaps = location.catalog(), list[tuple[int, int]]()
    try:
        start = start_of(catalog, identity_of(session), timeline.strip().lower(), "latest", CLOCK.now())
        read = span.legs(start.catalog, start.timeline)
    except NoBackup:
        read = []
    except ChoiceNeeded as choice:
        raise Failure(choice.explained(lambda point: f"add {point.split()[-1]}")) from None
    logged = [(leg, oldest) for leg in read if (oldest := leg.catalog.log.oldest(leg.timeline.id))]
    if not logged and not (cluster.spec.backup and cluster.spec.backup.continuous):
        raise Failure("there is no change log, because spec.backup.continuous is not set")
    first, items, activity = None, [], Activity(wanted)
    unshared = dict[str, int]()
    for change in span.changes(read, gaps):
        if change.timeline:
            unshared.setdefault(change.timeline, change.revision)
        activity.add(replace(change, timeline=change.timeline or timeline))
        if not change.key.startswith(wanted):
            continue
        if session.target.output:
            items.append(change.dump())
        else:
            print(change if first else f"{history.HEADER}\n{change}")
        first = first or change
    bursts = activity.bursts()
    suggested = [(burst, [] if burst.obstacle else requests_for(burst, activity)) for burst in bursts[:_BURSTS]]
    session.print({"items": items, "bursts": [_dump(session, *pair) for pair in suggested]}, "")
    for line in activity.chart():
        say(line)

    # An empty result means little unless the user also learns what was searched.
    if not first:
        say(f"No changes found since {since}.")
    if logged:
        (_, oldest), (last, start_of_last) = logged[0], logged[-1]
        newest = last.catalog.log.newest(last.timeline.id, start_of_last.first)[-1]
        say(f"The log that was searched reaches from {when(oldest.start)} to {when(newest.end)}.")
    for gap in gaps:
        say(f"Warning: the log lacks revisions {gap[0]} to {gap[1]}.")
    for id, revision in unshared.items():
        doubt = (
            f"the present data is not known to descend from the changes of timeline {id} from revision {revision} on"
        )
        say(f"Warning: {doubt}. To restore one of those, add --timeline={id}")
    for burst, requests in suggested:
        _suggest(session, burst, requests)
    if len(bursts) > _BURSTS:
        say(f"There are {len(bursts) - _BURSTS} more bursts. To see them, narrow --prefix, --since or --until.")
    if first and not bursts:
        command = session.restore_command(KeyRequest(point="rev:N", prefixes=[prefix] if prefix else []))
        say(f"To undo a change and all later ones, run this with its revision minus 1 as N: {command}")


def _suggest(session: Session, burst: Burst, requests: list[KeyRequest]) -> None:
    say(str(burst))
    if burst.obstacle:
        say(f"  {burst.obstacle}")
    if len(requests) > _COMMANDS:
        say(f"  It takes {len(requests)} commands to bring them back, which -o json lists.")
    else:
        for index, request in enumerate(requests):
            lead = "And then" if index else "To bring them back while the cluster serves"
            say(f"  {lead}: {session.restore_command(request)}")
    if any(request.prefixes for request in requests):
        say("  They are too many to name. A prefix also brings back what is deleted under it after these changes.")
    if burst.leased:
        say(
            f"  {burst.leased} of them had a lease, and are left out. "
            "--leased brings such a key back, unless its lease has ended or was revoked."
        )


def _dump(session: Session, burst: Burst, requests: list[KeyRequest]) -> Json:
    exact_keys = [glob.escape(key) for request in requests for key in request.keys]
    prefixes = [glob.escape(prefix) + "*" for request in requests for prefix in request.prefixes]
    return {
        "time": exact(burst.first.time),
        "deletes": len(burst.deletions),
        "leased": burst.leased,
        "namespace": burst.namespace,
        "definition": burst.definition,
        "point": burst.point,
        "prefix": escape(burst.prefix),
        "match": exact_keys + prefixes,
        "commands": [session.restore_command(request) for request in requests],
        "obstacle": burst.obstacle,
    }
