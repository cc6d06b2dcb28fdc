"""Failures heal by themselves, and where they cannot, status says what to do."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import grpc
import pytest
from aetcd import rpc

from tests.support.node import firewall, wait


def replaced(cluster, member, harm):
    """Harms a member and waits for its successor. The others keep their IDs."""
    before = cluster.member_ids()
    harm()
    wait(lambda: cluster.member_ids().get(member) not in (None, before[member]))
    after = cluster.settled().member_ids()
    assert {name for name in before if before[name] != after[name]} == {member}


@contextmanager
def cut_off(cluster, member):
    """Drops every packet to and from a Pod."""
    address = cluster.get("Pod", member)["status"]["podIP"]
    drops = f"ip saddr {address} drop", f"ip daddr {address} drop"
    with firewall("forward", *drops), firewall("output", *drops):
        yield


@pytest.mark.long
@pytest.mark.parametrize("size", [1, 3, 5])
def test_every_pod_is_deleted_at_once(cluster, size):
    pods, id = cluster.apply(replicas=size).settled().pod_uids(), cluster.status["clusterID"]
    with cluster.writing():
        cluster.kubectl("delete", "pods", *pods)
        wait(lambda: len(set(cluster.pod_uids().values()) - set(pods.values())) == size)
        assert cluster.settled().status["clusterID"] == id


def test_each_member_loses_its_data_in_another_way(cluster):
    cluster.apply().settled()

    def wipe():
        shutil.rmtree(cluster.volume("main-1") / "default.etcd")
        cluster.signal("main-1", signal.SIGKILL)

    def corrupt():
        cluster.signal("main-2", signal.SIGSTOP)
        with (cluster.volume("main-2") / "default.etcd/member/snap/db").open("r+b") as database:
            database.write(os.urandom(32768))
        cluster.signal("main-2", signal.SIGKILL)

    with cluster.writing():
        replaced(cluster, "main-0", lambda: cluster.lose_volumes("main-0"))
        replaced(cluster, "main-1", wipe)
        replaced(cluster, "main-2", corrupt)
        replaced(cluster, "main-0", lambda: cluster.request("replace-member", "main-0"))


@pytest.mark.long
def test_a_member_that_is_removed_by_hand_joins_again(cluster):
    cluster.apply().settled()
    victim = next(name for name in cluster.pods() if name != cluster.leader())
    request = rpc.MemberRemoveRequest(ID=int(cluster.member_ids()[victim], 16))

    def remove():
        with suppress(grpc.RpcError):  # etcd refuses until its members have been connected for five seconds
            return cluster.call(rpc.ClusterStub, "MemberRemove", request, cluster.leader())

    with cluster.writing():
        replaced(cluster, victim, lambda: wait(remove))


@pytest.mark.long
def test_a_member_whose_data_silently_differs_is_replaced(cluster):
    cluster.apply(options={"corrupt-check-time": "3s", "feature-gates": "InitialCorruptCheck=false"}).settled()
    cluster.put("key", b"what was written")
    victim = next(name for name in cluster.pods() if name != cluster.leader())
    database = cluster.volume(victim) / "default.etcd/member/snap/db"
    wait(lambda: b"what was written" in database.read_bytes())

    def flip():
        cluster.signal(victim, signal.SIGSTOP)
        with database.open("r+b") as file:
            altered = file.read().replace(b"what was written", b"what was altered")
            file.seek(0)
            file.write(altered)
        cluster.signal(victim, signal.SIGCONT)

    replaced(cluster, victim, flip)
    assert "Disarm" in dict(cluster.events())
    cluster.assert_members_agree()


@pytest.mark.long
def test_an_unreachable_member_is_replaced_only_after_replace_after(cluster):
    ids = cluster.apply().settled().member_ids()
    with cluster.writing(), cut_off(cluster, "main-1"):
        cluster.wait_for("AllMembersReady", "False", message="main-1: it does not answer")
        cluster.patch(recovery={"replaceAfter": "1h"}).wait_for("Synchronized", "False", message="main-1")
        assert cluster.member_ids() == ids
        replaced(cluster, "main-1", lambda: cluster.patch(recovery={"replaceAfter": "5s"}))


@pytest.mark.long
def test_a_lost_majority_waits_and_the_command_in_status_recovers_from_a_restarted_survivor(cluster):
    cluster.apply().settled()
    leader = cluster.leader()
    with cluster.writing():
        revision = cluster.put("last")
        cluster.lose_volumes(*(name for name in cluster.pods() if name != leader))
        message = cluster.wait_for("Ready", "False", "QuorumLost")["message"]
        volume = cluster.volume(leader)
        cluster.kubectl("delete", "pod", leader)
        wait(lambda: (cluster.get("Pod", leader) or {}).get("status", {}).get("phase") == "Running")
        assert cluster.volume(leader) == volume and "restore" not in cluster.status

        subprocess.run(message.partition("writes: ")[2].partition(" (")[0], shell=True, check=True)
        wait(lambda: cluster.status.get("restore", {}).get("phase") == "Succeeded")
        cluster.settled()
    assert cluster.put("next") > revision + 10**9


@pytest.mark.long
def test_recover_takes_the_survivor_and_then_the_latest_backup(cluster):
    cluster.apply(replicas=2, recovery={"onQuorumLoss": "Recover"}, backup={"s3": cluster.s3()}).settled().put(
        "backed up"
    )
    assert "EvenReplicas" in dict(cluster.events())
    cluster.finished("backup", "one")
    cluster.put("later")

    def recovered(point):
        wait(lambda: {"request": point, "phase": "Succeeded"}.items() <= cluster.status.get("restore", {}).items())
        return cluster.settled().keys()

    cluster.lose_volumes("main-0")
    assert recovered("survivor") == {"backed up", "later"}
    cluster.lose_volumes("main-0", "main-1")
    assert "backed up" in recovered("latest")
