"""A restore of 100,000 keys while the cluster serves."""

import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import quantiles

from aetcd import rpc

from backup.restore.seed import history
from backup.store.s3.downloads import DOWNLOADS
from benchmarks.figures import Figure, in_turns, peak_memory, seconds
from benchmarks.stage import fill, namespaces
from common.etcd.channels import sync_channel
from tests.support.backups import plan, sandbox_location
from tests.support.node import EtcdCluster, get, process_of, watch

KEYS, BATCH = 100_000, 125


def _write(kv, pairs):
    while batch := list(islice(pairs, BATCH)):
        puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value)) for key, value in batch]
        kv.Txn(rpc.TxnRequest(success=puts), timeout=60, wait_for_ready=True)


def _lose_keys(cluster):
    request = rpc.DeleteRangeRequest(key=b"/tenant/", range_end=b"/tenant0")
    cluster.call(rpc.KVStub, "DeleteRange", request)
    cluster.call(rpc.KVStub, "Compact", rpc.CompactionRequest(revision=cluster.put("mark"), physical=True))


def _by_operator(cluster, point):
    def ended(body):
        status = body["status"].get("restoreKeys", {})
        return status.get("request") == value and status["phase"] in ("Succeeded", "Failed") and status

    cluster.request(
        "restore-keys", value := json.dumps({"point": point, "prefixes": ["/tenant/"], "id": time.time_ns()})
    )
    assert watch("EtcdCluster", cluster.namespace, cluster.name, ended)["put"] == KEYS


def _by_hand(cluster, point):
    with (
        tempfile.TemporaryDirectory() as scratch,
        sync_channel(cluster.endpoint()) as channel,
        history(plan(sandbox_location(cluster), point), Path(scratch), DOWNLOADS) as (_, records),
    ):
        _write(rpc.KVStub(channel), ((kv.key, kv.value) for kv in records if kv.key.startswith(b"/tenant/")))


def _while(work, sample, pause):
    """The samples that were taken during the work."""
    done, samples = threading.Event(), []

    def repeat():
        while not done.wait(pause):
            samples.append(sample())

    with ThreadPoolExecutor() as pool:
        sampling = pool.submit(repeat)
        try:
            work()
        finally:
            done.set()
        sampling.result()
    return samples


def _p99(cluster, work):
    with sync_channel(cluster.endpoint()) as channel:
        put = rpc.KVStub(channel).Put
        waits = _while(work, lambda: seconds(lambda: put(rpc.PutRequest(key=b"/neighbour"), timeout=60)), 0.01)
    return 1000 * quantiles(waits, n=100)[-1]


def _peak_memory(cluster, point):
    def mebibytes():
        for pod in get("Pod", cluster.namespace, selector="etcd.aenix.io/job=restore-keys"):
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process_of(pod, 'prove')}/status").read_text()
                return peak_memory(status)
        return 0

    _lose_keys(cluster)
    return max(_while(lambda: _by_operator(cluster, point), mebibytes, 0.2))


def restore(rounds):
    def timed(work):
        _lose_keys(cluster)
        return seconds(lambda: work(cluster, point))

    def beside_a_restore():
        _lose_keys(cluster)
        return _p99(cluster, lambda: _by_operator(cluster, point))

    with namespaces() as (namespace,):
        cluster = EtcdCluster(namespace)
        with sync_channel(cluster.apply(backup={"s3": cluster.s3()}).settled().endpoint()) as channel:
            _write(rpc.KVStub(channel), ((b"/tenant/%06d" % number, b"%0256d" % number) for number in range(KEYS)))
        point = cluster.finished("backup", "small")["lastName"]
        ours, floor = in_turns(rounds, lambda: timed(_by_operator), lambda: timed(_by_hand))
        yield Figure("Restore of 100,000 keys", "s", "1.5", ours, "download, and plain transactions", floor)
        ours, floor = in_turns(rounds, beside_a_restore, lambda: _p99(cluster, lambda: time.sleep(5)))
        yield Figure("A neighbour's p99 write latency meanwhile", "ms", "2", ours, "idle", floor)
        small = [_peak_memory(cluster, point)]
        fill(cluster, 400)
        large = [_peak_memory(cluster, cluster.finished("backup", "large")["lastName"])]
        yield Figure(
            "The Job's peak memory, in a database of 400 MB", "MiB", "1.1", large, "with only those keys", small
        )
