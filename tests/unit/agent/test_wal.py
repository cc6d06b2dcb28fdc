"""A log that is damaged in any way has no position, and one that has a position can be committed."""

import struct

import pytest
from google.protobuf.internal.encoder import _VarintBytes

from agent import wal


def numbers(*values):
    """A protobuf message whose fields 1, 2, ... are these."""
    return b"".join(bytes([field << 3]) + _VarintBytes(value) for field, value in enumerate(values, 1))


ENTRY, STATE, SNAPSHOT = 2, 3, 5
GOOD = [(ENTRY, numbers(0, 2, 7)), (STATE, numbers(2, 1, 6))]


def write(data_dir, *files):
    (data_dir / "member/wal").mkdir(parents=True)
    crc = 0
    for number, records in enumerate(files):
        with (data_dir / f"member/wal/{number}.wal").open("wb") as file:
            for kind, data in records:
                crc = wal._crc32c(data, crc)
                record = numbers(kind, crc) + bytes([0x1A, len(data)]) + data
                file.write(struct.pack("<Q", len(record)) + record)


@pytest.mark.parametrize(
    "files",
    [
        pytest.param([[*GOOD, (STATE, b"\xff")]], id="a state that is no message"),
        pytest.param([[*GOOD, (STATE, b"\x0a\x01x")]], id="a state with text for a term"),
        pytest.param([[(SNAPSHOT, b"\x0a\x01x\x12\x01y"), (ENTRY, b"\x12\x01x\x1a\x01y")]], id="text for every number"),
        pytest.param([GOOD, []], id="a last file that was emptied"),
    ],
)
def test_a_log_that_cannot_be_read_has_no_position(tmp_path, files):
    write(tmp_path, *files)
    assert wal.log_position(tmp_path) == (0, 0)


def test_a_last_record_with_a_field_of_the_wrong_type_is_a_torn_write(tmp_path):
    write(tmp_path, GOOD)
    with (tmp_path / "member/wal/0.wal").open("ab") as file:
        file.write(struct.pack("<Q", 4) + b"\x08\x02\x18\x01")
    assert wal.log_position(tmp_path) == (2, 7)


def test_a_snapshot_counts_although_no_entry_has_followed_it_into_its_file(tmp_path):
    write(tmp_path, GOOD, [(STATE, numbers(3, 1, 6)), (SNAPSHOT, numbers(900, 3))])
    assert wal.log_position(tmp_path) == (3, 900)
    wal.commit_everything(tmp_path)
    assert wal._records(tmp_path / "member/wal/1.wal")[-1].data == numbers(3, 1, 900)


@pytest.mark.parametrize("header", [2**40, 0x87 << 56 | 1], ids=["its length", "its padding"])
def test_a_record_that_ends_past_the_file_is_a_torn_write(tmp_path, header):
    write(tmp_path, [*GOOD, (ENTRY, numbers(0, 2, 8))])
    log = tmp_path / "member/wal/0.wal"
    start, data = wal._records(log)[-2].end, bytearray(log.read_bytes())
    struct.pack_into("<Q", data, start, header + len(data) - start - 9)
    log.write_bytes(data)
    assert wal.log_position(tmp_path) == (2, 7)
