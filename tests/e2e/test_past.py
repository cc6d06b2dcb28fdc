"""The manual's way to find a wrong change of one Kubernetes object, see it, and take it back."""

import json
import re
import shlex
import subprocess
from functools import partial

import pytest
from aetcd import rpc

from sandbox.cache import CHECKOUT
from tests.e2e.test_closed import mount
from tests.support import manual
from tests.support.apiserver import api_server
from tests.support.node import wait
from tests.support.plugin import plugin, plugin_json

pytestmark = pytest.mark.long
KEY = "/registry/configmaps/shop/prices"
LATER_WRITES = 36_000  # an hour of ten a second


def tenant_of_the_manual(cluster, directory):
    """Its cluster is that of deploy/examples/tenant-apiserver.yaml, with a login and encrypted backups."""
    secrets, manifest, flags, *_ = manual.steps_for_a_kube_apiserver()
    in_namespace = f'kubectl() {{ command kubectl "$@" -n {cluster.namespace}; }}; set -e\n'
    subprocess.run(["bash", "-c", in_namespace + secrets + manifest], cwd=directory, check=True)
    files = mount(cluster.settled(), "main-user-apiserver", directory / "etcd")
    flags = flags.replace("/etcd/", f"{files}/").replace("<namespace>", cluster.namespace)
    return api_server(directory, (files / "endpoints").read_text(), flags)


def first_command_of_the_manual():
    task = (CHECKOUT / "docs/restore-keys.md").read_text().partition("## Undo a wrong change of one object")[2]
    return shlex.split(re.search(r"```sh\s+kubectl etcd (.*)", task)[1])


def offered(result, lead):
    return shlex.split(result.stderr.partition(f"{lead}: kubectl etcd ")[2].partition("\n")[0])


def test_a_config_map_that_was_changed_wrongly_long_ago_comes_back_in_three_commands(cluster, tmp_path):
    run = partial(plugin, "-n", cluster.namespace)
    with tenant_of_the_manual(cluster, tmp_path) as tenant:
        shop = partial(tenant.kubectl, "-n", "shop")

        def tea(name):
            return shop("get", "configmap", name, "-ojsonpath={.data.tea}").stdout

        tenant.kubectl("create", "namespace", "shop")
        shop("create", "secret", "generic", "card", "--from-literal=number=4242424242")
        for name in ("prices", "prices-2"):
            shop("create", "configmap", name, "--from-literal=tea=3", "--from-literal=cake=5")
        for name in ("prices", "prices-2"):
            shop("patch", "configmap", name, f"--patch={json.dumps({'data': {'tea': '300'}})}")
        for start in range(0, LATER_WRITES, 120):
            keys = (b"/other/%d" % (number % 1000) for number in range(start, start + 120))
            puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=bytes(500))) for key in keys]
            cluster.call(rpc.KVStub, "Txn", rpc.TxnRequest(success=puts))
        cluster.finished("backup", "since")
        last = cluster.put("/other/last")
        cluster.call(rpc.KVStub, "Compact", rpc.CompactionRequest(revision=last))
        wait(lambda: plugin_json("-n", cluster.namespace, "changes", "main", "--prefix=/other/last")["items"])

        found = run(*first_command_of_the_manual())
        assert [line.split()[-1] for line in found.stdout.splitlines()[1:]] == ["ConfigMap", "data.tea"]
        seen = plugin(*offered(found, "To see the last change"))
        assert [line for line in seen.stdout.splitlines()[2:] if line[0] in "+-"] == ["-  tea: '3'", "+  tea: '300'"]
        restore = offered(found, "To undo it")
        assert "-  tea: '300'\n+  tea: '3'" in plugin(*restore, "--diff", input="n\n", code=1).stderr
        assert "1 to put, 0 to delete" in plugin(*restore, input="y\n").stderr
        wait(lambda: tea("prices") == "3")
        assert tea("prices-2") == "300"

    assert "  tea: '3'\n" in run("get", "main", KEY).stdout
    secret = partial(run, "get", "main", "/registry/secrets/shop/card")
    assert "number: '***'" in secret().stdout and "NDI0MjQy" in secret("--show-secrets").stdout
    assert "needs --show-secrets" in secret("--raw", code=1).stderr
    since = plugin_json("-n", cluster.namespace, "diff", "main", f"rev:{last}", "--match=/registry/*/shop/*")
    assert [(item["key"], item["type"]) for item in since["items"]] == [(KEY, "changed")]
    cluster.patch(replicas=0)
    wait(lambda: not cluster.pods())
    assert "With --at latest" in run("get", "main", KEY, code=1).stderr
    assert "  tea: '3'\n" in run("get", "main", KEY, "--at=latest").stdout

    manifest = tmp_path / "main.yaml"
    manifest.write_text(cluster.kubectl("get", "ec/main", "-oyaml"))
    cluster.kubectl("delete", "ec/main")
    assert "take its manifest with -f" in run("history", "main", KEY, code=1).stderr
    versions = plugin_json("history", "-f", manifest, KEY)["items"]
    assert [version["object"]["data"]["tea"] for version in versions] == ["3", "300", "3"]
    assert "+  tea: '3'\n" in plugin("diff", "-f", manifest, versions[1]["point"], "--key", KEY).stdout


def test_a_history_goes_through_a_restore_and_each_of_its_points_has_its_version(cluster):
    cluster.apply(replicas=1, backup={"s3": cluster.s3(), "continuous": {"interval": "1s"}})
    cluster.settled().wait_for("BackupReady")
    data = partial(plugin_json, "-n", cluster.namespace)
    good = cluster.put("/key", b"good")
    cluster.put("/key", b"bad")
    assert cluster.finished("restore", f"rev:{good}")["phase"] == "Succeeded"
    cluster.settled()
    wait(lambda: data("history", "main", "/key")["items"][-1]["type"] == "BACKUP")
    cluster.put("/key", b"better")
    wait(lambda: len(data("history", "main", "/key")["items"]) > 3)
    versions = data("history", "main", "/key")["items"]
    assert [version["value"] for version in versions] == ["good", "bad", "good", "better"]
    for version in versions:
        assert data("get", "main", "/key", "--at", version["point"])["value"] == version["value"]
