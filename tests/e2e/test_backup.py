"""Backups are taken, pruned and drilled, and a failure is reported with its cause."""

import pytest
from aetcd import rpc

from tests.support.backups import all_segments, new_keys, sandbox_location, segments_after
from tests.support.node import get, kill_controller, wait


@pytest.mark.long
def test_requests_a_schedule_and_retention(cluster):
    age = cluster.secret("age", identities=new_keys().identities[0] + "\n")
    backup = {"s3": cluster.s3(), "retention": {"keepLast": 2}, "encryptionSecret": age}
    cluster.apply(replicas=1, backup=backup).settled().wait_for("BackupReady", "Unknown", "NoBackupYet")
    names = []
    for n in range(3):
        revision = cluster.put(f"key-{n}")
        done = cluster.finished("backup", f"number-{n}")
        assert done["lastRevision"] == revision and done["lastKey"].endswith(".db.zst.age")
        names.append(done["lastName"])
    assert [b.name for b in sandbox_location(cluster).catalog().backups] == names[1:]

    # A value that comes back is not acted on again.
    cluster.request("backup", "number-0")
    cluster.patch(backup={"schedule": "* * * * *"})
    wait(lambda: cluster.status["backup"]["lastName"] != names[-1])
    assert [b.reason for b in sandbox_location(cluster).catalog().backups][-1] == "schedule"
    assert cluster.status["backup"]["request"] == "number-2"
    cluster.wait_for("BackupReady")


def test_each_failure_is_named_and_the_members_are_untouched(cluster):
    s3 = cluster.s3()
    pods = cluster.apply(replicas=1, backup={"s3": s3}).settled().pod_uids()
    good = cluster.finished("backup", "good")["lastName"]
    wrong = cluster.secret("wrong", AWS_ACCESS_KEY_ID="nobody", AWS_SECRET_ACCESS_KEY="nothing")
    faults = [
        ({"s3": s3, "schedule": "0 0 30 2 *"}, "spec.backup.schedule"),
        ({"s3": s3 | {"credentialsSecret": "absent"}}, "credentialsSecret: Secret 'absent' does not exist"),
        ({"s3": s3 | {"credentialsSecret": ""}}, "--ambient-s3"),
        ({"s3": s3 | {"bucket": "absent"}}, "NoSuchBucket"),
        ({"s3": s3 | {"credentialsSecret": wrong}}, "403 InvalidAccessKeyId"),
    ]
    for backup, cause in faults:
        cluster.apply(replicas=1, backup=backup).wait_for("BackupReady", "False", message=cause)

    failed = cluster.finished("backup", "bad")
    assert failed["lastName"] == good and "403" in failed["lastError"]
    assert "BackupFailed" in dict(cluster.events())
    assert "403" in cluster.finished("restore", "latest")["message"]

    cluster.patch(backup={"s3": s3})
    assert cluster.finished("backup", "mended")["lastName"] > good
    cluster.wait_for("BackupReady")
    assert cluster.pod_uids() == pods


@pytest.mark.alone
def test_a_killed_controller_repeats_nothing_and_misses_no_write(cluster):
    cluster.apply(replicas=1, backup={"s3": cluster.s3(), "continuous": {"interval": "1s"}}).settled()
    cluster.wait_for("BackupReady")
    with cluster.writing():
        cluster.request("backup", "once")
        kill_controller("backup")
        cluster.finished("backup", "once")
    revision = cluster.put("last")

    def reached():
        found = sandbox_location(cluster).catalog()
        return [segment.last for segment in segments_after(found, found.backups[0])][-1:] == [revision] and found

    assert [b.reason for b in wait(reached).backups].count("request") == 1


@pytest.mark.long
def test_a_gap_is_closed_and_a_drill_replays_the_log(cluster):
    s3 = cluster.s3()
    cluster.apply(replicas=1, backup={"s3": s3, "continuous": {"interval": "1s"}}).settled().wait_for("BackupReady")
    first = cluster.status["backup"]["lastName"]
    cluster.patch(backup={"continuous": None})
    wait(lambda: "recoverableFrom" not in cluster.status["backup"])
    missed = cluster.put("missed")
    cluster.call(rpc.KVStub, "Compact", rpc.CompactionRequest(revision=cluster.put("missed too")))
    cluster.patch(backup={"continuous": {"interval": "1s"}})
    wait(lambda: cluster.status["backup"]["lastName"] != first and "ChangeLogGap" in dict(cluster.events()))
    assert "do not cover" in cluster.finished("restore", f"rev:{missed}")["message"]

    revision = cluster.put("logged")
    wait(lambda: all_segments(sandbox_location(cluster).catalog()))
    cluster.patch(backup={"drill": {"schedule": "* * * * *"}})
    assert f"3 keys. The hash at revision {revision} equals" in cluster.wait_for("BackupVerified")["message"]
    wait(lambda: not get("Job", cluster.namespace) and not cluster.get("Secret", "main-drill"))
