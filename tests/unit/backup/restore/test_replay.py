"""Which records a replay keeps. It must come to the same as a compaction, without remembering every key."""

import struct
import tempfile
import tracemalloc
from pathlib import Path

from aetcd import rpc
from hypothesis import given, settings
from hypothesis import strategies as st

from backup.format.bolt import Database, write_snapshot
from backup.restore.replay import replay


def position(revision):
    return struct.pack(">qcq", revision, b"_", 0)


def history(steps):
    """As etcd stores it. A step is a key, and whether to delete it if it exists."""
    versions = {}
    for revision, (key, deletes) in enumerate(steps, 2):
        versions[key] = 0 if deletes and versions.get(key) else versions.get(key, 0) + 1
        yield position(revision) + b"t" * (not versions[key]), rpc.KeyValue(key=key, version=versions[key])


def compacted(records, revision):
    last = {kv.key: place for place, kv in records if place[:8] <= revision.to_bytes(8)}
    return [
        (place, kv)
        for place, kv in records
        if place[:8] >= revision.to_bytes(8) or (kv.version and last[kv.key] == place)
    ]


def replayed(records, meta, until, compact, directory):
    stored = ((place, kv.SerializeToString()) for place, kv in records)
    write_snapshot(directory / "db", {b"key": stored, b"meta": sorted(meta.items())})
    with (directory / "db").open("rb") as file:
        yield from (place for place, _ in replay(Database(file), lambda: iter(()), until, compact)[b"key"])


@settings(max_examples=100, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from([b"a", b"b", b"c"]), st.booleans()), min_size=1, max_size=12), st.data())
def test_it_keeps_what_a_compaction_would_also_if_one_was_under_way(steps, data):
    last = len(steps) + 1
    finished, scheduled, wanted = sorted(data.draw(st.integers(0, last)) for _ in range(3))
    records = list(history(steps))
    meta = {b"finishedCompactRev": position(finished), b"scheduledCompactRev": position(scheduled)}
    with tempfile.TemporaryDirectory() as directory:
        kept = list(replayed(compacted(records, finished), meta, last, wanted, Path(directory)))
    assert kept == [place for place, _ in compacted(records, wanted)]


def test_keys_that_were_rewritten_are_not_held_in_memory(tmp_path):
    count = 10_000
    records = ((position(2 + n), rpc.KeyValue(key=b"%02000d" % (n % count), version=2)) for n in range(2 * count))
    tracemalloc.start()
    try:
        kept = list(replayed(records, {}, 2 * count + 1, 2 * count + 1, tmp_path))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert kept == [position(2 + count + n) for n in range(count)]
    assert peak < count * 2000 / 3
