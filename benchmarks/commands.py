"""Each command of the plugin that fits a running cluster, with the request behind it, at two sizes."""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aetcd import rpc

from backup.restore.download import fetch_snapshot
from backup.store.s3.downloads import DOWNLOADS
from benchmarks.figures import Figure, seconds
from benchmarks.past import measured
from benchmarks.stage import namespaces, pod_like
from common.etcd.channels import sync_channel
from tests.support.backups import plan, sandbox_location
from tests.support.node import EtcdCluster, wait

_SMALL, _LARGE = 2_000, 2_000_000
_BATCH = 125
_LOST = b"/registry/pods/lost/"
"""A hundredth of the keys is under it."""


def _fill(cluster, count):
    def write(batch):
        prefix = _LOST if batch % 100 == 0 else b"/registry/pods/team-%d/" % (batch % 100)
        keys = (prefix + os.urandom(12).hex().encode() for _ in range(_BATCH))
        puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=pod_like()[:1500])) for key in keys]
        rpc.KVStub(channel).Txn(rpc.TxnRequest(success=puts), timeout=120, wait_for_ready=True)

    with sync_channel(cluster.endpoint()) as channel, ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(count // _BATCH)))


def _commands(point, backup, scratch):
    """By their descriptions. Those that change the cluster come last."""
    lost = f"--prefix={_LOST.decode()}"
    return {
        "`list`": "list",
        "`status`": "status main",
        "`backups`": "backups main",
        "`timelines`": "timelines main",
        "`keep`": f"keep main {backup}",
        "`report`": f"report main --output={scratch}/report.tar.gz",
        "`ctl`": "ctl main -- get /price",
        "`usage`": "usage main",
        "`changes`": "changes main",
        "`get`": "get main /price",
        "`get --at`": f"get main /price --at={point}",
        "`history`": "history main /price",
        "`diff`": f"diff main {point} latest {lost}",
        "`export`": f"export main latest --output={scratch}/export.db",
        "`restore --prefix --dry-run`": f"restore main {point} {lost} --dry-run",
        "`restore --prefix`": f"restore main {point} {lost} --yes",
        "`backup`": "backup main",
        "`drill`": "drill main",
        "`defrag`": "defrag main",
        "`restart`": "restart main --yes",
        "`restore`": f"restore main {point} --yes",
        "`replace`": "replace main main-0 --yes",
    }


def _measure(count):
    """The seconds of one download, and each command's seconds and peak memory."""
    with namespaces() as (namespace,), tempfile.TemporaryDirectory() as scratch:
        cluster = EtcdCluster(namespace).apply(replicas=1, storage={"size": "32Gi"}).settled()
        _fill(cluster, count)
        point = f"rev:{cluster.put('/price', b'3')}"
        cluster.patch(backup={"s3": cluster.s3(), "continuous": {}})
        backup = wait(lambda: cluster.status.get("backup", {}).get("lastName"))
        cluster.put("/price", b"300")
        everything = rpc.DeleteRangeRequest(key=_LOST, range_end=_LOST + b"~")
        deleted = cluster.call(rpc.KVStub, "DeleteRange", everything).header.revision
        wait(lambda: cluster.status["backup"].get("archivedRevision", 0) >= deleted)
        wanted = plan(sandbox_location(cluster), backup)
        download = seconds(lambda: fetch_snapshot(wanted, Path(scratch, "export.db"), DOWNLOADS))
        Path(scratch, "export.db").unlink()
        commands = _commands(point, backup, scratch)
        results = {}
        for what, words in commands.items():
            results[what] = measured(f"--namespace={namespace} {words}")
            print(f"{what} at {count:,} keys: {results[what][0]:.1f} s", file=sys.stderr)
        return download, results


def every_command(_):
    """Once, since a round takes a quarter of an hour."""
    _, small = _measure(_SMALL)
    download, large = _measure(_LARGE)
    floor = f"at {_SMALL:,} keys"
    for what, (took, _) in large.items():
        yield Figure(f"{what}, at {_LARGE:,} keys", "s", "", [took], floor, [small[what][0]])
    keys, _ = large["`restore --prefix`"]
    yield Figure("That restore of 20,000 keys in a database of 4 GB", "s", "1.5", [keys], "one download", [download])
    peaks = [sizes["`export`"][1] for sizes in (large, small)]
    yield Figure("The peak memory of that `export`", "MiB", "1.5", peaks[:1], floor, peaks[1:])
