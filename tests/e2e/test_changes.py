"""Every change to the spec converges while a client keeps writing."""

import signal

import pytest
from aetcd import rpc

from tests.support.node import wait


def memory(limit):
    return {"spec": {"containers": [{"name": "etcd", "resources": {"limits": {"memory": limit}}}]}}


def restarts(cluster):
    return [message.split()[1].rstrip(",") for reason, message in cluster.events() if reason == "Restart"]


@pytest.mark.long
def test_shrinking_past_the_leader_reuses_no_volume_and_hibernation_keeps_the_data(cluster):
    cluster.apply().settled()
    old_pvcs = {pvc["metadata"]["uid"] for name, pvc in cluster.pvcs().items() if name != "data-main-0"}
    if cluster.leader() != "main-2":
        move = rpc.MoveLeaderRequest(targetID=int(cluster.member_ids()["main-2"], 16))
        cluster.call(rpc.MaintenanceStub, "MoveLeader", move, cluster.leader())
    with cluster.writing() as acknowledged:
        cluster.kubectl("scale", "ec/main", "--replicas=1")
        cluster.settled()
        wait(lambda: list(cluster.pods()) == ["main-0"] and list(cluster.pvcs()) == ["data-main-0"])
        wait(lambda: cluster.get("PodDisruptionBudget")["spec"]["minAvailable"] == 1)
        assert "Lead" in dict(cluster.events())

        cluster.patch(replicas=0).wait_for("Synchronized", "True", "Hibernating")
        assert not cluster.pods() and cluster.condition("Ready")["reason"] == "Hibernating"
        cluster.patch(replicas=5)
        wait(lambda: cluster.status["clusterSize"] == 2)
        cluster.patch(replicas=3).settled()
        wait(lambda: len(cluster.pods()) == 3)
        before = len(acknowledged)
        wait(lambda: len(acknowledged) > before)
    assert not old_pvcs & {pvc["metadata"]["uid"] for pvc in cluster.pvcs().values()}


@pytest.mark.long
def test_a_rollout_stops_at_a_bad_image_waits_for_an_ill_member_and_takes_the_leader_last(cluster):
    first = cluster.apply().settled().pod_uids()
    with cluster.writing():
        cluster.patch(image="localhost/no-such-image:v3.6.18").wait_for(
            "Synchronized", "False", message="cannot be pulled"
        )
        assert sum(uid != first[name] for name, uid in cluster.pod_uids().items()) == 1
        assert cluster.condition("Ready")["status"] == "True"
        second = cluster.patch(image=None).settled().pod_uids()
        assert sum(uid != first[name] for name, uid in second.items()) == 1

        cluster.patch(paused=True, podTemplate=memory("1Gi")).wait_for("Synchronized", "False", "Paused")
        cluster.signal("main-0", signal.SIGSTOP)
        cluster.wait_for("AllMembersReady", "False", message="main-0")
        wait(lambda: cluster.leader() != "main-0")
        assert cluster.pod_uids() == second
        leader, earlier = cluster.leader(), len(restarts(cluster))
        cluster.patch(paused=False)
        wait(lambda: "deletionTimestamp" in cluster.get("Pod", "main-0")["metadata"])
        cluster.signal("main-0", signal.SIGKILL)
        cluster.settled()
        order = restarts(cluster)[earlier:]
        assert (len(order), order[0], order[-1]) == (3, "main-0", leader)


@pytest.mark.long
def test_a_lone_member_restarts_on_request_grows_in_place_and_moves_to_another_class(cluster):
    pods = cluster.apply(replicas=1, storage={"storageClass": "fast", "size": "1Gi"}).settled().pod_uids()
    pvc = cluster.pvcs()["data-main-0"]["metadata"]["uid"]
    with cluster.writing():
        cluster.request("restart", "once")
        wait(lambda: cluster.pod_uids().get("main-0", pods["main-0"]) != pods["main-0"])
        grown = cluster.patch(storage={"size": "2Gi"}).settled().pvcs()["data-main-0"]
        assert (grown["metadata"]["uid"], grown["status"]["capacity"]["storage"]) == (pvc, "2Gi")

        cluster.patch(storage={"storageClass": "local-path"}).settled()
        wait(lambda: list(cluster.pods()) == ["main-0"])
        assert cluster.pvcs()["data-main-0"]["spec"]["storageClassName"] == "local-path"
        cluster.patch(storage={"size": "3Gi"}).settled()
        wait(lambda: list(cluster.pods()) == ["main-0"])
        assert cluster.pvcs()["data-main-0"]["status"]["capacity"]["storage"] == "3Gi"
    assert restarts(cluster) == ["main-0", "main-0"]


@pytest.mark.long
def test_an_empty_dir_cluster_survives_a_wrong_first_spec_and_keeps_its_data_in_a_rollout(cluster):
    cluster.apply(replicas=1, storage={"emptyDir": {}}, options={"listen-client-http-urls": 1})
    cluster.wait_for("Ready", "False", message="listen-client-http-urls")
    cluster.patch(options=None).settled()
    with cluster.writing():
        cluster.patch(podTemplate=memory("1Gi")).settled()
        wait(lambda: list(cluster.pods()) == ["main-0"])
    assert cluster.get("Pod", "main-0")["spec"]["containers"][0]["resources"]["limits"] == {"memory": "1Gi"}


@pytest.mark.long
def test_an_unsafe_version_is_refused_and_a_safe_one_waits_for_its_backup(cluster):
    failing = {"backup": {"s3": cluster.s3(bucket="missing")}, "bootstrap": {"empty": True}}
    pods = cluster.apply(replicas=1, version="v3.5.12", **failing).settled().pod_uids()
    cluster.patch(version="v3.6.18").wait_for("Synchronized", "False", "UnsafeVersion", "First run v3.5.32")
    cluster.patch(version="v3.7.5").wait_for("Synchronized", "False", "UnsafeVersion", "then v3.6.11")
    cluster.patch(version="v3.5.37").wait_for("Synchronized", "False", "AwaitingBackup")
    cluster.wait_for("BackupReady", "False", message="missing")
    assert cluster.pod_uids() == pods

    with cluster.writing():
        status = cluster.patch(backup={"s3": {"bucket": "backups"}}).settled().status
        assert (status["version"], bool(status["backup"]["lastName"])) == ("v3.5.37", True)
        assert cluster.patch(version="v3.6.18").settled().status["version"] == "v3.6.18"
        assert cluster.patch(version="v3.5.37").settled().status["version"] == "v3.5.37"


@pytest.mark.long
@pytest.mark.parametrize(("newer", "older"), [("v3.7.5", "v3.6.18"), ("v3.6.18", "v3.5.37")])
def test_members_can_join_in_the_middle_of_a_downgrade(cluster, newer, older):
    with cluster.apply(version=newer, storage={"persistence": False}).settled().writing():
        assert cluster.patch(version=older).settled().status["version"] == older
