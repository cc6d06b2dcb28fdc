"""The content of a change-log segment: whole revisions with the time they were seen, and their leases."""

import heapq
import io
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aetcd import rpc
from google.protobuf.message import DecodeError

from backup.errors import BackupRefused
from backup.format.envelope import AGE_MAGIC, Keys, decompress
from backup.format.layout import FIRST_FORMAT, Segment, check_format

TARGET_SIZE = 4 * 2**20
PIECE_SIZE = 2**20  # parsed at a time
MAX_STORED, MAX_SIZE = 64 * 2**20, 192 * 2**20
MAX_LEASES = 2**20
UNANSWERED = -1  # in place of the TTL of a lease that no member could be asked about

_MAGIC = b"etcd-changes"
_HEAD = struct.Struct(">12sII")  # magic, format, number of leases
_LEASE = struct.Struct(">qq")  # ID, TTL in seconds (0: it was gone before it could be asked)
_BATCH = struct.Struct(">QI")  # microseconds since 1970, size
_MAX_TIME, _MAX_BATCH = 10**16, 64 * 2**20


@dataclass(frozen=True, slots=True)
class Batch:
    """One or more whole revisions that arrived together."""

    time: int
    first: int
    last: int
    data: bytes
    """etcd's own WatchResponse."""
    leases: frozenset[int] = frozenset()
    rest: tuple[bytes, ...] = ()
    """Further WatchResponses, for a revision that is too large to parse at once."""
    written_after: int = 0
    """Set if it came from a backlog, so that `time` says little: when it is known not to have been written yet."""

    @property
    def parts(self) -> tuple[bytes, ...]:
        return self.data, *self.rest


def pack(batches: list[Batch], leases: Mapping[int, int], keys: Keys) -> bytes:
    parts = [_HEAD.pack(_MAGIC, FIRST_FORMAT, len(leases)), *(_LEASE.pack(*lease) for lease in leases.items())]
    for batch in batches:
        for data in batch.parts:
            parts += _BATCH.pack(batch.time, len(data)), data
    return seal(parts, keys)


def seal(parts: Iterable[bytes], keys: Keys) -> bytes:
    sealed = io.BytesIO()
    keys.seal(iter(parts), sealed.write)
    return sealed.getvalue()


def responses(message: bytes) -> Iterator[tuple[Any, bytes, bool]]:
    """A WatchResponse as several small ones, since parsing takes many times its size and cannot be interrupted.

    Yields each with its bytes, and whether more follow. The first has the header. Raises DecodeError.
    """
    start = offset = 0
    while len(message) - start > PIECE_SIZE:
        while offset - start < PIECE_SIZE:
            offset = _end_of_field(message, offset)
        if offset >= len(message):
            break
        yield rpc.WatchResponse.FromString(piece := message[start:offset]), piece, True
        start = offset
    yield rpc.WatchResponse.FromString(piece := message[start:]), piece, False


def _end_of_field(message: bytes, offset: int) -> int:
    """Each field of a WatchResponse is a byte that names it, a varint, and for wire type 2 that many bytes."""
    number = 0
    for index, byte in enumerate(message[offset + 1 : offset + 11]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return offset + 2 + index + (number if message[offset] & 7 == 2 else 0)
    raise DecodeError


def _occurrences(needle: bytes, data: bytes) -> Iterator[int]:
    place = data.find(needle)
    while place >= 0:
        yield place
        place = data.find(needle, place + 1)


class Unsealed:
    """A stored object's content, unpacked only as far as it is read."""

    def __init__(self, key: str, stored: bytes, keys: Keys) -> None:
        self._key, self._chunks, self._buffer = key, self._unpack(stored, keys), bytearray()

    def read(self, size: int) -> bytes:
        """Returns fewer than `size` bytes only at the end."""
        while len(self._buffer) < size and (chunk := next(self._chunks, b"")):
            self._buffer += chunk
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def rest(self) -> bytes:
        return b"".join([self.read(len(self._buffer)), *self._chunks])

    def _unpack(self, stored: bytes, keys: Keys) -> Iterator[bytes]:
        source = io.BytesIO(stored)
        try:
            if stored.startswith(AGE_MAGIC):
                source = io.BytesIO()
                keys.decrypt(io.BytesIO(stored), source.write)
                source.seek(0)
            yield from decompress(source, MAX_SIZE)
        except BackupRefused as error:
            raise BackupRefused(f"cannot read {self._key}: {error}") from None


class Content:
    def __init__(self, segment: Segment, stored: bytes, keys: Keys) -> None:
        self._segment, self._source = segment, Unsealed(segment.key, stored, keys)
        head = self._source.read(_HEAD.size)
        if len(head) < _HEAD.size or not head.startswith(_MAGIC):
            raise self._damaged("it is not a change-log segment")
        _, number, count = _HEAD.unpack(head)
        check_format(number, segment.key)
        if count > MAX_LEASES or len(table := self._source.read(count * _LEASE.size)) < count * _LEASE.size:
            raise self._damaged(f"it does not hold the {count} leases that it names")
        self.leases: dict[int, int] = dict(_LEASE.iter_unpack(table))

    def search(self, needles: Sequence[bytes]) -> Iterator[tuple[int, Any]]:
        """Like `events`, but it parses only the batches in which one of these byte strings occurs."""
        data = self._source.rest()
        places = heapq.merge(*(_occurrences(needle, data) for needle in needles))
        end = 0
        try:
            for place in places:
                if place < end:
                    continue
                while end <= place:
                    time, size = _BATCH.unpack_from(data, end)
                    start = end + _BATCH.size
                    end = start + size
                if time >= _MAX_TIME or end > len(data):
                    raise DecodeError
                for response, _, _ in responses(data[start:end]):
                    yield from ((time, event) for event in response.events)
        except (struct.error, DecodeError):
            raise self._damaged("a part of it cannot be read") from None

    def events(self) -> Iterator[tuple[int, Any]]:
        """Yields each event with its time, and checks the revisions against the segment's name. Call it only once."""
        first, last = self._segment.first, self._segment.last
        revision = first - 1
        while head := self._source.read(_BATCH.size):
            try:
                time, size = _BATCH.unpack(head)
                if time >= _MAX_TIME or not 0 < size <= _MAX_BATCH or len(data := self._source.read(size)) < size:
                    raise DecodeError
                for response, _, _ in responses(data):
                    for event in response.events:
                        previous, revision = revision, event.kv.mod_revision
                        if not (first <= revision <= last and 0 <= revision - previous <= 1):
                            raise self._damaged(f"revision {revision} follows {previous}")
                        yield time, event
            except (struct.error, DecodeError):
                raise self._damaged(f"it cannot be read after revision {revision}") from None
        if revision != last:
            raise self._damaged(f"it ends at revision {revision}")

    def _damaged(self, why: str) -> BackupRefused:
        return BackupRefused(f"{self._segment.key} is damaged: {why}")
