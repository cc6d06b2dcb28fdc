"""A cluster that is moved, cloned, lost or doubled gets its own history back, or is told what to choose."""

import re
import shlex

import pytest

from tests.support.backups import sandbox_location
from tests.support.node import EtcdCluster, kubectl, wait
from tests.support.plugin import plugin, plugin_json

DISPOSABLE = {"replicas": 1, "storage": {"whenDeleted": "Delete"}}


def logged(cluster, **s3):
    return {"s3": cluster.s3(**s3), "continuous": {"interval": "1s"}}


def archived(cluster, key):
    cluster.settled().wait_for("BackupReady")
    revision = cluster.put(key)
    wait(lambda: any(item.get("logUntilRevision", item["revision"]) >= revision for item in ask(cluster, "backups")))
    return revision


def ask(cluster, command, *arguments):
    return plugin_json(command, cluster.name, "-n", cluster.namespace, *arguments)["items"]


def lose(cluster):
    cluster.kubectl("delete", "ec", cluster.name)
    wait(lambda: not cluster.pvcs() and not cluster.pods())


def restore(cluster, point):
    done = cluster.finished("restore", point)
    assert done["phase"] == "Succeeded", done
    cluster.settled()
    return done


def run_offered(message, option):
    """Pastes the command that follows these words."""
    kubectl(*shlex.split(re.search(f"{option}.*?: kubectl (.*?)( ; |$)", message)[1]))


@pytest.mark.long
def test_the_undo_has_every_acknowledged_write_without_a_change_log(cluster):
    cluster.apply(backup={"s3": cluster.s3()}).settled()
    name = cluster.finished("backup", "now")["lastName"]
    with cluster.writing() as acknowledged:
        wait(lambda: len(acknowledged) > 10)
        cluster.request("restore", name)
        wait(lambda: cluster.status["record"]["epoch"].startswith("2-"))
        replaced = set(acknowledged)
        done = restore(cluster, name)
        replaced -= cluster.keys()  # the restored data may have taken a write already
        acknowledged.clear()
    restore(cluster, done.get("undo") or done["safetyBackup"])
    assert len(replaced) > 10 and replaced <= cluster.keys()


@pytest.mark.long
def test_a_hibernating_cluster_is_backed_up_to_its_last_write_before_a_restore(cluster):
    cluster.apply(replicas=1, backup={"s3": cluster.s3()}).settled().put("first")
    name = cluster.finished("backup", "now")["lastName"]
    cluster.put("last")
    cluster.patch(replicas=0).wait_for("Synchronized", reason="Hibernating")
    undo = cluster.finished("restore", name).get("undo")
    assert undo
    cluster.wait_for("Synchronized", reason="Hibernating")
    assert cluster.patch(replicas=1).settled().keys() == {"first"}
    restore(cluster, undo)
    assert cluster.keys() == {"first", "last"}


@pytest.mark.long
def test_a_moved_cluster_keeps_its_history_and_comes_back_with_its_own_data(cluster, new_namespace):
    early = archived(cluster.apply(**DISPOSABLE, backup=logged(cluster)), "early")
    archived(cluster, "before the move")
    moved = EtcdCluster(new_namespace())
    manifest = DISPOSABLE | {"backup": logged(moved), "bootstrap": {"restore": {"namespace": cluster.namespace}}}
    archived(moved.apply(**manifest), "after the move")
    archived(cluster, "only in the source")
    lose(moved)
    assert moved.apply(**manifest).settled().keys() == {"early", "before the move", "after the move"}

    moved.wait_for("BackupReady")
    assert [change["key"] for change in ask(moved, "changes")] == [
        "early",
        r"before\x20the\x20move",
        r"after\x20the\x20move",
    ]
    assert [item["cause"] for item in ask(moved, "timelines")] == ["clone", "rebuild"]
    restore(moved, f"rev:{early}")
    assert moved.keys() == {"early"}


@pytest.mark.long
def test_a_lost_cluster_that_is_applied_again_waits_for_a_decision(cluster):
    manifest = DISPOSABLE | {"backup": logged(cluster)}
    first = archived(cluster.apply(**manifest), "first")
    archived(cluster, "undone")
    restore(cluster, request := f"rev:{first}")
    archived(cluster, "last")
    lose(cluster)

    keys = {"AWS_ACCESS_KEY_ID": "wrong", "AWS_SECRET_ACCESS_KEY": "wrong"}
    wrong = {"s3": cluster.s3(credentialsSecret=cluster.secret("wrong", **keys))}
    cluster.apply({"restore": request}, **manifest | {"backup": wrong}).wait_for(
        "Synchronized", "False", "StoreUnavailable"
    )
    waiting = cluster.apply({"restore": request}, **manifest).wait_for("Ready", "False", "BackupsExist")
    run_offered(waiting["message"], "newest state")
    assert cluster.settled().keys() == {"first", "last"}
    old = wait(lambda: cluster.status["backup"].get("timeline"))
    archived(cluster, "after the rebuild")
    lose(cluster)

    waiting = cluster.apply({"restore": request}, **manifest).wait_for("Ready", "False", "BackupsExist")
    assert "has run before" in cluster.status["restore"]["message"]
    run_offered(waiting["message"], "start empty")
    assert cluster.settled().keys() == set()
    restore(cluster, f"latest --timeline={old}")
    assert cluster.keys() == {"first", "last", "after the rebuild"}


@pytest.mark.long
def test_two_writers_each_restore_their_own_and_a_rebuild_asks_which(cluster, new_namespace):
    archived(cluster.apply(**DISPOSABLE, backup=logged(cluster)), "shared")
    # Only in another Kubernetes could it have the same name. A prefix cannot stand in, so its objects are copied.
    twin, location = EtcdCluster(new_namespace()), sandbox_location(cluster)
    archived(twin.apply(**DISPOSABLE, backup=logged(twin)), "foreign")
    other = sandbox_location(twin)
    for entry in other.store.scan(other.root):
        location.store.put(entry.key.replace(other.root, location.root), other.store.get(entry.key, 2**20))

    cluster.finished("backup", "now")
    cluster.wait_for("BackupReady", "False", "SecondWriter")
    restore(cluster, "latest")
    assert cluster.keys() == {"shared"}
    own = wait(lambda: (timeline := ask(cluster, "timelines")[1])["backups"] and timeline["id"])
    lose(cluster)
    waiting = cluster.apply(**DISPOSABLE, backup=logged(cluster), bootstrap={"restore": {}})
    run_offered(waiting.wait_for("Ready", "False", "BackupsExist")["message"], f"timeline {own}")
    assert cluster.settled().keys() == {"shared"}
    cluster.wait_for("BackupReady")
    assert "└─" in plugin("timelines", "main", "-n", cluster.namespace).stdout
