"""A full backup by the real controller, compressed and encrypted."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import boto3

from benchmarks.figures import Figure, in_turns, seconds
from benchmarks.stage import Controller, encrypted_backups, fill, namespaces
from tests.support.node import WITHOUT_TLS, EtcdCluster


def _holding(namespace, megabytes, **spec):
    cluster = EtcdCluster(namespace)
    backup = encrypted_backups(cluster) | {"retention": {"keepLast": 1}}
    fill(cluster.apply(replicas=1, storage={"size": "16Gi"}, backup=backup, **spec).settled(), megabytes)
    return cluster


def _back_up(cluster):
    assert not cluster.finished("backup", str(time.time_ns())).get("lastError")


def speed(rounds):
    def by_operator():
        _back_up(cluster)
        return Controller("backup").metric("backup_duration_seconds", cluster)

    def save():
        subprocess.run(["etcdctl", f"--endpoints={address}", "snapshot", "save", file], check=True, capture_output=True)

    def save_and_upload():
        save()
        subprocess.run(["zstd", "-1qf", file], check=True)
        bucket.upload_file(f"{file}.zst", "backups", f"{namespace}/by-hand")

    def by_hand(work):
        file.unlink(missing_ok=True)
        return seconds(work)

    with namespaces() as (namespace,), tempfile.TemporaryDirectory() as directory:
        cluster, file = _holding(namespace, 400, security=WITHOUT_TLS), Path(directory, "snapshot")
        address = cluster.endpoint("main-0").address
        bucket = boto3.client("s3", "us-east-1", endpoint_url=os.environ["S3_ENDPOINT"])
        ours, saved, uploaded = in_turns(rounds, by_operator, lambda: by_hand(save), lambda: by_hand(save_and_upload))
    yield Figure("Full backup of 400 MB", "s", "1.1", ours, "`etcdctl snapshot save`", saved)
    yield Figure("The same", "s", "0.71", ours, "save, `zstd -1`, upload", uploaded)


def memory(rounds):
    def peak(cluster):
        (controller,) = Controller.restarted("backup")
        _back_up(cluster)
        return controller.peak_mebibytes()

    with namespaces(2) as (first, second):
        large, small = _holding(first, 2000), _holding(second, 200)
        ours, floor = in_turns(rounds, lambda: peak(large), lambda: peak(small))
    yield Figure("The controller's peak memory in a 2 GB backup", "MiB", "1.1", ours, "at 200 MB", floor)
