"""The maintenance window, a stuck member, and the plugin's commands for a cluster that runs."""

import json
import tarfile
from functools import partial

import pytest

from tests.support.backups import new_keys
from tests.support.etcd import etcd_cluster
from tests.support.node import EtcdCluster, get, kubectl, wait
from tests.support.plugin import plugin, plugin_json

pytestmark = pytest.mark.long
NEVER, ALWAYS = {"schedule": "0 0 29 2 *", "duration": "1m"}, {"schedule": "* * * * *", "duration": "1h"}


def test_an_upgrade_waits_for_its_window_and_requests_do_not(cluster):
    run = partial(plugin, "-n", cluster.namespace)
    ids, pods = cluster.apply(maintenance=NEVER).settled().member_ids(), cluster.pod_uids()
    with cluster.writing():
        cluster.patch(version="v3.7.5").wait_for("Synchronized", "False", "AwaitingWindow", "-02-29T00:00:00Z")
        assert cluster.status["maintenance"]["pending"] == ["the change of etcd to v3.7.5"]
        assert "v3.7.5" in run("restart", "main", "--dry-run").stdout
        assert "nothing was changed" in run("replace", "main", "main-1", input="n\n", code=1).stderr
        assert "not a member" in run("replace", "main", "main-7", code=1).stderr
        assert cluster.pod_uids() == pods

        run("replace", "main", "main-1", "--yes")
        assert cluster.member_ids()["main-1"] != ids["main-1"] and cluster.status["version"] == "v3.6.18"
        assert cluster.patch(maintenance=ALWAYS).settled().status["version"] == "v3.7.5"

        pods = cluster.patch(maintenance=NEVER).settled().pod_uids()
        run("restart", "main", "--yes")
        assert not set(pods.values()) & set(cluster.pod_uids().values()) and cluster.is_settled()
    listed = kubectl("etcd", "ctl", "main", "-n", cluster.namespace, "--", "endpoint", "health", "--cluster", "-wjson")
    assert listed.count('"health":true') == 3


def test_a_stuck_cluster_warns_is_listed_first_and_is_reported_without_secrets(cluster, tmp_path):
    variable = {"name": "etcd", "env": [{"name": "TOKEN", "value": "hidden-1"}]}
    cluster.apply(replicas=1, podTemplate={"spec": {"containers": [variable]}}).settled().put("key", b"hidden-2")
    stuck = EtcdCluster(cluster.namespace, "stuck").apply(replicas=1, image="localhost/absent:v3.6.18")
    stuck.wait_for("Synchronized", "False", "MemberStuck", "cannot be pulled")
    wait(lambda: [e for e in get("Event", cluster.namespace) if (e["type"], e["reason"]) == ("Warning", "MemberStuck")])
    first, second = plugin_json("list", "-n", cluster.namespace)["items"]
    assert (first["name"], first["health"], second["health"]) == ("stuck", "Down", "Healthy")
    assert 0 < second["sizeBytes"] < second["quotaBytes"] and cluster.namespace in plugin("list", "-A").stdout

    plugin("report", "main", "-n", cluster.namespace, "-o", path := tmp_path / "report.tar.gz")
    with tarfile.open(path) as archive:
        files = {entry.name.partition("/")[2]: archive.extractfile(entry).read() for entry in archive}
    assert b"TOKEN" in files["Pods.yaml"] and b"ready to serve" in files["logs/main-0.etcd.log"]
    assert b"Bootstrapping" in b"".join(text for name, text in files.items() if "etcd-operator" in name)
    assert b"hidden-" not in b"".join(files.values())


def test_a_kept_backup_outlives_retention_and_is_exported_when_the_cluster_is_gone(cluster, tmp_path):
    run, data = partial(plugin, "-n", cluster.namespace), partial(plugin_json, "-n", cluster.namespace)
    keys = new_keys()
    backup = {"s3": cluster.s3(), "encryptionSecret": cluster.secret("age", identities=keys.identities[0])}
    cluster.apply(replicas=1, backup=backup | {"retention": {"keepLast": 1}}).settled().put("first")
    kept = data("backup", "main")["lastName"]
    assert data("keep", "main", kept) == {"name": kept, "kept": True}
    assert "no backup named" in run("keep", "main", "absent", code=1).stderr
    cluster.put("second")
    newest = [data("backup", "main")["lastName"] for _ in range(2)][-1]
    assert {item["name"]: item["kept"] for item in data("backups", "main")["items"]} == {kept: True, newest: False}
    assert keys.recipient[:12] in run("backups", "main").stdout

    saved = json.loads(cluster.kubectl("get", "etcdcluster/main", "secret/age", "-ojson"))
    del saved["items"][0]["status"]  # as in a manifest that is kept in git
    (manifest := tmp_path / "main.yaml").write_text(json.dumps(saved))
    run("export", "main", kept, "-o", tmp_path / "kept.db")
    run("keep", "main", kept, "--release")
    newest = data("backup", "main")["lastName"]
    cluster.kubectl("delete", "etcdcluster/main", "secret/age")
    assert [item["name"] for item in plugin_json("backups", "-f", manifest)["items"]] == [newest]
    plugin("export", "-f", manifest, "latest", "-o", tmp_path / "latest.db")
    assert "exists already" in plugin("export", "-f", manifest, "latest", "-o", tmp_path / "kept.db", code=1).stderr
    for name, wanted in {"kept": [b"first"], "latest": [b"first", b"second"]}.items():
        with etcd_cluster(tmp_path / name, snapshot=tmp_path / f"{name}.db") as (member,):
            assert [kv.key for kv in member.contents()] == wanted

    cluster.secret("age", identities=new_keys().identities[0])

    cluster.kubectl("delete", "pvc", "--all")
    cluster.apply(replicas=1, backup=backup, bootstrap={"restore": {}}).wait_for("RestorePrepared", "False", "Refused")
    status = data("status", "main")
    assert keys.recipient in run("status", "main").stdout and len(status["next"]) == 1
    assert "RestorePrepared" in status["next"][0] and "unrelated" not in run("backups", "main").stdout
