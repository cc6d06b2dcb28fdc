"""A cluster looks after its own space and its slow disks."""

import os
from contextlib import suppress

import grpc
import pytest
from aetcd import rpc

from common.etcd.channels import sync_channel
from tests.e2e.test_defrag import MIB
from tests.e2e.test_moves import flags
from tests.e2e.test_remedies import bounded
from tests.support import disks
from tests.support.node import process_of, wait
from tests.support.plugin import plugin_json

pytestmark = pytest.mark.long


def reasons(cluster):
    return [reason for reason, _ in cluster.events()]


def columns(cluster):
    """HEALTH and REASON."""
    return cluster.kubectl("get", "ec", "--no-headers").split()[5:7]


def fill(cluster):
    """Writes new keys until no rescue can make room. Returns those that were acknowledged."""
    written = set()

    def is_full():
        with sync_channel(cluster.endpoint()) as channel, suppress(grpc.RpcError):
            while True:
                key = f"burst/{len(written)}"
                rpc.KVStub(channel).Put(rpc.PutRequest(key=key.encode(), value=os.urandom(MIB // 4)), 10)
                written.add(key)
        return cluster.condition("SpaceAvailable")["reason"] == "QuotaFull"

    wait(is_full, pause=1)
    return written


def test_a_cluster_that_is_written_to_past_its_first_quota_needs_no_person(cluster):
    spec = {"storage": bounded("512Mi") | {"maxSize": "1Gi"}}
    cluster.apply(**spec).settled().wait_for("StorageCanGrow")
    assert flags(cluster, "quota-backend-bytes") == {str(128 * MIB)}
    written = set()

    def write_until(mib, each_time):
        def write_some():
            with sync_channel(cluster.endpoint()) as channel:
                for _ in range(each_time):
                    key = f"fill/{len(written)}"
                    try:
                        rpc.KVStub(channel).Put(rpc.PutRequest(key=key.encode(), value=os.urandom(MIB // 4)), 10)
                    except grpc.RpcError as error:  # a member that restarts drops its connections
                        assert "database space exceeded" not in error.details()
                        return False
                    written.add(key)
            return len(written) >= 4 * mib

        wait(write_some, timeout=240, pause=0.5)

    write_until(80, each_time=20)
    write_until(135, each_time=1)
    cluster.settled()
    assert "NoSpace" not in reasons(cluster) and cluster.get()["metadata"]["generation"] == 1

    cluster.kubectl("delete", "ec", "main", "--cascade=foreground")
    assert cluster.apply(**spec).settled().keys() == written
    assert flags(cluster, "quota-backend-bytes") == {str(256 * MIB)}
    assert {pvc["status"]["capacity"]["storage"] for pvc in cluster.pvcs().values()} == {"1Gi"}

    write_until(185, each_time=20)
    cluster.wait_for("StorageCanGrow", "False", "NearMaxSize", "raise spec.storage.maxSize")
    assert columns(cluster) == ["Degraded", "NearMaxSize"]


def test_a_full_cluster_gets_room_once_it_may_grow_and_its_rebuild_has_room_from_the_start(cluster):
    storage = bounded("512Mi")
    backup = {"s3": cluster.s3(), "continuous": {"interval": "5s"}}
    cluster.apply(storage=storage, backup=backup).settled().wait_for("BackupReady")
    written = fill(cluster)
    wait(lambda: columns(cluster) == ["Degraded", "QuotaFull"])
    (listed,) = plugin_json("list", "-n", cluster.namespace)["items"]
    assert [listed["health"], listed["reason"]] == columns(cluster)

    storage["maxSize"] = "2Gi"
    cluster.patch(storage=storage).wait_for("SpaceAvailable")
    revision = cluster.settled().put("after")
    wait(lambda: cluster.status["backup"].get("archivedRevision", 0) >= revision)

    cluster.kubectl("delete", "ec", "main", "--cascade=foreground")
    cluster.kubectl("delete", "pvc", "--all")
    cluster.apply(replicas=1, storage=storage, backup=backup, bootstrap={"restore": {}}).wait_for("Ready")
    assert flags(cluster, "quota-backend-bytes") == {str(256 * MIB)}
    assert cluster.put("rebuilt") and cluster.keys() > written


def test_a_class_that_cannot_expand_is_named_before_the_cluster_fills(cluster):
    cluster.apply(replicas=1, storage={"size": "1Gi", "maxSize": "2Gi"}).settled()
    cluster.wait_for("StorageCanGrow", "False", "CannotExpand", "'local-path'")
    assert columns(cluster) == ["Degraded", "CannotExpand"]
    cluster.patch(storage={"storageClass": "fast"}).settled().wait_for("StorageCanGrow")


@pytest.mark.skipif(not disks.THROTTLES.exists(), reason="it throttles a disk through cgroup v1")
def test_leadership_leaves_a_disk_that_the_kernel_throttles(cluster, prometheus):
    def series(name):
        return prometheus("query", query=f'{name}{{etcd_namespace="{cluster.namespace}"}}')["result"]

    cluster.apply().settled().wait_for("DiskHealthy")
    slow_id = cluster.member_ids()["main-0"]
    cluster.patch(replicas=0).settled()
    wait(lambda: not cluster.pods())
    with disks.own_device(cluster.volume("main-0")) as device:
        cluster.patch(replicas=3).settled()
        move = rpc.MoveLeaderRequest(targetID=int(slow_id, 16))
        cluster.call(rpc.MaintenanceStub, "MoveLeader", move, cluster.leader())
        wait(lambda: cluster.leader() == "main-0")
        with cluster.writing():
            with disks.throttled(process_of(cluster.get("Pod", "main-0"), "etcd"), device, writes_per_second=8):
                wait(lambda: cluster.condition("DiskHealthy")["status"] == "False", timeout=180)
                assert cluster.condition("DiskHealthy")["message"].startswith("main-0: ")
                wait(lambda: "Lead" in reasons(cluster) and cluster.leader() != "main-0")
                wait(lambda: "EtcdClusterSlowDisk" in {found["metric"]["alertname"] for found in series("ALERTS")})
            successor = cluster.leader()
            wait(lambda: cluster.condition("DiskHealthy")["status"] == "True", timeout=180)
        assert cluster.leader() == successor and reasons(cluster).count("Lead") == 1
        assert int(series("etcd_operator_leader_changes_total")[0]["value"][1]) >= 1
