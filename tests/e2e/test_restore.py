"""A restore brings back exactly what was asked for, once, and a bad one stops nothing."""

import pytest
from aetcd import rpc

from common.etcd.channels import sync_channel
from common.system import CLOCK
from tests.support.apiserver import api_server_on
from tests.support.backups import all_segments, new_keys, sandbox_location
from tests.support.node import EtcdCluster, get, kill_controller, wait
from tests.support.policies import refusing


def restore(cluster, point):
    done = cluster.finished("restore", point)
    assert done["phase"] == "Succeeded", done
    cluster.settled()
    return done


@pytest.mark.long
def test_to_a_revision_then_undone_then_to_one_from_before_both(cluster):
    age = cluster.secret("age", identities=new_keys().identities[0])
    backup = {"s3": cluster.s3(), "encryptionSecret": age, "continuous": {"interval": "1h"}}
    cluster.apply(replicas=1, backup=backup).settled()
    wait(lambda: cluster.status.get("backup", {}).get("recoverableFrom"))
    first, second, served = cluster.put("first"), cluster.put("second"), cluster.delete("first")

    # The interval is far from over, so the restore has to hurry the log.
    done = restore(cluster, f"rev:{second}")
    assert cluster.keys() == {"first", "second"} and cluster.put("after") > served
    restore(cluster, done["undo"])
    assert cluster.keys() == {"second"}
    assert restore(cluster, f"rev:{first}")["revision"] == first
    assert cluster.keys() == {"first"}
    wait(lambda: not get("Job", cluster.namespace) and not cluster.get("Secret", "main-restore"))


@pytest.mark.long
def test_a_bad_point_fails_before_any_pod_stops(cluster):
    backup = {"s3": cluster.s3(), "encryptionSecret": cluster.secret("age", identities=new_keys().identities[0])}
    pods = cluster.apply(replicas=1, backup=backup).settled().pod_uids()
    assert "there is no backup" in cluster.finished("restore", "latest")["message"]
    taken, store = cluster.finished("backup", "now"), sandbox_location(cluster).store
    store.put(f"{cluster.namespace}/truncated", store.get(taken["lastKey"], 2**20)[:-100])
    points = {
        "2026-01-31T02:40:00": "has no zone",
        "rev:999": "nearest",
        f"s3://backups/{cluster.namespace}/missing": "NoSuchKey",
        f"s3://backups/{cluster.namespace}/truncated": "damaged",
    }
    for point, cause in points.items():
        done = cluster.finished("restore", point)
        assert done["phase"] == "Failed" and cause in done["message"]
    cluster.secret("age", identities=new_keys().identities[0])
    wait(lambda: cluster.status["backup"]["lastName"] != taken["lastName"])  # a new key brings a new backup
    assert "needs the age key" in cluster.finished("restore", taken["lastName"])["message"]
    assert cluster.pod_uids() == pods


@pytest.mark.long
def test_without_quorum_and_in_hibernation(cluster):
    cluster.apply(backup={"s3": cluster.s3()}).settled().put("kept")
    name = cluster.finished("backup", "now")["lastName"]
    cluster.put("later")
    cluster.lose_volumes("main-1", "main-2")
    cluster.wait_for("Ready", "False")
    assert restore(cluster, "latest")["safetyBackup"]
    assert cluster.keys() == {"kept"}
    cluster.assert_members_agree()

    cluster.patch(replicas=0)
    wait(lambda: not cluster.pods())
    assert not restore(cluster, f"{name} --skip-safety-backup").get("safetyBackup")
    assert cluster.patch(replicas=3).settled().keys() == {"kept"}
    assert "SafetyBackupSkipped" in dict(cluster.events())


@pytest.mark.long
def test_a_swap_that_cannot_finish_goes_back_to_the_old_data(cluster):
    no_way_out = {"name": "gate", "env": [{"name": "http_proxy", "value": "http://127.0.0.1:1"}]}
    cluster.apply(
        replicas=1,
        backup={"s3": cluster.s3()},
        podTemplate={"spec": {"initContainers": [no_way_out]}},
        jobPodTemplate={"spec": {"containers": [{"name": "prove", "env": [{"name": "http_proxy", "value": ""}]}]}},
    )
    id = cluster.settled().status["clusterID"]
    cluster.finished("backup", "now")
    cluster.put("after the backup")
    done = cluster.finished("restore", "latest")
    assert done["phase"] == "Failed" and "main-0 cannot build its data: cannot download" in done["message"]
    assert (cluster.settled().keys(), cluster.status["clusterID"]) == ({"after the backup"}, id)


@pytest.mark.long
def test_a_survivor_on_empty_dir(cluster):
    cluster.apply(replicas=2, storage={"persistence": False}, backup={"s3": cluster.s3()}).settled().put("kept")
    cluster.kubectl("delete", "pod", "main-0")
    cluster.wait_for("Ready", "False")
    restore(cluster, "survivor")
    assert cluster.keys() == {"kept"}


def test_rebuild_clone_and_import(cluster, new_namespace):
    manifest = {
        "replicas": 1,
        "storage": {"whenDeleted": "Delete"},
        "backup": {"s3": cluster.s3(), "retention": {"keepLast": 1}},
        "bootstrap": {"restore": {"ifMissing": "Empty"}},
    }
    clone = EtcdCluster(new_namespace(), "clone")
    clone.apply(replicas=1, bootstrap={"restore": {"namespace": cluster.namespace, "name": "main", "s3": clone.s3()}})
    clone.wait_for("RestorePrepared", "False", message="there is no backup")

    cluster.apply(**manifest).settled().put("kept")
    original = cluster.finished("backup", "now")["lastKey"]
    imported = EtcdCluster(cluster.namespace, "imported")
    with sync_channel(cluster.endpoint()) as channel:
        snapshot = b"".join(reply.blob for reply in rpc.MaintenanceStub(channel).Snapshot(rpc.SnapshotRequest()))
    sandbox_location(cluster).store.put(f"{cluster.namespace}/snapshot.db", snapshot)
    source = {"point": f"s3://backups/{cluster.namespace}/snapshot.db", "s3": cluster.s3()}
    imported.apply(replicas=1, version="3.7.5", bootstrap={"restore": source})

    cluster.kubectl("delete", "ec", "main")
    wait(lambda: not cluster.pvcs())
    assert cluster.apply(**manifest).settled().keys() == {"kept"}
    assert cluster.finished("backup", "after")["lastKey"] != original and sandbox_location(cluster).store.get(
        original, 2**20
    )
    assert clone.settled().keys() == imported.settled().keys() == {"kept"}


@pytest.mark.long
def test_an_older_backup_takes_the_password_of_today(cluster):
    def token(password):
        return cluster.call(rpc.AuthStub, "Authenticate", rpc.AuthenticateRequest(name="root", password=password)).token

    security = {"enableAuth": True, "rootPasswordSecret": cluster.secret("old", password="old\n")}
    backup = {"s3": cluster.s3(), "continuous": {"interval": "1s"}}
    cluster.apply(replicas=1, security=security, backup=backup).settled()
    name = cluster.finished("backup", "now")["lastName"]
    with sync_channel(cluster.endpoint()) as channel:
        change = rpc.AuthUserChangePasswordRequest(name="root", password="new")
        rpc.AuthStub(channel).UserChangePassword(change, metadata=[("token", token("old"))])
    cluster.patch(security={"rootPasswordSecret": cluster.secret("new", password="new")}).settled()
    assert restore(cluster, name)["safetyBackup"]
    assert token("new")


@pytest.mark.long
def test_a_running_kube_apiserver_shows_deleted_objects_again(cluster, tmp_path):
    cluster.apply(replicas=1, backup={"s3": cluster.s3(), "continuous": {"interval": "1s"}}).settled()
    cluster.wait_for("BackupReady")
    with api_server_on(cluster, tmp_path) as server:

        def names():
            return server.kubectl("-n", "shop", "get", "configmaps", "-o", "name", check=False).stdout.split()

        server.kubectl("create", "namespace", "shop")
        for name in ("prices", "stock"):
            server.kubectl("-n", "shop", "create", "configmap", name)
        before = names()
        # A change has the time at which the log saw it, so wait until it has seen these.
        revision = cluster.put("marker")
        wait(lambda: any(segment.last >= revision for segment in all_segments(sandbox_location(cluster).catalog())))
        time = CLOCK.now()
        server.kubectl("-n", "shop", "delete", "configmaps", "--all")
        assert names() == []
        restore(cluster, time.isoformat())
        assert wait(names) == before == ["configmap/prices", "configmap/stock"]


@pytest.mark.long
@pytest.mark.alone
def test_once_and_equal_on_all_members_with_controllers_killed_at_each_action(cluster):
    cluster.apply(backup={"s3": cluster.s3()}).settled().put("kept")
    cluster.finished("backup", "now")
    cluster.put("later")
    cluster.request("restore", "latest")
    wait(lambda: get("Job", cluster.namespace))
    kill_controller("backup")
    wait(lambda: cluster.status["record"]["restore"]["phase"] != "Preparing")
    kill_controller("backup")
    kill_controller("cluster")
    restore(cluster, "latest")
    assert cluster.keys() == {"kept"}
    cluster.assert_members_agree()
    assert cluster.status["record"]["epoch"].startswith("2-")
    assert [b.reason for b in sandbox_location(cluster).catalog().backups].count("safety") == 1


@pytest.mark.long
def test_the_data_is_built_while_the_members_serve_or_else_by_their_gates(cluster):
    def built_by_the_gate():
        return '"building": true' in cluster.kubectl("logs", "main-0", "-c", "gate")

    cluster.apply(replicas=1, backup={"s3": cluster.s3()}).settled().put("kept")
    name = cluster.finished("backup", "now")["lastName"]
    restore(cluster, name)
    assert "Staging" in dict(cluster.events()) and not built_by_the_gate()
    attempt = ("patch", "pod/main-0", "--subresource=ephemeralcontainers", "--type=merge", "-p", '{"spec": {}}')
    with refusing(cluster.namespace, "pods/ephemeralcontainers", *attempt):
        restore(cluster, f"{name}#2")
    assert "StagingRefused" in dict(cluster.events()) and built_by_the_gate() and cluster.keys() == {"kept"}
