"""The end of etcd's write-ahead log.

A follower stores an entry before it learns that the entry is committed, and by then the client may have
its answer. `--force-new-cluster` drops such entries, so a survivor's copy first gets them marked as committed.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

_ENTRY, _STATE, _SNAPSHOT = 2, 3, 5
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class _Record:
    type: int
    crc: int
    data: bytes
    end: int


def log_position(data_dir: Path) -> tuple[int, int]:
    """The term and index of the last entry. Raft calls the log with the greater pair more advanced.

    A log that cannot be read is at (0, 0).
    """
    try:
        return _position(data_dir)
    except DecodeError:
        return 0, 0


def _position(data_dir: Path) -> tuple[int, int]:
    snapshot = (0, 0)
    for file in reversed(_files(data_dir)):
        entry = (0, 0)
        for record in _records(file):
            if record.type == _ENTRY:
                entry = _decode(record.data, int, int, int)[1:]
            elif record.type == _SNAPSHOT:
                snapshot = max(snapshot, _decode(record.data, int, int)[::-1])
            elif record.type == _STATE:
                _decode(record.data, int, int, int)  # commit_everything() will need it
        if entry != (0, 0):
            return max(snapshot, entry)
    return snapshot


def commit_everything(data_dir: Path) -> None:
    """For a log that has a position."""
    term, index = log_position(data_dir)
    file = _files(data_dir)[-1]
    records = _records(file)
    state = next((record.data for record in reversed(records) if record.type == _STATE), b"")
    known_term, vote, committed = _decode(state, int, int, int)
    data = _encode(max(term, known_term), vote, max(index, committed))
    record = _encode(_STATE, _crc32c(data, records[-1].crc)) + b"\x1a" + _varint(len(data)) + data
    padding = -len(record) % 8
    with file.open("r+b") as log:
        log.seek(records[-1].end)
        log.write(_LENGTH.pack(len(record) | ((0x80 | padding) << 56 if padding else 0)) + record + bytes(padding))
        log.truncate()


def _files(data_dir: Path) -> list[Path]:
    return sorted(data_dir.glob("member/wal/*.wal"))


def _records(file: Path) -> list[_Record]:
    records = list(_frames(file.read_bytes()))
    if not records:  # etcd names a file only once it has records
        raise DecodeError(f"cannot parse {file.name}")
    # A crash can tear the last write. Each checksum continues the one before.
    while len(records) > 1 and _crc32c(records[-1].data, records[-2].crc) != records[-1].crc:
        records.pop()
    return records


def _frames(log: bytes) -> Iterator[_Record]:
    offset = 0
    while offset + 8 <= len(log) and (header := _LENGTH.unpack_from(log, offset)[0]):
        length, padding = header & (1 << 56) - 1, header >> 56 & 7 if header >> 63 else 0
        if offset + 8 + length + padding > len(log):
            return
        try:
            kind, crc, data = _decode(log[offset + 8 : offset + 8 + length], int, int, bytes)
        except DecodeError:
            return
        offset += 8 + length + padding
        yield _Record(kind, crc, data, offset)


def _decode(message: bytes, *types: type) -> Any:
    """The first fields of a protobuf message, which must have these types."""
    found = {field.field_number: field.data for field in UnknownFieldSet(Empty.FromString(message))}
    values = tuple(found.get(number, kind()) for number, kind in enumerate(types, 1))
    if not all(map(isinstance, values, types)):
        raise DecodeError("cannot parse a field of the wrong type")
    return values


def _encode(*numbers: int) -> bytes:
    return b"".join(_varint(field << 3) + _varint(number) for field, number in enumerate(numbers, 1))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _crc32c(data: bytes, crc: int) -> int:
    crc ^= 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF
