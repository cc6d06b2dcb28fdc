"""A release makes clusters and backups, and today's operator takes them over.

Each cluster's story is a generator: the release runs what comes before its `yield`, and today's operator the rest.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest
from aetcd import rpc
from aetcd.rpc import auth_pb2, rpc_pb2

from common.kube.pods import etcd_flags
from sandbox import install
from tests.support import pki
from tests.support.archive import Archive, backups, contents
from tests.support.backups import new_keys
from tests.support.node import EtcdCluster, firewall, wait
from tests.support.releases import RELEASES, files_of


@pytest.fixture(params=RELEASES)
def old_image(request):
    """The release is installed. Whatever the test comes to, those after it get today's operator."""
    files = files_of(request.param, f"The upgrade from {request.param}")
    request.addfinalizer(install.operator)
    return install.operator(files)


@pytest.mark.alone
@pytest.mark.parametrize("is_busy", [False, pytest.param(True, marks=pytest.mark.long)], ids=["calm", "busy"])
def test_an_upgrade_restarts_nothing_repeats_nothing_and_keeps_every_point(old_image, new_namespace, is_busy):
    *stories, under_way = (
        story(EtcdCluster(new_namespace(), story.__name__.replace("_", "-")), old_image)
        for story in (plain_and_busy if is_busy else plain, locked, hibernated, restoring)
    )
    go_on(*stories, under_way)

    # No operator hears a gate, so the restore stands still once it has stopped the members.
    with firewall("forward", "tcp dport 2381 reject with tcp reset"):
        go_on(under_way)
        assert install.operator() != old_image
        go_on(under_way)
    go_on(*stories, under_way)


def go_on(*stories):
    """Runs each to its next `yield`, side by side, since they mostly wait."""
    with ThreadPoolExecutor(len(stories)) as pool:
        list(pool.map(lambda story: next(story, None), stories))


def plain(cluster, old_image):
    archive = Archive(cluster.apply(replicas=3, backup={"s3": cluster.s3()}).settled())
    cluster.put("kept")
    name = archive.back_up()
    cluster.finished("defrag", "old")
    yield from undisturbed(cluster, archive)
    assert_stays_plain(cluster)
    return name


def plain_and_busy(cluster, old_image):
    """After the upgrade it also grows, runs its crons, and is restored there and back."""
    name = yield from plain(cluster, old_image)
    processes = traces(cluster)["processes"]
    crons = {"backup": {"schedule": "* * * * *"}, "defrag": {"schedule": "* * * * *", "minReclaim": 0}}
    before = cluster.status["defrag"]["lastSuccessTime"]
    with cluster.writing():
        cluster.patch(replicas=4, **crons).settled()
        wait(lambda: backups(cluster, "schedule") and cluster.status["defrag"]["lastSuccessTime"] > before)
    assert [image == old_image for image in gates(cluster)] == [True, True, True, False]
    assert traces(cluster)["processes"].items() > processes.items()

    cluster.patch(replicas=3, backup={"suspend": True}, defrag={"suspend": True}).settled()
    with cluster.writing() as acknowledged:
        cluster.request("restore", name).wait_for("Ready", "False", "Restoring")
        replaced = set(acknowledged)
        undo = cluster.finished("restore", name)["undo"]
        acknowledged.clear()
    assert {key for key in cluster.settled().keys() if not key.startswith(("w/", "agreement"))} == {"kept"}
    assert not replaced & cluster.keys()
    assert cluster.finished("restore", undo)["phase"] == "Succeeded"
    assert replaced and replaced <= cluster.settled().keys()
    assert_stays_plain(cluster)


def locked(cluster, old_image):
    keys = new_keys()
    cluster.apply(replicas=1, security=cluster.lock(pki.authority("ca"))).settled()
    cluster.patch(backup=continuous(cluster, keys)).settled()  # only now, or the first backup might lack authentication
    user = rpc_pb2.AuthUserAddRequest(name="app", options=auth_pb2.UserAddOptions(no_password=True))
    cluster.call(rpc.AuthStub, "UserAdd", user)

    archive = Archive(cluster, keys)
    lease = cluster.call(rpc.LeaseStub, "LeaseGrant", rpc.LeaseGrantRequest(TTL=3600)).ID
    archive.log(cluster.put("kept", b"one"))
    archive.back_up()
    first = archive.log(cluster.put("kept", b"two"))
    second = archive.log(cluster.call(rpc.KVStub, "Put", rpc.PutRequest(key=b"\0\xff", lease=lease)).header.revision)
    archive.log(cluster.delete("kept"))
    archive.restore(first)
    archive.log(cluster.put("in the second epoch"))
    pods = cluster.pod_uids()
    cluster.request("restart", "old")
    wait(lambda: cluster.pod_uids() not in ({}, pods))
    cluster.settled().finished("defrag", "old")
    yield from undisturbed(cluster, archive)
    cluster.wait_for("Secured")

    archive.log(cluster.put("after the upgrade"))
    archive.assert_restores("latest")
    archive.restore(second)
    assert set(cluster.call(rpc.AuthStub, "UserList", rpc_pb2.AuthUserListRequest()).users) == {"root", "app"}


def hibernated(cluster, old_image):
    cluster.apply(replicas=1).settled().put("kept")
    before = (contents(cluster), cluster.status["clusterID"])
    cluster.patch(replicas=0).wait_for("Synchronized", reason="Hibernating")
    yield
    touch(cluster).wait_for("Synchronized", reason="Hibernating")
    assert not cluster.pods()
    assert (contents(cluster.patch(replicas=1).settled()), cluster.status["clusterID"]) == before
    assert_stays_plain(cluster)


def restoring(cluster, old_image):
    """It has two more pauses: before its restore is requested, and while that stands still after the upgrade."""
    archive = Archive(cluster.apply(replicas=2, backup={"s3": cluster.s3()}).settled())
    cluster.put("kept")
    name = archive.back_up()
    served = cluster.put("later")
    archive.note()
    yield
    cluster.request("restore", name).wait_for("Restoring")
    wait(lambda: [is_at_gate(pod) for pod in cluster.pods().values()] == [True, True])
    yield
    touch(cluster).wait_for("Restoring")
    assert cluster.status["restore"]["phase"] == "Restoring" and all(map(is_at_gate, cluster.pods().values()))
    yield
    done = cluster.finished("restore", name)
    assert (done["phase"], done["backup"]) == ("Succeeded", name), done
    assert old_image not in gates(cluster.settled())
    assert contents(cluster).keys == archive.points[name] and contents(cluster).revision > served
    cluster.assert_members_agree()
    assert [backup["name"] for backup in backups(cluster, "safety")] == [done["safetyBackup"]]
    archive.note_backups("safety")
    archive.assert_restores(name, done["safetyBackup"])
    assert_stays_plain(cluster)


def assert_stays_plain(cluster):
    """Only a new cluster is closed by default, because the clients of this one have no certificate."""
    cluster.wait_for("Secured", "False", "Open", "spec.security.tls.enabled")
    assert not cluster.status.get("binding") and not cluster.get("Secret", f"{cluster.name}-ca")
    for pod in cluster.pods().values():
        assert not {"cert-file", "peer-cert-file"} & etcd_flags(pod["spec"]).keys()


def continuous(cluster, keys):
    age = cluster.secret("age", identities=keys.identities[0])
    return {"s3": cluster.s3(), "encryptionSecret": age, "continuous": {"interval": "1s"}}


def touch(cluster):
    """A new generation, so that a condition which is current can only be from today's operator."""
    return cluster.patch(annotations={"upgraded": "true"})


def undisturbed(cluster, archive):
    """The upgrade, as every cluster that serves must come through it."""
    archive.note_backups()
    before = traces(cluster)
    yield
    touch(cluster).settled()
    for condition in ("BackupReady", "DefragReady"):
        cluster.wait_for(condition)
    wait(lambda: backups(cluster)[-1]["timeline"] == cluster.status["backup"].get("timeline"))
    archive.assert_restores(*archive.points)
    assert traces(cluster) == before


def traces(cluster):
    """What changes when a member restarts, or a backup, defrag, restart or restore runs."""
    status, pods = cluster.status, cluster.pods()
    return {
        "processes": {name: pod["status"]["containerStatuses"][0]["containerID"] for name, pod in pods.items()},
        "version": status["version"],
        "backups": [backup["name"] for backup in backups(cluster, "request", "safety")],
        "defrag": [status.get("defrag", {}).get(field) for field in ("request", "run", "lastSuccessTime")],
        "restore": [status.get("restore", {}).get(field) for field in ("request", "phase", "safetyBackup")],
        "data": contents(cluster),
    }


def gates(cluster):
    pods = cluster.pods().values()
    return [each["image"] for pod in pods for each in pod["spec"]["initContainers"] if each["name"] == "gate"]


def is_at_gate(pod):
    return any("running" in status["state"] for status in pod["status"].get("initContainerStatuses", []))
