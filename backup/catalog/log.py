"""The change log as the bucket lists it. Keys sort by revision, so the listing is the index and is never read whole."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice, takewhile
from typing import TypeVar

from backup.errors import BackupRefused
from backup.format.layout import Observation, Segment, microseconds
from backup.store.port import Entry, Store

MAX_CHAIN = 20_000  # segments after one backup; a plan's Secret holds fewer
MAX_FOREIGN = 10_000  # objects in one listing that are not the log's
_PROBE, _PAGE = 100, 500
_END = 10**19
T = TypeVar("T")


class Log:
    """Lists the segments and observations under one root. Every call blocks."""

    def __init__(self, store: Store, root: str) -> None:
        self._store, self._root = store, root
        self._oldest: dict[str, Segment | None] = {}

    def oldest(self, timeline: str) -> Segment | None:
        if timeline not in self._oldest:
            self._oldest[timeline] = next(self.segments(timeline, page_size=10), None)
        return self._oldest[timeline]

    def newest(self, timeline: str, near: int = 0) -> list[Segment]:
        """The last few segments, sorted by their last revision. `near` is a guess at their revisions."""
        return sorted(self._seek(timeline, lambda _: True, near), key=lambda segment: segment.last)

    def segments(self, timeline: str, first: int = 0, page_size: int = _PAGE) -> Iterator[Segment]:
        """The segments that start at this revision or later."""
        folder = f"{timeline}/changes/"
        return self._scan(folder, f"{first:019}", page_size, lambda entry: Segment.from_key(entry.key, entry.size))

    def since(self, timeline: str, start: int | datetime) -> Iterator[Segment]:
        """The segments that may hold a change from `start` on, and a few before them."""
        if isinstance(start, int):
            before = self._seek(timeline, lambda segment: segment.first <= start, start - _PROBE // 2)
        else:
            before = self._seek(timeline, lambda segment: segment.start < start, 0)
        return self.segments(timeline, before[0].first if before else 0) if self.oldest(timeline) else iter(())

    def chain(self, timeline: str, reached: int) -> Iterator[Segment]:
        """The segments that follow a revision with none missing. They may overlap."""
        if not (oldest := self.oldest(timeline)) or oldest.first > reached + 1:
            return
        start = reached
        for count, segment in enumerate(self.since(timeline, start + 1)):
            if segment.first > reached + 1:
                return
            if count > MAX_CHAIN:
                raise BackupRefused(f"more than {MAX_CHAIN} segments follow revision {start}, too many for one restore")
            if segment.last > reached:
                yield segment
                reached = segment.last

    def observations(self, timeline: str, after: datetime | None = None) -> Iterator[Observation]:
        start = f"{microseconds(after):016}" if after else ""
        return self._scan(f"{timeline}/observations/", start, _PAGE, lambda entry: Observation.from_key(entry.key))

    def _seek(self, timeline: str, holds: Callable[[Segment], bool], near: int) -> list[Segment]:
        """The last few segments for which `holds` is true. It must be true up to some segment, and false after it.

        This is an exponential search: the steps grow until they pass that segment, and then halve the distance.
        """
        if not (oldest := self.oldest(timeline)) or not holds(oldest):
            return []
        low, high, step, best = oldest.first, _END, 8 * _PROBE, [oldest]
        probe = max(near, low)
        while low < high:
            found = list(takewhile(holds, islice(self.segments(timeline, probe, _PROBE), _PROBE)))
            if 0 < len(found) < _PROBE:
                return found
            if found:
                best, low = found, found[-1].first + 1
                probe = min(low + step, (low + high) // 2)
            else:
                high = probe
                probe = max(high - step, (low + high) // 2)
            step *= 8
        return best

    def _scan(self, folder: str, start: str, page_size: int, parse: Callable[[Entry], T | None]) -> Iterator[T]:
        prefix, foreign = self._root + folder, 0
        for entry in self._store.scan(prefix, prefix + start, page_size=page_size):
            # The depth matters: another cluster's prefix may lie inside this root.
            if "/" not in entry.key[len(prefix) :] and (item := parse(entry)):
                yield item
            elif (foreign := foreign + 1) > MAX_FOREIGN:
                url = self._store.url(prefix)
                raise BackupRefused(f"{url} holds more than {MAX_FOREIGN} objects that do not belong there")
