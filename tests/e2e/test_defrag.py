"""Space looks after itself: runs on request and on schedule, and rescues."""

import os
import signal

import grpc
import pytest
from aetcd import rpc

from common.api.names import SERVING
from common.etcd.channels import sync_channel
from common.kube.pods import container_status
from tests.support.node import kill_controller, wait

MIB = 1024**2
SMALL = {"quota-backend-bytes": 16 * MIB}


def write(cluster, keys):
    """False once NOSPACE refuses a write."""
    with sync_channel(cluster.endpoint()) as channel:
        try:
            for key in keys:
                rpc.KVStub(channel).Put(rpc.PutRequest(key=key, value=os.urandom(MIB // 8)), 60, wait_for_ready=True)
        except grpc.RpcError as error:
            if "database space exceeded" not in error.details():
                raise
            return False
    return True


def distinct(count):
    return [b"fill/" + os.urandom(8).hex().encode() for _ in range(count)]


def fill_with_live_data(cluster):
    """The first alarm may leave free pages, which a rescue gives back."""
    return wait(lambda: not write(cluster, distinct(1000)) and is_full(cluster))


def is_full(cluster):
    condition = cluster.condition("SpaceAvailable")
    return condition.get("reason") == "QuotaFull" and condition["message"]


def delete_filling(cluster):
    return cluster.call(rpc.KVStub, "DeleteRange", rpc.DeleteRangeRequest(key=b"fill/", range_end=b"fill0"))


def delete_and_compact(cluster):
    revision = delete_filling(cluster).header.revision
    cluster.call(rpc.KVStub, "Compact", rpc.CompactionRequest(revision=revision, physical=True))


def sizes(cluster):
    return [cluster.call(rpc.MaintenanceStub, "Status", rpc.StatusRequest(), name).dbSize for name in cluster.pods()]


def processes(cluster):
    return {name: container_status(pod, "etcd")["containerID"] for name, pod in cluster.pods().items()}


def turns(cluster):
    return [message.split()[0] for reason, message in cluster.events() if reason == "Defragmented"]


def out_of_service(cluster):
    return [name for name, pod in cluster.pods().items() if pod["metadata"]["labels"][SERVING] != "true"]


@pytest.mark.long
def test_a_cluster_filled_by_overwrites_takes_writes_again_within_a_minute(cluster):
    cluster.apply(options=SMALL, backup={"s3": cluster.s3(), "continuous": {}}).settled().wait_for("BackupReady")
    before = processes(cluster)
    cluster.put("precious")
    assert not write(cluster, [b"same"] * 1000)

    wait(lambda: write(cluster, [b"same"]), timeout=60)
    cluster.wait_for("SpaceAvailable")
    # The files differ in size. A member that still had room gets a run of its own, if it is near the quota.
    wait(lambda: max(sizes(cluster)) < 0.8 * 16 * MIB, timeout=60)
    cluster.wait_for("DefragReady", reason="Succeeded")
    shrunk = [name for name, size in zip(cluster.pods(), sizes(cluster), strict=True) if size < 2 * MIB]
    assert sorted(turns(cluster)) == shrunk and cluster.status["defrag"]["reclaimedBytes"] > 10 * MIB
    assert cluster.keys() == {"precious", "same"} and processes(cluster) == before and not out_of_service(cluster)


def test_live_data_that_fills_the_quota_is_named_and_waits_for_room(cluster):
    cluster.apply(replicas=1, version="v3.5.12", options=SMALL, backup={"s3": cluster.s3()}).settled()
    before = processes(cluster)
    assert "spec.options.quota-backend-bytes" in fill_with_live_data(cluster)
    rescues = len(turns(cluster))
    assert len(cluster.keys()) > 100 and cluster.finished("backup", "while-full")["lastRevision"] > 100
    # The request is answered after the passes in which a loop would have shown.
    cluster.finished("defrag", "while-full")
    assert len(turns(cluster)) == rescues + 1 and not write(cluster, [b"more"])

    delete_filling(cluster)
    cluster.wait_for("SpaceAvailable")
    assert write(cluster, [b"more"]) and processes(cluster) == before

    fill_with_live_data(cluster)
    cluster.patch(options={"quota-backend-bytes": 64 * MIB}).settled().wait_for("SpaceAvailable")
    assert write(cluster, [b"more"])


@pytest.mark.long
def test_a_member_near_its_quota_is_rescued_before_the_alarm_whatever_the_schedule(cluster):
    cluster.apply(replicas=1, options=SMALL, defrag={"schedule": "0 0 30 2 *"}).settled()
    cluster.wait_for("DefragReady", "False", "InvalidSpec", "spec.defrag.schedule")
    while sizes(cluster)[0] < 13.2 * MIB:
        assert write(cluster, distinct(2))
    delete_and_compact(cluster)
    wait(lambda: sizes(cluster)[0] < MIB)
    assert "NoSpace" not in dict(cluster.events())


@pytest.mark.long
def test_a_request_that_keeps_failing_ends_with_the_cause(cluster):
    cluster.apply(replicas=1).settled()
    directory = cluster.volume("main-0") / "default.etcd/member/snap"
    directory.chmod(0o500)
    cluster.request("defrag", "doomed").wait_for("DefragReady", "False", "Retrying", "permission denied")
    assert "lastSuccessTime" not in cluster.finished("defrag", "doomed")
    cluster.wait_for("DefragReady", "False", "Failed", "main-0 failed")

    directory.chmod(0o700)
    assert "lastSuccessTime" in cluster.finished("defrag", "mended")
    cluster.wait_for("DefragReady", reason="Succeeded")


@pytest.mark.long
@pytest.mark.alone
def test_a_run_waits_for_an_ill_member_and_resumes_after_a_crash(cluster):
    cluster.apply().settled()
    write(cluster, distinct(40))
    delete_and_compact(cluster)
    leader = cluster.leader()
    first, second = sorted(set(cluster.pods()) - {leader})

    cluster.signal(second, signal.SIGSTOP)
    try:
        cluster.request("defrag", "now").wait_for("DefragReady", reason="Waiting", message=f"{second} is not healthy")
    finally:
        cluster.signal(second, signal.SIGCONT)
    assert not turns(cluster)

    with cluster.writing():
        wait(lambda: out_of_service(cluster) == [second])
        kill_controller("defrag")
        assert cluster.finished("defrag", "now")["reclaimedBytes"] > 9 * MIB  # the crash may hide one of three
    assert turns(cluster) == [first, second, leader]
    assert max(sizes(cluster)) < 2 * MIB and not out_of_service(cluster)


@pytest.mark.long
def test_with_move_clients_each_member_restarts_out_of_the_service_before_its_turn(cluster):
    before = cluster.apply(defrag={"moveClients": True}).settled().pod_uids()
    with cluster.writing():
        cluster.finished("defrag", "now")
    assert sorted(turns(cluster)) == sorted(before) and not out_of_service(cluster)
    assert not set(before.values()) & set(cluster.settled().pod_uids().values())

    before = cluster.patch(podDisruptionBudgetTemplate={"spec": {"minAvailable": 3}}).settled().pod_uids()
    cluster.finished("defrag", "again")
    assert len(turns(cluster)) == 6 and cluster.pod_uids() == before
