"""`kubectl etcd`, from a bad write to its undoing, and for a user with few rights."""

import json
import os
import signal
import subprocess
from functools import partial
from pathlib import Path

from tests.support.backups import new_keys
from tests.support.node import kubectl, wait
from tests.support.plugin import plugin, plugin_json


def test_a_bad_write_is_found_and_undone(cluster):
    age = cluster.secret("age", identities=new_keys().identities[0])
    cluster.apply(replicas=1, backup={"s3": cluster.s3(), "encryptionSecret": age, "continuous": {"interval": "1s"}})
    cluster.settled().wait_for("BackupReady")
    run, data = partial(plugin, "-n", cluster.namespace), partial(plugin_json, "-n", cluster.namespace)
    key = "/app/a b\x1b"
    good, bad, last = cluster.put(key, b"s3cret"), cluster.delete(key), cluster.put("/other")
    assert data("restore", "main", "latest", "--dry-run")["point"] == f"rev:{last}"

    put, deleted = data("changes", "main", "--prefix", r"/app/a\x20")["items"]
    assert (deleted["revision"], deleted["type"], deleted["key"]) == (bad, "DELETE", r"/app/a\x20b\x1b")
    text = run("changes", "main", "--since", f"rev:{good}").stdout
    assert len(text.splitlines()) == 4 and "s3cret" not in text and "\x1b" not in text

    assert "nearest" in run("restore", "main", "rev:999", "--yes", code=1).stderr
    assert "no zone" in run("restore", "main", "2026-01-31 02:40", code=2).stderr
    assert "has a quorum" in run("restore", "main", "survivor", "--yes", code=1).stderr
    assert "does not exist" in run("restore", "main", "s3://backups/absent.db", "--yes", code=1).stderr
    for answer in ("n\n", ""):
        shown = run("restore", "main", f"rev:{good}", input=answer, code=1).stderr
        assert "2 revisions" in shown and "DELETE" in shown
    command = ["kubectl", "etcd", "restore", "main", f"rev:{good}", "-n", cluster.namespace]
    command = ["env", "--default-signal=INT", *command]  # a shell's background job inherits it as ignored
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as asking:
        next(line for line in asking.stderr if "stops briefly" in line)
        # Python handles a signal that comes just before a blocking read only after it. So wait for the read of fd 0.
        wait(lambda: Path(f"/proc/{asking.pid}/syscall").read_text().split()[1:2] == ["0x0"])
        asking.send_signal(signal.SIGINT)
        assert asking.wait(60) == 130 and "Traceback" not in asking.stderr.read()
    assert "etcd.aenix.io/restore" not in cluster.get()["metadata"]["annotations"]

    done = data("restore", "main", put["time"], input="y\n")
    assert done["phase"] == "Succeeded" and done["request"].startswith(f"rev:{good}#")
    assert cluster.keys() == {key}
    undo = data("restore", "main", done["safetyBackup"], "--dry-run")
    assert undo["revision"] == last and "all present data" in undo["loses"]


def test_requests_status_and_a_user_with_few_rights(cluster, tmp_path, monkeypatch):
    s3 = cluster.s3()
    cluster.apply(replicas=1, backup={"s3": s3}).settled()
    run, data = partial(plugin, "-n", cluster.namespace), partial(plugin_json, "-n", cluster.namespace)
    revision = cluster.put("key")
    assert "No backups found" in run("backups", "main").stderr
    assert "continuous is not set" in run("changes", "main", code=1).stderr
    assert "not found" in run("status", "other", code=1).stderr

    taken = data("backup", "main")
    assert taken["lastRevision"] == revision and taken["lastName"] in run("backups", "main").stdout
    assert data("restore", "main", f"s3://backups/{taken['lastKey']}", "--dry-run")["loses"] == "all present data"
    assert "Defragmented main-0" in run("defrag", "main").stdout
    (member,) = json.loads(kubectl("etcd", "-n", cluster.namespace, "status", "main", "-o", "json"))["members"]
    assert (member["role"], member["revision"], member["lag"]) == ("Leader", revision, 0)
    assert 0 < member["inUseBytes"] <= member["sizeBytes"] < member["quotaBytes"]
    assert kubectl("__complete", "etcd", "status", "-n", cluster.namespace, "m").split() == ["main", ":4"]

    cluster.kubectl("create", "serviceaccount", "viewer")
    cluster.kubectl("create", "role", "viewer", "--verb=get", "--resource=etcdclusters")
    cluster.kubectl("create", "rolebinding", "viewer", "--role=viewer", f"--serviceaccount={cluster.namespace}:viewer")
    config = json.loads(kubectl("config", "view", "--raw", "-o", "json"))
    config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", "viewer").strip()}
    config["contexts"][0]["context"]["namespace"] = cluster.namespace
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
    wait(lambda: kubectl("--kubeconfig", path, "auth", "can-i", "get", "ec", check=False).strip() == "yes")
    text = plugin("status", "main", "--kubeconfig", path).stdout
    assert "Leader" in text and "pods/proxy" in text and "cannot be read" in text
    for command in ("backups", "defrag"):
        assert "forbidden" in plugin(command, "main", "--kubeconfig", path, code=1).stderr

    cluster.patch(paused=True, backup={"s3": {"bucket": "absent"}})
    assert "NoSuchBucket" in run("backup", "main", code=1).stderr.splitlines()[-1]
    assert "the request stands" in run("defrag", "main", "--timeout=1s", code=1).stderr

    cluster.patch(backup={"s3": s3 | {"endpoint": "http://127.0.0.1:1"}})
    assert "--s3-endpoint" in run("backups", "main", code=1).stderr
    items = data("backups", "main", "--s3-endpoint", os.environ["S3_ENDPOINT"])["items"]
    assert [(item["name"], item["origin"]) for item in items] == [(taken["lastName"], "own")]

    # With no Secret in the spec, the keys are the user's own: here the sandbox's, from the environment.
    cluster.patch(backup={"s3": s3 | {"credentialsSecret": ""}})
    assert "your own AWS identity would go to" in run("backups", "main", code=1).stderr
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", os.environ["S3_ENDPOINT"])
    assert data("backups", "main")["items"] == items
