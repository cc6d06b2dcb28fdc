"""What the change log costs a busy etcd, and how fast it is replayed."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from aetcd import rpc

from backup.capture.archiver import MAX_REVISIONS
from backup.format import segments
from backup.format.layout import segment_key
from backup.restore.seed import build
from backup.store.s3.downloads import DOWNLOADS
from benchmarks.figures import Figure, in_turns, seconds
from benchmarks.stage import encrypted_backups, namespaces, pod_like, under_load
from tests.support.backups import TIMELINE, all_segments, back_up, new_keys, plan, sandbox_location
from tests.support.etcd import etcd_cluster
from tests.support.node import WITHOUT_TLS, EtcdCluster, wait

_WINDOW = 15
_SHORT_LOG = 10_000


def cost(rounds):
    lags = []

    def rate(continuous):
        with namespaces() as (namespace,):
            cluster = EtcdCluster(namespace)
            cluster.apply(
                security=WITHOUT_TLS, backup=encrypted_backups(cluster) | {"continuous": continuous}
            ).settled()
            if continuous:
                cluster.wait_for("BackupReady")
            with under_load("etcdctl", cluster.endpoint(cluster.leader()).address):
                wait(lambda: cluster.put("mark") > 5000)
                first, started = cluster.put("mark"), time.monotonic()
                time.sleep(_WINDOW)
                last, ended = cluster.put("mark"), time.monotonic()
                if continuous:
                    wait(lambda: any(s.last >= last for s in all_segments(sandbox_location(cluster).catalog())))
                    lags.append(time.monotonic() - ended)
            return (last - first) / (ended - started)

    ours, floor = in_turns(rounds, lambda: rate({"interval": "10s"}), lambda: rate(None))
    yield Figure("etcd's top write rate with the change log", "a second", "0.9 or more", ours, "without it", floor)
    yield Figure("From a write to the bucket, at that rate", "s", "the interval, 10 s", lags)


def _puts(count):
    """Overwrites of 50,000 keys, from revision 2 on."""
    for number in range(count):
        version, place = divmod(number, 50_000)
        key = b"/registry/pods/%d" % place
        yield rpc.KeyValue(
            key=key, value=pod_like(), version=version + 1, create_revision=place + 2, mod_revision=number + 2
        )


def _archive(location, puts):
    """As the archiver would, without waiting for etcd to take so many writes."""
    pending = []

    def flush():
        first, last = pending[0], pending[-1]
        key = segment_key(location.root, TIMELINE, first.first, last.last, first.time, last.time, location.keys.suffix)
        location.store.put(key, segments.pack(pending, {}, location.keys))
        pending.clear()

    for kv in puts:
        if len(pending) * len(kv.value) > segments.TARGET_SIZE:
            flush()
        data = rpc.WatchResponse(events=[rpc.Event(kv=kv)]).SerializeToString()
        pending.append(segments.Batch(time.time_ns() // 1000, kv.mod_revision, kv.mod_revision, data))
    flush()


def replay(rounds):
    def logged(count):
        location = replace(sandbox_location(EtcdCluster(f"replay-{time.time_ns()}")), keys=new_keys())
        with etcd_cluster(directory / str(count)) as (member,):
            back_up(member, location, continuous=True)
        _archive(location, _puts(count))
        wanted = plan(location)
        assert wanted.revision == count + 1
        return wanted

    def by_txn():
        puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=kv.key, value=kv.value)) for kv in _puts(_SHORT_LOG)]
        with etcd_cluster(directory / str(time.time_ns())) as (member,):
            return _SHORT_LOG / seconds(lambda: [member.kv.Txn(rpc.TxnRequest(success=[put])) for put in puts])

    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        short, longest = logged(_SHORT_LOG), logged(MAX_REVISIONS)
        ours, floor = in_turns(
            rounds, lambda: _SHORT_LOG / seconds(lambda: build(short, directory / "db", DOWNLOADS)), by_txn
        )
        yield Figure("Replay, with the download", "revisions a second", "1.5 or more", ours, "one Txn at a time", floor)
        (whole,) = in_turns(rounds, lambda: seconds(lambda: build(longest, directory / "db", DOWNLOADS)))
        yield Figure(f"The longest replay, {MAX_REVISIONS:,} revisions of 2 KB", "s", "60 s", whole)
