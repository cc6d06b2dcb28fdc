"""The end of etcd's write-ahead log.

A follower stores an entry before it learns that the entry is committed, and by then the client may have
its answer. `--force-new-cluster` drops such entries, so a survivor's copy first gets them marked as committed.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from common.etcd.messages_pb2 import Entry, HardState, WalRecord, WalSnapshot

_ENTRY = 2
_STATE = 3
_SNAPSHOT = 5
_LENGTH = struct.Struct("<Q")
_Message = TypeVar("_Message", bound=Message)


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
                entry = _term_and_index(_parse(Entry, record.data))
            elif record.type == _SNAPSHOT:
                snapshot = max(snapshot, _term_and_index(_parse(WalSnapshot, record.data)))
            elif record.type == _STATE:
                _parse(HardState, record.data)  # commit_everything() will need it
        if entry != (0, 0):
            return max(snapshot, entry)
    return snapshot


def commit_everything(data_dir: Path) -> None:
    """Marks every entry as committed. The log must be readable: see `log_position`."""
    term, index = log_position(data_dir)
    file = _files(data_dir)[-1]
    records = _records(file)
    states = [record.data for record in records if record.type == _STATE]
    state = HardState.FromString(states[-1]) if states else HardState()
    data = HardState(term=max(term, state.term), vote=state.vote, commit=max(index, state.commit)).SerializeToString()
    record = WalRecord(type=_STATE, crc=_crc32c(data, records[-1].crc), data=data).SerializeToString()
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
        length = header & (1 << 56) - 1
        padding = header >> 56 & 7 if header >> 63 else 0
        if offset + 8 + length + padding > len(log):
            return
        try:
            record = _parse(WalRecord, log[offset + 8 : offset + 8 + length])
        except DecodeError:
            return
        offset += 8 + length + padding
        yield _Record(record.type, record.crc, record.data, offset)


def _parse(kind: type[_Message], data: bytes) -> _Message:
    """Python sets a field of the wrong type aside as unknown. etcd would refuse the message."""
    message = kind.FromString(data)
    unknown = UnknownFieldSet(message)
    if any(unknown[i].field_number in kind.DESCRIPTOR.fields_by_number for i in range(len(unknown))):
        raise DecodeError(f"a field of {kind.__name__} has the wrong type")
    return message


def _term_and_index(message: Entry | WalSnapshot) -> tuple[int, int]:
    return message.term, message.index


def _crc32c(data: bytes, crc: int) -> int:
    crc ^= 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF
