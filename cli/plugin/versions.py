"""`kubectl etcd history`: every version of a key that a restore could bring back."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import zip_longest
from typing import Literal

from aetcd import rpc

from backup.catalog.history import Leg
from backup.catalog.restore_point import RestorePoint, at_snapshot, furthest_point
from backup.errors import BackupRefused
from backup.format.layout import Manifest
from cli.plugin.arguments import Style, point_text
from cli.plugin.comparison import Comparison, dump_version
from cli.plugin.listing import listing
from cli.plugin.past import Past, reading
from cli.plugin.preview import Stored, stored_point
from cli.plugin.session import Failure, Session
from cli.plugin.span import Span, searched
from cli.plugin.terminal import tracked
from cli.plugin.text import printable, say, when
from cli.plugin.values import shown
from common.api.key_request import KeyRequest
from common.api.model import Json
from common.api.requests import TIMELINE_OPTION
from common.keys import escape, unescape
from common.units import exact

_HEADING = f"{'POINT':<22}   {'TIME':<27}   {'TYPE':<6}   {'BYTES':>7}   WHAT"
_WIDTH = 60


@dataclass(frozen=True)
class Version:
    point: str
    """A restore point that has it."""
    time: datetime
    kv: rpc.KeyValue | None
    type: Literal["PUT", "DELETE", "BACKUP", "BEFORE"]
    revision: int = 0
    """At which the log saw it. One without was found at its point, and was written at some time before that."""

    @property
    def is_logged(self) -> bool:
        return bool(self.revision)


class Search:
    """The log has the versions that it saw written. Where it begins or has a gap, a backup has the one of that time."""

    def __init__(self, past: Past, key: bytes, span: Span, timeline: str) -> None:
        self._past = past
        self._key = key
        self._span = span
        self._timeline = timeline
        self._last: rpc.KeyValue | None = None
        self.times = list[datetime]()
        """The start and the end of each stretch that was searched."""

    def versions(self, legs: list[Leg], before: Stored | None) -> Iterator[Version]:
        """It opens with what the key was `before` the span, or the first change could not be shown or undone."""
        if before and isinstance(before.source, RestorePoint):
            self._last = self._past.value(before, self._key)
            if self._last:
                yield Version(before.pin, before.source.time, self._last, "BEFORE")
        for leg in legs:
            for version in self._on(leg):
                if version.is_logged or version.kv != self._last:
                    yield version
                self._last = version.kv

    def _on(self, leg: Leg) -> Iterator[Version]:
        catalog = leg.catalog.until(None, only={leg.timeline.id})
        backups = [backup for backup in catalog.of(leg.timeline.id) if leg.has(backup.revision, backup.time)]
        reached = -1
        for backup, following in zip_longest(backups, backups[1:]):
            if following and not self._span.has_begun(following.revision, following.time):
                continue
            if self._span.has_ended(backup.revision, backup.time):
                return
            end = furthest_point(catalog, backup, following.revision if following else None)
            is_needed = backup.revision > reached and self._span.holds(backup.revision, backup.time)
            if is_needed and (self._last or not self._is_created_on_the_way(leg, end)):
                yield self._in_backup(leg, backup)
            yield from self._logged(leg, end, max(reached, backup.revision))
            reached = max(reached, end.revision)
            self.times += backup.time, end.time

    def _is_created_on_the_way(self, leg: Leg, end: RestorePoint) -> bool:
        """Then the backup need not be downloaded to know that it lacks the key."""
        first = next(self._logged(leg, end, end.backup.revision), None)
        return bool(first and first.kv and first.kv.version == 1)

    def _in_backup(self, leg: Leg, backup: Manifest) -> Version:
        point = Stored(backup.name, leg.catalog.location, at_snapshot(backup))
        return Version(backup.name, backup.time, self._past.value(point, self._key), "BACKUP")

    def _logged(self, leg: Leg, end: RestorePoint, after: int) -> Iterator[Version]:
        in_span = list(filter(self._span.touches, end.segments))
        with tracked(in_span, f"Reading the change log after backup {end.backup.name}") as segments:
            for time, event in leg.catalog.location.changes(segments, [self._key]):
                revision = event.kv.mod_revision
                is_new = event.kv.key == self._key and revision > after
                if is_new and self._span.holds(revision, time) and leg.has(revision, time):
                    kv = None if event.type else event.kv
                    yield Version(self._point(leg, revision), time, kv, "PUT" if kv else "DELETE", revision)

    def _point(self, leg: Leg, revision: int) -> str:
        timeline = self._timeline if leg.shares(revision) else leg.timeline.id
        return f"rev:{revision} {TIMELINE_OPTION}={timeline}" if timeline else f"rev:{revision}"


async def show(session: Session, text: str, span: Span, timeline: str, with_diff: bool, style: Style) -> None:
    key = unescape(text)
    legs = await searched(session, span, timeline)
    if not legs:
        raise Failure("there is no backup yet, so there is no history")
    before = await _point_before(session, span, timeline)
    previous = None
    last_change = None
    with reading() as past, listing(session.target.output) as result:
        search = Search(past, key, span, timeline)
        for version in search.versions(legs, before):
            comparison = Comparison(key, previous.kv if previous else None, version.kv, style)
            if result.output:
                result.add(_dump(version, comparison, with_diff))
            else:
                result.add("\n".join([_row(version, comparison), *(comparison.painted() if with_diff else ())]))
            if previous and comparison.lines:
                last_change = (previous.point, version.point)
            previous = version
        result.print({"key": escape(key)}, _HEADING)
    if not previous:
        say(f"No version of {escape(key)} was found. Give the whole key; `changes --prefix` lists keys.")
    if search.times:
        say(f"What was searched reaches from {when(search.times[0])} to {when(search.times[-1])}.")
    if last_change:
        arguments = shlex.join([*last_change, f"--key={escape(key)}"])
        say(f"To see the last change: kubectl etcd diff {session.named_with_bucket} {arguments}")
    if last_change and not session.manifest:
        say(f"To undo it: {session.restore_command(KeyRequest(point=last_change[0], keys=[escape(key)]))}")


async def _point_before(session: Session, span: Span, timeline: str) -> Stored | None:
    """None if the backups do not cover it. The first one in the span then has the first version."""
    if isinstance(span.since, datetime):
        point = exact(span.since - timedelta.resolution)
    elif span.since > 1:
        point = f"rev:{span.since - 1}"
    else:
        return None
    try:
        return await stored_point(session, point_text([point], timeline, False), keys_only=True)
    except BackupRefused:
        return None


def _row(version: Version, comparison: Comparison) -> str:
    size = len(version.kv.value) if version.kv else "-"
    what = printable(_what(version, comparison)[: _WIDTH + 1])
    if len(what) > _WIDTH:
        what = what[: _WIDTH - 3] + "..."
    return f"{version.point:<22}   {exact(version.time)}   {version.type:<6}   {size:>7}   {what}".rstrip()


def _what(version: Version, comparison: Comparison) -> str:
    """Of an object, the fields that changed. Of anything else, how it begins."""
    if not comparison.new:
        return "" if version.is_logged else "(absent)"
    if comparison.new.format != "object":
        return comparison.new.text
    if comparison.old:
        return ", ".join(comparison.fields)
    return str(comparison.new.data["object"]["kind"])


def _dump(version: Version, comparison: Comparison, with_diff: bool) -> Json:
    item: Json = {"point": version.point, "time": exact(version.time), "type": version.type}
    if version.kv:
        item |= dump_version(version.kv, shown(comparison.key, version.kv.value, comparison.style))
        item["fields"] = comparison.fields
    elif version.is_logged:
        item["revision"] = version.revision
    return item | ({"diff": "\n".join(comparison.lines)} if with_diff else {})
