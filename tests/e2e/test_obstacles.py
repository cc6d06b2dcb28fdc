"""What other people's clusters put in the way: quotas, sidecars, Pods that do not end, copied and reverted volumes."""

import json
import shutil

import pytest
from aetcd import rpc

from common.api.names import GROUP
from tests.support.node import EtcdCluster, get, kubectl, wait
from tests.support.policies import refusing

pytestmark = pytest.mark.long


def quota(cluster, **hard):
    body = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "quota"}, "spec": {"hard": hard}}
    cluster.kubectl("apply", "-f-", input=body)
    wait(lambda: cluster.get("ResourceQuota", "quota")["status"].get("hard") == hard)


def restore_ends(cluster):
    return wait(lambda: (found := cluster.status.get("restore", {})).get("phase") in ("Succeeded", "Failed") and found)


def finalizers(cluster, member, *names):
    cluster.kubectl("patch", "pod", member, "--type=merge", "-p", json.dumps({"metadata": {"finalizers": names}}))


def test_a_refused_service_and_a_wrong_option_stop_neither_bootstrap_nor_growth_nor_healing(cluster):
    quota(cluster, **{"services.nodeports": "0"})
    labels = {"statefulset.kubernetes.io/pod-name": "x", f"{GROUP}/serving": "no"}
    cluster.apply(replicas=1, serviceTemplate={"spec": {"type": "NodePort"}}, labels=labels).wait_for("Ready")
    cluster.wait_for("Synchronized", "False", "ObjectRefused", "Service main")
    assert f"{GROUP}/serving" in dict(cluster.events())["ReservedKey"]

    ids = cluster.patch(replicas=3, options={"data-dir": "/tmp"}).wait_for("AllMembersReady") and cluster.member_ids()
    cluster.lose_volumes("main-1")
    wait(lambda: cluster.member_ids().get("main-1") not in (None, ids["main-1"]))
    cluster.wait_for("AllMembersReady")
    cluster.wait_for("Synchronized", "False", "InvalidSpec", "the operator owns this flag")

    quota(cluster, **{"services.nodeports": "2"})
    cluster.patch(options=None).settled().put("through the Service")


def test_a_sidecar_that_exits_stops_the_rollout_at_one_member_and_can_be_taken_away(cluster):
    before = cluster.apply().settled().pod_uids()
    confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    sidecar = {
        "name": "sidecar",
        "image": "localhost/busybox:1",
        "command": ["sleep", "6"],
        "securityContext": confined,
    }

    def exits():
        statuses = (s for pod in cluster.pods().values() for s in pod["status"].get("containerStatuses", []))
        return max(status["restartCount"] for status in statuses)

    with cluster.writing():
        cluster.patch(podTemplate={"spec": {"containers": [sidecar]}})
        wait(lambda: exits() >= 2)
        assert len(set(cluster.pod_uids().values()) - set(before.values())) == 1
        cluster.patch(podTemplate=None).settled()


def test_a_lone_member_whose_flag_shuts_its_port_gets_the_corrected_spec(cluster):
    cluster.apply(replicas=1).settled().put("kept")
    cluster.patch(options={"max-request-bytes": 1}).wait_for("Ready", "Unknown", "Unreachable")
    assert cluster.patch(options=None).settled().keys() == {"kept"}


def test_a_restore_that_a_pod_holds_up_is_called_off_or_gives_up_with_the_old_data(cluster):
    cluster.apply(backup={"s3": cluster.s3()}).settled()
    cluster.finished("backup", "now")
    cluster.put("after the backup")
    for end in ("cancelled", "does not stop"):
        finalizers(cluster, "main-2", "example.com/hold")
        try:
            cluster.request("restore", f"latest#{end}").wait_for("Ready", "False", "Restoring")
            if end == "cancelled":
                cluster.kubectl("annotate", "ec", "main", f"{GROUP}/restore-")
            assert end in restore_ends(cluster)["message"]
            cluster.wait_for("Ready")
            assert cluster.keys("main-0") == {"after the backup"}
        finally:
            finalizers(cluster, "main-2")
        cluster.settled()


def test_a_gate_that_runs_out_of_memory_is_found_out_by_the_job_or_gives_the_old_data_back(cluster):
    gate = {"name": "gate", "resources": {"limits": {"memory": "64Mi"}}}
    cluster.apply(replicas=1, backup={"s3": cluster.s3()}, podTemplate={"spec": {"initContainers": [gate]}})
    cluster.patch(options={"max-txn-ops": 5000}).settled()
    for batch in [*range(40)] * 2:  # a replay holds every key in memory that was rewritten
        puts = [rpc.PutRequest(key=b"%d/%0200d" % (batch, n)) for n in range(5000)]
        cluster.call(rpc.KVStub, "Txn", rpc.TxnRequest(success=[rpc.RequestOp(request_put=put) for put in puts]))
    cluster.patch(backup={"continuous": {"interval": "1s"}})
    wait(lambda: cluster.status.get("backup", {}).get("recoverableFrom"))
    point, pods = f"rev:{cluster.put('logged')}", cluster.pod_uids()
    cluster.put("after the point")
    cluster.request("restore", point)
    wait(lambda: cluster.condition("RestorePrepared").get("reason") in ("Retrying", "Refused"))
    assert cluster.pod_uids() == pods

    cluster.patch(
        jobPodTemplate={"spec": {"containers": [{"name": "prove", "resources": {"limits": {"memory": "1Gi"}}}]}}
    )
    attempt = ("patch", "pod/main-0", "--subresource=ephemeralcontainers", "--type=merge", "-p", '{"spec": {}}')
    with refusing(cluster.namespace, "pods/ephemeralcontainers", *attempt):  # so that the gate has to build the data
        done = cluster.finished("restore", f"{point}#2")
    assert done["phase"] == "Failed" and "main-0" in done["message"]
    assert cluster.settled().call(rpc.KVStub, "Range", rpc.RangeRequest(key=b"after the point")).count == 1


def test_a_restore_goes_on_when_its_cluster_is_made_again_halfway(cluster):
    spec = {"replicas": 1, "backup": {"s3": cluster.s3()}}
    cluster.apply(**spec).settled().put("kept")
    cluster.finished("backup", "now")
    cluster.put("after the backup")
    finalizers(cluster, "main-0", "example.com/hold")
    cluster.request("restore", "latest").wait_for("Ready", "False", "Restoring")
    cluster.kubectl("delete", "ec", "main")
    finalizers(cluster, "main-0")
    wait(lambda: not (cluster.pods() or cluster.get("StatefulSet") or cluster.get("Secret", "main-restore")))
    assert restore_ends(cluster.apply(**spec))["phase"] == "Succeeded"
    assert cluster.settled().keys() == {"kept"}


def copy_claims(original, copy, with_record):
    node = {"volume.kubernetes.io/selected-node": get("Node", "")[0]["metadata"]["name"]}
    for member in original.pods():
        pvc = original.pvcs()[f"data-{member}"]
        record = {key: value for key, value in pvc["metadata"]["annotations"].items() if key.startswith(GROUP)}
        metadata = {key: pvc["metadata"][key] for key in ("name", "labels")}
        metadata["annotations"] = node | (record if with_record else {})
        spec = {key: pvc["spec"][key] for key in ("accessModes", "resources")}
        copy.kubectl(
            "create",
            "-f-",
            input={"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec},
        )
        wait(lambda member=member: copy.pvcs()[f"data-{member}"]["spec"].get("volumeName"))
        shutil.copytree(original.volume(member), copy.volume(member), dirs_exist_ok=True)
        copy.volume(member).chmod(0o755)  # so that the kubelet gives the files to the Pod's group again


@pytest.mark.parametrize("with_record", [True, False])
def test_a_copied_namespace_leaves_the_original_alone_and_becomes_a_cluster_of_its_own(
    cluster, new_namespace, with_record
):
    cluster.apply().settled().put("copied")
    copy_claims(cluster, copy := EtcdCluster(new_namespace()), with_record)
    with cluster.writing():
        message = copy.apply().wait_for("Ready", "False", "CopiedData", f"{cluster.namespace}/main")["message"]
        assert all(
            "running" not in pod["status"].get("containerStatuses", [{}])[0].get("state", {})
            for pod in copy.pods().values()
        )
        kubectl(*message.partition("kubectl ")[2].replace("'", "").split())
        assert restore_ends(copy)["phase"] == "Succeeded"
        copy.settled().put("only in the copy")
    assert copy.keys() == {"copied", "only in the copy"} and "only in the copy" not in cluster.keys()


def test_latest_is_the_live_history_after_a_volume_was_put_back(cluster, tmp_path):
    def asleep(action):
        cluster.patch(replicas=0).wait_for("Synchronized", "True", "Hibernating")
        action(cluster.volume("main-0") / "default.etcd")
        cluster.patch(replicas=1).settled()

    def put_back(data):
        shutil.rmtree(data)
        shutil.copytree(tmp_path / "copy", data)
        for path in (data, *data.rglob("*")):
            shutil.chown(path, 65532, 65532)

    cluster.apply(replicas=1, backup={"s3": cluster.s3(), "continuous": {"interval": "1s"}}).settled().put("shared")
    asleep(lambda data: shutil.copytree(data, tmp_path / "copy"))
    for n in range(10):
        cluster.put(f"abandoned/{n}")
    abandoned = cluster.finished("backup", "abandoned")["lastName"]
    asleep(put_back)
    for n in range(4):
        cluster.put(f"live/{n}")
    assert cluster.finished("restore", "latest")["phase"] == "Succeeded"
    assert cluster.settled().keys() == {"shared", *(f"live/{n}" for n in range(4))}
    assert cluster.finished("restore", abandoned)["phase"] == "Succeeded"
    assert cluster.settled().keys() == {"shared", *(f"abandoned/{n}" for n in range(10))}
