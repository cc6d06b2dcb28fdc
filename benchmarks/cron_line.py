"""A hundred running clusters with change logs, whose backups are all due in the same minute."""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import boto3
from aetcd import rpc

from benchmarks.figures import Figure, in_turns, seconds
from benchmarks.stage import CONTROLLERS, as_list, fill, namespaces
from common.api.names import API_VERSION
from common.system import CLOCK
from common.units import timestamp
from controllers.runtime.settings import Settings
from tests.support.node import OPERATOR, WITHOUT_TLS, EtcdCluster, get, kubectl, wait

_MEGABYTES = 10
_SMALL = {"containers": [{"name": "etcd", "resources": {"requests": {"cpu": "5m", "memory": "64Mi"}}}]}


def _apply(clusters, backup):
    spec = {"replicas": 1, "podTemplate": {"spec": _SMALL}, "backup": backup, "security": WITHOUT_TLS}
    metadata = ({"namespace": cluster.namespace, "name": cluster.name} for cluster in clusters)
    bodies = ({"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": m, "spec": spec} for m in metadata)
    kubectl("apply", "--server-side", "-f-", input=as_list(bodies))


def _backups(place):
    return [body.get("status", {}).get("backup", {}) for body in get("EtcdCluster", place)]


def _leaders(clusters):
    """Each of these changes when a controller or an etcd has had to become the leader again."""
    controllers = [get("Lease", OPERATOR, f"etcd-operator-{name}")["spec"]["acquireTime"] for name in CONTROLLERS]
    return controllers + [each.call(rpc.MaintenanceStub, "Status", rpc.StatusRequest()).raftTerm for each in clusters]


def hundred(rounds):
    def by_operator():
        slot = (CLOCK.now() + timedelta(seconds=80)).replace(second=0, microsecond=0)
        _apply(clusters, backup | {"schedule": f"{slot.minute} {slot.hour} * * *"})
        time.sleep((slot - CLOCK.now()).total_seconds())
        for place in places:
            wait(lambda place=place: min(b["lastSuccessTime"] for b in _backups(place)) >= timestamp(slot), timeout=600)
        return (CLOCK.now() - slot).total_seconds()

    def save_and_upload(numbered):
        number, address = numbered
        file = Path(directory, str(number))
        subprocess.run(["etcdctl", f"--endpoints={address}", "snapshot", "save", file], check=True, capture_output=True)
        subprocess.run(["zstd", "-1qf", "--rm", file], check=True)
        bucket.upload_file(f"{file}.zst", "backups", f"{places[0]}/by-hand/{number}")

    def by_script():
        with ThreadPoolExecutor(Settings.max_backups) as pool:
            return seconds(lambda: list(pool.map(save_and_upload, enumerate(addresses))))

    with namespaces(10) as places, tempfile.TemporaryDirectory() as directory:
        clusters = [EtcdCluster(place, f"c{number}") for place in places for number in range(10)]
        for start in range(0, len(clusters), 10):
            backup = {"s3": clusters[start].s3(), "continuous": {}}
            _apply(batch := clusters[start : start + 10], backup)
            for cluster in batch:
                fill(cluster.settled(), _MEGABYTES)
        for place in places:
            wait(lambda place=place: all(status.get("recoverableFrom") for status in _backups(place)))
        addresses = [cluster.endpoint().address for cluster in clusters]
        bucket = boto3.client("s3", "us-east-1", endpoint_url=os.environ["S3_ENDPOINT"])
        before = _leaders(clusters)
        ours, floor = in_turns(rounds, by_operator, by_script)
        lost = sum(old != new for old, new in zip(before, _leaders(clusters), strict=True))
    what = f"100 clusters of {_MEGABYTES} MB on one cron line, until each has its backup"
    yield Figure(what, "s", "1.5", ours, f"by script, {Settings.max_backups} at a time", floor)
    yield Figure("Leaders of controllers or of etcd that were lost meanwhile", "", "0", [lost])
