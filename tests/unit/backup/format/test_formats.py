"""Whatever lies in the bucket is read exactly as it was written, or refused: nothing in between, and no crash."""

import hashlib
import io
import json
import os
import struct
import tracemalloc
from contextlib import suppress

import pyrage
import pytest
import zstandard
from aetcd import rpc
from hypothesis import given, settings
from hypothesis import strategies as st

from backup.catalog.format1 import Manifest1
from backup.errors import BackupRefused
from backup.format import segments
from backup.format.bolt import Database, extend_snapshot, write_snapshot
from backup.format.checksum import Checksum
from backup.format.envelope import Keys
from backup.format.layout import Segment, segment_key
from backup.store.paths import root_key
from tests.support.backups import new_keys
from tests.support.catalogs import backup, segment

KEYS = new_keys()
damage = st.lists(st.tuples(st.integers(0, 2**20), st.binary(max_size=4), st.integers(0, 4)), min_size=1, max_size=4)


def damaged(data, edits):
    for place, new, cut in edits:
        place %= len(data) + 1
        data = data[:place] + new + data[place + cut :]
    return data


def packed(*revisions, keys=None):
    events = [rpc.Event(kv=rpc.KeyValue(key=b"key", mod_revision=revision, lease=7)) for revision in revisions]
    batch = segments.Batch(1, revisions[0], revisions[-1], rpc.WatchResponse(events=events).SerializeToString())
    return segments.pack([batch], {7: 60}, keys or Keys())


def read(stored):
    return [event.kv.mod_revision for _, event in segments.Content(segment(5, 7, 0, 0), stored, KEYS).events()]


def test_a_segment_holds_exactly_the_revisions_in_its_name():
    assert read(packed(5, 5, 6, 7, keys=KEYS)) == [5, 5, 6, 7]
    for revisions in ((5, 7), (5, 6), (4, 5, 6, 7), (6, 7), (5, 6, 5, 6, 7), (5, 6, 7, 8)):
        with pytest.raises(BackupRefused, match="damaged"):
            read(packed(*revisions))


@given(damage, st.sampled_from(["encrypted", "compressed", "bare"]))
def test_a_damaged_segment(edits, layer):
    stored = packed(5, 6, 7, keys=KEYS if layer == "encrypted" else None)
    if layer == "bare":
        stored = zstandard.ZstdDecompressor().decompressobj().decompress(stored)
    with suppress(BackupRefused):
        assert set(read(damaged(stored, edits))) == {5, 6, 7}


def test_a_segment_of_a_later_format_is_refused_by_name():
    with pytest.raises(BackupRefused, match="has format 3"):
        read(zstandard.compress(b"etcd-changes\0\0\0\3\0\0\0\0"))


def test_a_segment_that_unpacks_without_end_is_refused_in_bounded_memory():
    # Batches that hold only a field that nobody knows.
    batch = struct.pack(">QI", 1, 2**19 + 4) + b"\x7a\x80\x80\x20" + bytes(2**19)
    bomb = zstandard.compress(b"etcd-changes\0\0\0\1\0\0\0\0") + zstandard.compress(batch * 32) * 1000
    tracemalloc.start()
    try:
        with pytest.raises(BackupRefused, match="more than it may hold"):
            read(bomb)
        assert tracemalloc.get_traced_memory()[1] < 8 * segments.PIECE_SIZE
    finally:
        tracemalloc.stop()


@given(st.integers(1, 2**62), st.integers(0, 1000), st.integers(0, 10**16 - 1), st.sampled_from([".zst", ".zst.age"]))
def test_a_segments_key_tells_its_revisions(first, more, time, suffix):
    found = Segment.from_key(segment_key("a/b/", "1-x", first, first + more, time, time, suffix), 0)
    assert (found.timeline, found.first, found.last) == ("1-x", first, first + more)


@pytest.mark.parametrize("prefix", ["a/b", "/a/b/", " a//b "])
def test_a_prefix_with_or_without_slashes(prefix):
    assert root_key(prefix, "team", "main") == "a/b/team/main/"


@given(damage)
def test_a_damaged_manifest(edits):
    with suppress(BackupRefused):
        assert Manifest1.parse(damaged(backup(0, 1).dump(), edits), "it").format == 1


@pytest.mark.parametrize("data", [b"", b"[]", b"null", b"[" * 60000, b'{"format": "1"}', b'{"format": 1}', b"\xff"])
def test_what_is_no_manifest_is_refused(data):
    with pytest.raises(BackupRefused, match="damaged"):
        Manifest1.parse(data, "it")


def test_a_manifest_may_gain_fields_but_not_point_elsewhere():
    fields = json.loads(backup(0, 1).dump())
    assert Manifest1.parse(json.dumps(fields | {"new": 1}).encode(), "it") == backup(0, 1)
    with pytest.raises(BackupRefused, match="file"):
        Manifest1.parse(json.dumps(fields | {"file": "../../other/file"}).encode(), "it")


@given(st.lists(st.binary(max_size=80), min_size=1).filter(any), st.integers(0, 32))
def test_the_checksum_does_not_depend_on_how_the_stream_is_cut(chunks, cut):
    trailer, checksum = hashlib.sha256(b"".join(chunks)).digest(), Checksum()
    for chunk in (*chunks, trailer[:cut], trailer[cut:]):
        checksum.update(chunk)
    assert checksum.intact
    assert checksum.of_file == hashlib.sha256(b"".join(chunks) + trailer).hexdigest()


def test_a_failure_of_the_last_write_is_not_swallowed():
    writes = []

    def write(data):
        writes.append(data)
        if sum(map(len, writes)) > 100_000:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        KEYS.seal(iter([os.urandom(100_000)]), write)


def test_identities_as_age_keygen_writes_them():
    assert Keys.parse(f"# created: today\r\n{KEYS.identities[0]}\r\n\n") == KEYS
    with pytest.raises(BackupRefused, match=r"^line 2 is not an age identity \(AGE-SECRET-KEY-1\.\.\.\)$"):
        Keys.parse(f"{KEYS.identities[0]}\n{KEYS.recipient}")


@settings(max_examples=25)
@given(st.integers(0, 700), st.sampled_from([0, 50, 4000, 17000]))
def test_a_database_reads_back_as_written(tmp_path_factory, count, size):
    path, records = tmp_path_factory.getbasetemp() / "db", [(n.to_bytes(8), bytes(size)) for n in range(count)]
    write_snapshot(path, {b"key": records, b"empty": []})
    with path.open("rb") as file:
        database = Database(file)
        assert (list(database.records(b"key")), list(database.records(b"empty"))) == (records, [])
        assert database.last_key(b"key") == (records[-1][0] if records else b"")


@pytest.mark.parametrize(("count", "added"), [(2, 0), (2, 1), (100, 1), (101, 250)])
def test_an_extended_database_reads_back_as_one_that_was_written_whole(tmp_path, count, added):
    records = [(n.to_bytes(8), bytes(9000)) for n in range(count + added)]
    write_snapshot(tmp_path / "db", {b"key": records[:count], b"kept": [(b"a", b"1")], b"lease": [(b"b", b"2")]})
    extend_snapshot(tmp_path / "db", records[count:], {b"lease": [(b"c", b"3")]})
    with (tmp_path / "db").open("rb") as file:
        database = Database(file)
        found = {name: list(database.records(name)) for name in database.buckets}
    assert found == {b"key": records, b"kept": [(b"a", b"1")], b"lease": [(b"c", b"3")]}


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 90), st.integers(0, 255)), min_size=1, max_size=6))
def test_a_damaged_database_ends_its_reading(tmp_path_factory, edits):
    path = tmp_path_factory.getbasetemp() / "db"
    write_snapshot(path, {b"key": [(n.to_bytes(8), bytes(1000)) for n in range(40)]})
    data = bytearray(path.read_bytes())
    for page, place, byte in edits:
        data[(page * 4096 + place) % (len(data) - 32)] = byte
    path.write_bytes(data)
    with suppress(BackupRefused), path.open("rb") as file:
        assert sum(1 for _ in Database(file).records(b"key")) <= len(data) // 16


def test_the_work_of_finding_a_key_is_bounded():
    """age tries every identity on every recipient, and no other thread runs meanwhile."""
    identities = [pyrage.x25519.Identity.generate() for _ in range(129)]
    with pytest.raises(BackupRefused, match="more than 128"):
        Keys.parse("\n".join(map(str, identities)))
    keys, recipients = Keys((str(identities[0]),)), [identity.to_public() for identity in identities]
    keys.decrypt(io.BytesIO(pyrage.encrypt(b"data", recipients[:16])), (written := []).append)
    assert written == [b"data"]
    for count in (17, 129):
        with pytest.raises(BackupRefused, match="more than 16 recipients"):
            keys.decrypt(io.BytesIO(pyrage.encrypt(b"data", recipients[:count])), written.append)
