"""The main job, in a namespace that is governed as one in production is."""

import os

import grpc
import pytest
from aetcd import rpc
from aetcd.rpc import auth_pb2, rpc_pb2

from sandbox.layout import CONTROL_PLANE
from tests.support import pki
from tests.support.archive import backups, contents
from tests.support.backups import new_keys
from tests.support.node import get, wait
from tests.support.webhook import MIRROR, SIDECAR, mutating_webhook

EVERY_MINUTE = "* * * * *"
QUOTA = {
    "requests.cpu": "1",
    "requests.memory": "2Gi",
    "limits.cpu": "8",
    "limits.memory": "4Gi",
    "requests.storage": "24Gi",
    "pods": "5",
    "persistentvolumeclaims": "3",
    "services": "2",
}
LIMITS = {
    "type": "Container",
    "defaultRequest": {"cpu": "50m", "memory": "64Mi"},
    "default": {"cpu": "1", "memory": "512Mi"},
    "max": {"cpu": "2", "memory": "1Gi"},
}


@pytest.fixture
def admitted(cluster):
    """The Pods that the webhook has changed. Every test's namespace enforces `restricted` Pod Security already."""
    for kind, spec in {"ResourceQuota": {"hard": QUOTA}, "LimitRange": {"limits": [LIMITS]}}.items():
        body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "tenant"}, "spec": spec}
        cluster.kubectl("create", "-f-", input=body)
    cluster.kubectl("wait", "resourcequota/tenant", "--for=jsonpath={.status.used.pods}=0", "--timeout=4m")
    with mutating_webhook(cluster.namespace, [CONTROL_PLANE]) as pods:
        yield pods


def auth(cluster, method, **fields):
    return cluster.call(rpc.AuthStub, method, getattr(rpc_pb2, f"Auth{method}Request")(**fields))


def add_user(cluster, name):
    own_keys = auth_pb2.Permission(permType="READWRITE", key=f"{name}/".encode(), range_end=f"{name}0".encode())
    auth(cluster, "RoleAdd", name=name)
    auth(cluster, "RoleGrantPermission", name=name, perm=own_keys)
    auth(cluster, "UserAdd", name=name, options=auth_pb2.UserAddOptions(no_password=True))
    auth(cluster, "UserGrantRole", user=name, role=name)


def leave_garbage(cluster):
    for _ in range(8):
        cluster.put("garbage", os.urandom(2**19))
    cluster.call(rpc.KVStub, "Compact", rpc.CompactionRequest(revision=cluster.delete("garbage"), physical=True))


def test_under_a_quota_and_a_webhook_a_cluster_is_bootstrapped_kept_up_by_its_crons_and_restored(cluster, admitted):
    ca = pki.authority("ca")
    age = cluster.secret("age", identities=new_keys().identities[0])
    cluster.apply(
        security=cluster.lock(ca),
        backup={"s3": cluster.s3(), "encryptionSecret": age, "schedule": EVERY_MINUTE, "continuous": {}},
        defrag={"schedule": EVERY_MINUTE, "minReclaim": "2Mi"},
    ).settled()
    assert len(admitted) == 3

    add_user(cluster, "app")
    leave_garbage(cluster)
    revision, kept = cluster.put("app/kept"), contents(cluster).keys
    name = wait(lambda: [b["name"] for b in backups(cluster, "schedule") if b["revision"] >= revision], pause=3)[0]

    def is_defragmented():
        sizes = [cluster.call(rpc.MaintenanceStub, "Status", rpc.StatusRequest(), m).dbSize for m in cluster.pods()]
        return max(sizes) < 2**21 and cluster.status["defrag"].get("reclaimedBytes")

    wait(is_defragmented, pause=1)
    assert len(admitted) == 3

    cluster.delete("app/kept")
    auth(cluster, "UserDelete", name="app")
    add_user(cluster, "later")
    done = cluster.finished("restore", name)
    assert done["phase"] == "Succeeded" and done["safetyBackup"], done
    assert contents(cluster.settled()).keys == kept
    assert set(auth(cluster, "UserList").users) == {"root", "app"}
    cluster.assert_members_agree()
    cluster.access = ca.issue("app", usages=[pki.CLIENT]).access(ca)
    cluster.put("app/again")
    with pytest.raises(grpc.RpcError, match="permission denied"):
        cluster.put("later/forbidden")

    # One Job and each member once more. The Job's Pod would run, and use up the quota, for as long as its sidecar.
    assert sorted(pod["metadata"]["ownerReferences"][0]["kind"] for pod in admitted) == ["Job", *["StatefulSet"] * 6]
    wait(lambda: len(get("Pod", cluster.namespace)) == 3 and not get("Job", cluster.namespace))
    for pod in cluster.pods().values():
        containers = pod["spec"]["containers"] + pod["spec"]["initContainers"]
        assert containers[0]["name"] == SIDECAR["name"] and all(c["image"].startswith(MIRROR) for c in containers)
