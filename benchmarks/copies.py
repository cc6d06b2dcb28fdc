"""What a copy in a second store adds to a backup."""

import re
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

from backup.format.layout import time_of
from benchmarks.figures import Figure, in_turns
from benchmarks.stage import Controller, encrypted_backups, fill, namespaces
from tests.support import stores
from tests.support.node import WITHOUT_TLS, EtcdCluster, wait


def _holding(cluster, **backup):
    backup |= encrypted_backups(cluster) | {"retention": {"keepLast": 1}}
    fill(cluster.apply(replicas=1, security=WITHOUT_TLS, storage={"size": "16Gi"}, backup=backup).settled(), 400)


def _snapshots_served(cluster):
    with urlopen(f"http://{cluster.endpoint('main-0').address}/metrics", timeout=30) as reply:
        text = reply.read().decode()
    return float(re.search(r'^grpc_server_started_total{grpc_method="Snapshot".*} (.+)', text, re.MULTILINE)[1])


def _back_up(cluster):
    """The backup's status, and the seconds that it took."""
    status = cluster.finished("backup", str(time.time_ns()))
    assert not status.get("lastError")
    return status, Controller("backup").metric("backup_duration_seconds", cluster)


def cost(rounds):
    snapshots = []
    delays = []

    def with_a_copy():
        before = _snapshots_served(copied)
        status, seconds = _back_up(copied)
        # No trial may run beside the copying.
        manifest = wait(lambda: _manifest(copy.store, status["lastName"]), pause=0.5)
        delays.append((manifest.modified - time_of(status["lastName"])).total_seconds())
        snapshots.append(_snapshots_served(copied) - before)
        return seconds

    with namespaces(2) as names, tempfile.TemporaryDirectory() as directory:
        copied, plain = map(EtcdCluster, names)
        with stores.minio(copied, Path(directory, "copy"), "far") as copy:
            _holding(copied, copies=[{"name": "far"} | copy.spec])
            _holding(plain)
            ours, floor = in_turns(rounds, with_a_copy, lambda: _back_up(plain)[1])
    yield Figure("Full backup of 400 MB with one copy", "s", "1.25", ours, "without a copy", floor)
    yield Figure("Snapshots that etcd gives for it", "", "1", snapshots)
    yield Figure("From its start until the copy has it", "s", "", delays, "a backup without a copy", floor)


def _manifest(store, name):
    return next((entry for entry in store.scan(store.within) if entry.key.endswith(f"/{name}.json")), None)
