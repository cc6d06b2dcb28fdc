"""The content of a change-log segment: whole revisions with the time they were seen, and their leases."""

import io
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from aetcd import rpc
from google.protobuf.message import DecodeError

from backup.envelope import AGE_MAGIC, Keys, decompress
from backup.errors import Refusal
from backup.format import FORMAT, Segment, check_format

TARGET_SIZE = 4 * 2**20
MAX_BATCH = 32 * 2**20  # a revision that is larger is covered by a snapshot instead
MAX_SIZE = 64 * 2**20
UNANSWERED = -1  # in place of the TTL of a lease that no member could be asked about

_MAGIC = b"etcd-changes"
_HEAD = struct.Struct(">12sII")  # magic, format, number of leases
_LEASE = struct.Struct(">qq")  # ID, TTL in seconds (0: it was gone before it could be asked)
_BATCH = struct.Struct(">QI")  # microseconds since 1970, size
_MAX_TIME = 10**16


@dataclass(frozen=True, slots=True)
class Batch:
    """One or more whole revisions that arrived together."""

    time: int
    first: int
    last: int
    data: bytes
    """etcd's own WatchResponse."""
    leases: frozenset[int] = frozenset()


def pack(batches: list[Batch], leases: Mapping[int, int], keys: Keys) -> bytes:
    parts = [_HEAD.pack(_MAGIC, FORMAT, len(leases)), *(_LEASE.pack(*lease) for lease in leases.items())]
    for batch in batches:
        parts += _BATCH.pack(batch.time, len(batch.data)), batch.data
    sealed = io.BytesIO()
    keys.seal(iter([b"".join(parts)]), sealed.write)
    return sealed.getvalue()


class Content:
    def __init__(self, segment: Segment, stored: bytes, keys: Keys) -> None:
        self._segment = segment
        source = io.BytesIO(stored)
        try:
            if stored.startswith(AGE_MAGIC):
                source = io.BytesIO()
                keys.decrypt(io.BytesIO(stored), source.write)
                source.seek(0)
            self._data = b"".join(decompress(source, MAX_SIZE))
        except Refusal as error:
            raise Refusal(f"cannot read {segment.key}: {error}") from None
        if len(self._data) < _HEAD.size or not self._data.startswith(_MAGIC):
            raise self._damaged("it is no change-log segment")
        _, number, count = _HEAD.unpack_from(self._data)
        check_format(number, segment.key)
        self._start = _HEAD.size + count * _LEASE.size
        if self._start > len(self._data):
            raise self._damaged("it is cut short")
        self.leases: dict[int, int] = dict(_LEASE.iter_unpack(self._data[_HEAD.size : self._start]))

    def events(self) -> Iterator[tuple[int, Any]]:
        """Each event with its time, checked to be exactly the revisions that the segment's name promises."""
        place, revision = self._start, self._segment.first - 1
        while place < len(self._data):
            try:
                time, size = _BATCH.unpack_from(self._data, place)
                place += _BATCH.size + size
                if place > len(self._data) or time >= _MAX_TIME:
                    raise DecodeError
                events = rpc.WatchResponse.FromString(self._data[place - size : place]).events
            except (struct.error, DecodeError):
                raise self._damaged(f"it cannot be read after revision {revision}") from None
            for event in events:
                previous, revision = revision, event.kv.mod_revision
                if not (max(previous, self._segment.first) <= revision <= min(previous + 1, self._segment.last)):
                    raise self._damaged(f"revision {revision} follows {previous}")
                yield time, event
        if revision != self._segment.last:
            raise self._damaged(f"it ends at revision {revision}")

    def _damaged(self, why: str) -> Refusal:
        return Refusal(f"{self._segment.key} is damaged: {why}")
