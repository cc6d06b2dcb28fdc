"""Reads chosen keys as they were at a point, from the bucket alone. Nothing of them is held in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, takewhile
from pathlib import Path

from aetcd import rpc

from backup.catalog.location import Location
from backup.catalog.log import Log
from backup.catalog.restore_point import RestorePoint, at_snapshot
from backup.format.bolt import Database
from backup.format.layout import Manifest, Segment
from backup.restore.download import fetch_snapshot
from backup.restore.planning import plan_for
from backup.restore.replay import revision_of
from backup.store.s3.downloads import DOWNLOADS
from cli.plugin.preview import Stored
from cli.plugin.private import private_directory
from cli.plugin.session import Failure
from cli.plugin.terminal import filling, progress_bar, tracked
from common.api.key_request import KeyRequest
from common.etcd.versions import SERIES
from common.keys import unescape

_AT_ONCE = 8
_REQUEST_COST = 64 * 2**10  # the bytes that could be downloaded in the time of one more request


class Past:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._snapshot = directory / "snapshot"
        self._downloaded = ""

    def value(self, point: Stored, key: bytes) -> rpc.KeyValue | None:
        last = None
        for kv in self._exactly(point, {key}):
            last = kv
        return last if last and last.version else None

    def records(self, point: Stored, choice: KeyRequest) -> Iterator[rpc.KeyValue]:
        """The last record of each chosen key is its state. One without a version is a deletion."""
        keys = set(map(unescape, choice.keys))
        if not choice.prefixes:
            yield from self._exactly(point, keys)
            return
        needles = choice.needles
        yield from self._in_snapshot(point, needles)
        state = point.source
        if isinstance(state, RestorePoint):
            with tracked(state.segments, "Reading the change log") as segments:
                events = point.location.changes(segments, needles)
                yield from (event.kv for _, event in events if event.kv.mod_revision <= state.revision)

    def revision(self, point: Stored) -> int:
        if isinstance(point.source, RestorePoint):
            return point.source.revision
        with self._download(point).open("rb") as file:
            return revision_of(Database(file))

    def _exactly(self, point: Stored, keys: set[bytes]) -> Iterator[rpc.KeyValue]:
        """The snapshot is downloaded only for the keys that the log does not have."""
        logged = _last_in_log(point.location, point.source, keys) if isinstance(point.source, RestorePoint) else {}
        yield from logged.values()
        missing = keys - logged.keys()
        if missing:
            yield from (kv for kv in self._in_snapshot(point, list(missing)) if kv.key in missing)

    def _in_snapshot(self, point: Stored, needles: list[bytes]) -> Iterator[rpc.KeyValue]:
        path = self._download(point)
        with path.open("rb") as file, progress_bar("Searching the backup"):
            for _, record in Database(file).records(b"key", needles):
                if any(map(record.__contains__, needles)):
                    yield rpc.KeyValue.FromString(record)

    def _download(self, point: Stored) -> Path:
        """Keeps the last one, since two points often start from the same backup."""
        source = point.source if isinstance(point.source, str) else at_snapshot(point.source.backup)
        plan = plan_for(source, point.location, "", SERIES[-1])
        if plan.snapshot.key != self._downloaded:
            self._snapshot.unlink(missing_ok=True)
            expected = 0 if isinstance(source, str) else source.backup.stored_size + source.backup.size
            with filling(self.directory, "snapshot*", expected, "Downloading the backup"):
                fetch_snapshot(plan, self._snapshot, DOWNLOADS)
            self._downloaded = plan.snapshot.key
        return self._snapshot


@contextmanager
def reading() -> Iterator[Past]:
    with private_directory() as directory:
        try:
            yield Past(directory)
        except OSError as error:
            if isinstance(error, BrokenPipeError):
                raise
            raise Failure(f"cannot use {directory}: {error.strerror}; TMPDIR chooses another place") from None


def rewritten(before: Stored, after: Stored, choice: KeyRequest) -> Iterator[rpc.KeyValue] | None:
    """The changes of the chosen keys from one point to the other. None unless the log has them all."""
    start = before.source
    end = after.source
    if isinstance(start, str) or isinstance(end, str) or start.backup.timeline != end.backup.timeline:
        return None
    is_exact = all(state.revision == state.reached and not state.backup.lagging for state in (start, end))
    chain = Log(after.location.store, after.location.root).chain(end.backup.timeline, start.revision)
    stretch = list(_up_to(end.revision, chain)) if is_exact and start.revision < end.revision else []
    if not stretch or stretch[-1].last < end.revision:
        return None
    chosen = choice.chooser()

    def records() -> Iterator[rpc.KeyValue]:
        with tracked(stretch, "Reading the change log") as segments:
            for _, event in after.location.changes(segments, choice.needles):
                if start.revision < event.kv.mod_revision <= end.revision and chosen(event.kv.key):
                    yield event.kv

    return records()


def _last_in_log(location: Location, state: RestorePoint, keys: set[bytes]) -> dict[bytes, rpc.KeyValue]:
    found = dict[bytes, rpc.KeyValue]()
    with tracked(_backwards(location, state), "Searching the change log", len(state.segments)) as waiting:
        while len(found) < len(keys) and (batch := list(islice(waiting, _AT_ONCE))):
            records = (event.kv for _, event in location.changes(reversed(batch), list(keys - found.keys())))
            found = {kv.key: kv for kv in records if kv.key in keys and kv.mod_revision <= state.reached} | found
    # A snapshot's own revision is known only roughly, so only the snapshot knows whether it has a write of that moment.
    return {key: kv for key, kv in found.items() if kv.mod_revision <= state.revision}


def _backwards(location: Location, state: RestorePoint) -> Iterator[Segment]:
    """The log up to the point, with no revision missing. It ends where the snapshot would have been less to read."""
    yield from reversed(state.segments)
    if state.backup.lagging:
        return
    budget = state.backup.stored_size
    for segment in _before(location, state.backup, state.segments[0].first - 1 if state.segments else state.reached):
        budget -= segment.size + _REQUEST_COST
        if budget < 0:
            return
        yield segment


def _before(location: Location, backup: Manifest, revision: int) -> Iterator[Segment]:
    """A store lists only forwards, so this goes back by one backup at a time."""
    catalog = location.catalog().around(revision)
    for earlier in reversed(catalog.of(backup.timeline)):
        if earlier.revision < revision:
            chain = catalog.log.chain(backup.timeline, earlier.revision)
            stretch = list(_up_to(revision, chain))
            if not stretch or stretch[-1].last < revision:
                return
            yield from reversed(stretch)
            revision = stretch[0].first - 1


def _up_to(revision: int, chain: Iterator[Segment]) -> Iterator[Segment]:
    return takewhile(lambda segment: segment.first <= revision, chain)
