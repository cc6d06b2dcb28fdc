"""A cluster with two stores, each a real server, of which one is lost."""

import os

import pytest

from tests.support import stores
from tests.support.backups import new_keys
from tests.support.node import wait
from tests.support.plugin import plugin

pytestmark = pytest.mark.long


def backup_to(cluster, first, copy):
    secret = cluster.secret("age", identities=new_keys().identities[0])
    copies = [{"name": "far"} | copy.spec]
    return first.spec | {"copies": copies, "continuous": {"interval": "2s"}, "encryptionSecret": secret}


def has_revision(server, revision):
    return any(int(name.split("/")[-1].split("-")[1]) >= revision for name in server.names("/changes/"))


def lose(cluster):
    cluster.kubectl("delete", "etcdcluster", cluster.name)
    cluster.kubectl("delete", "pvc,pods", "--all", "--now")


def fill_several_parts(cluster):
    for number in range(10):
        cluster.put(f"large/{number}", os.urandom(2**20))


def test_the_first_store_is_lost_and_then_the_cluster_and_the_store_returns(cluster, tmp_path):
    with stores.minio(cluster, tmp_path / "a", "east") as east, stores.minio(cluster, tmp_path / "b", "west") as west:
        backup = backup_to(cluster, east, west)
        cluster.apply(replicas=1, backup=backup).settled().wait_for("BackupReady")
        fill_several_parts(cluster)
        name = cluster.finished("backup", "both")["lastName"]
        revision = cluster.put("before")
        wait(lambda: has_revision(west, revision) and len(west.names(name)) == 2)
        cluster.wait_for("CopiesReady")

        with east.cut_off():
            revision = cluster.put("while the store is lost")
            wait(lambda: has_revision(west, revision))
            taken = cluster.finished("backup", "one")
            assert not taken.get("lastError") and len(west.names(taken["lastName"])) == 2
            cluster.wait_for("CopiesReady", "False", "StoreUnavailable", "The first store")
            cluster.wait_for("BackupReady")
            listed = plugin("backups", cluster.name, "-n", cluster.namespace)
            assert taken["lastName"] in listed.stdout and "without the first store" in listed.stderr

            revision = cluster.put("last")
            wait(lambda: has_revision(west, revision))
            written = cluster.keys()
            lose(cluster)
            cluster.apply(replicas=1, backup=backup, bootstrap={"restore": {"point": "latest --accept-loss"}}).settled()
            assert cluster.keys() == written
            assert "StoreLeftOut" in dict(cluster.events())
            cluster.wait_for("BackupReady")

        cluster.wait_for("CopiesReady")
        wait(lambda: east.names() == west.names())


def test_azure_is_restored_from_as_the_first_store_and_as_a_copy(cluster, tmp_path):
    with stores.azurite(cluster, tmp_path / "a", "blobs") as azure, stores.minio(cluster, tmp_path / "b", "s3") as s3:
        cluster.apply(replicas=1, backup=azure.spec | {"continuous": {"interval": "2s"}}).settled()
        fill_several_parts(cluster)
        assert not cluster.finished("backup", "first").get("lastError")
        revision = cluster.put("kept")
        kept = cluster.keys()
        cluster.put("undone")
        assert cluster.finished("restore", f"rev:{revision}")["phase"] == "Succeeded"
        assert cluster.settled().keys() == kept

        backup = backup_to(cluster, s3, azure)
        cluster.apply(replicas=1, backup=backup).wait_for("CopiesReady")
        name = cluster.finished("backup", "second")["lastName"]
        revision = cluster.put("copied")
        wait(lambda: has_revision(azure, revision) and len(azure.names(name)) == 2)
        for number, source in enumerate(("", " from the copy far")):
            cluster.request("drill", number)
            cluster.wait_for("BackupVerified", message=f"Restored {name}{source} up to")

        with s3.cut_off():
            lose(cluster)
            cluster.apply(replicas=1, backup=backup, bootstrap={"restore": {"point": "latest --accept-loss"}}).settled()
            assert cluster.keys() == kept | {"copied"}
