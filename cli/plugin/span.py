"""A stretch of a cluster's history, as --since and --until choose it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from typer import BadParameter

from backup.catalog.history import Leg, legs, start_of
from backup.catalog.location import Catalog
from backup.catalog.points import parse_point
from backup.catalog.timelines import Timeline
from backup.errors import BackupError, BackupRefused, ChoiceNeeded, NoBackup
from backup.format.layout import Segment
from cli.plugin import history
from cli.plugin.history import Change
from cli.plugin.preview import identity_of
from cli.plugin.session import Failure, Session
from cli.plugin.terminal import progress_bar, tracked
from cli.plugin.text import say, when
from common.api.requests import PointOptions
from common.system import CLOCK
from common.units import exact, parse_duration

Bound = datetime | int
Log = list[tuple[Leg, list[Segment]]]


@dataclass(frozen=True)
class Span:
    """A range of times or revisions that includes both ends."""

    since: Bound
    until: Bound | None = None

    @classmethod
    def parse(cls, since: str, until: str) -> Self:
        start = parse_bound(since, "--since") if since else 0
        end = parse_bound(until, "--until") if until else None
        if type(start) is type(end) and end < start:  # type: ignore[operator]
            raise BadParameter(f"it is before --since, which is {since}", param_hint="--until")
        return cls(start, end)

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

    def log(self, history_legs: list[Leg], gaps: list[tuple[int, int]]) -> Log:
        with progress_bar("Listing the change log"):
            return [(leg, list(self._segments(leg, gaps))) for leg in history_legs]

    def changes(self, log: Log, needles: Sequence[bytes] = (b"",)) -> Iterator[Change]:
        """A change in which none of the `needles` occurs may be left out."""
        for leg, listed in log:
            with tracked(listed, "Reading the change log") as segments:
                for change in history.read(leg.catalog.location, segments, needles):
                    if self.holds(change.revision, change.time) and leg.has(change.revision, change.time):
                        yield change if leg.shares(change.revision) else change._replace(timeline=leg.timeline.id)

    def _segments(self, leg: Leg, gaps: list[tuple[int, int]]) -> Iterator[Segment]:
        """Only the span's stretch of the log is listed."""
        for segment in history.noting_gaps(leg.catalog.log.since(leg.timeline.id, self.since), gaps):
            if self.has_ended(segment.first, segment.start):
                break
            if self.has_begun(segment.last, segment.end):
                yield segment

    def touches(self, segment: Segment) -> bool:
        return self.has_begun(segment.last, segment.end) and not self.has_ended(segment.first, segment.start)

    def holds(self, revision: int, time: datetime) -> bool:
        return self.has_begun(revision, time) and not self.has_ended(revision, time)

    def has_begun(self, revision: int, time: datetime) -> bool:
        return revision >= self.since if isinstance(self.since, int) else time >= self.since

    def has_ended(self, revision: int, time: datetime) -> bool:
        return revision > self.until if isinstance(self.until, int) else self.until is not None and time > self.until


def _ago(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        return CLOCK.now() - parse_duration("".join(text.lower().removesuffix("ago").split()))
    return None


def point_or_age(text: str) -> str:
    """An age such as 2h becomes the point of that time."""
    point = PointOptions.parse(text).point
    time = _ago(point)
    return text.replace(point, exact(time), 1) if time else text


def parse_bound(text: str, option: str) -> Bound:
    if time := _ago(text):
        return time
    try:
        if isinstance(point := parse_point(text), datetime | int):
            return point
    except BackupRefused as error:
        if re.match(r"\s*[0-9]{4}-", text):  # meant as a time
            raise BadParameter(str(error), param_hint=option) from None
    raise BadParameter(f"{text!r} is not like 2h, 2026-01-31T02:40:00Z or rev:48211", param_hint=option)


async def searched(session: Session, span: Span, timeline: str) -> list[Leg]:
    """The timelines to search, oldest first. Without `timeline`, they lead up to the cluster's own."""
    catalog = (await session.location()).catalog()
    try:
        start = start_of(catalog, identity_of(session), timeline, "latest", CLOCK.now())
    except NoBackup:
        return []
    except ChoiceNeeded as choice:
        raise Failure(choice.explained(lambda point: f"add {point.split()[-1]}")) from None
    return span.legs(start.catalog, start.timeline)
