"""A small file never yields a large database."""

import struct

import pytest

from backup.errors import BackupRefused
from backup.format.bolt import Database, write_snapshot


def test_records_that_overlap_are_refused(tmp_path):
    write_snapshot(path := tmp_path / "db", {b"key": [(b"%d" % number, bytes(300)) for number in range(9)]})
    data = bytearray(path.read_bytes())
    for number in range(5):
        struct.pack_into("<I", data, 2 * 4096 + 16 + 16 * number + 12, 2000)  # the size of its value
    path.write_bytes(data)
    with path.open("rb") as file, pytest.raises(BackupRefused, match="damaged"):
        list(Database(file).records(b"key"))


def test_more_buckets_than_etcd_makes_are_refused(tmp_path):
    write_snapshot(path := tmp_path / "db", {b"%d" % number: [] for number in range(40)})
    with path.open("rb") as file, pytest.raises(BackupRefused, match="buckets"):
        Database(file)
