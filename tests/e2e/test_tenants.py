"""Tenants that share one etcd: their users, and one's mistake undone while the others are served."""

import json
import os
import shlex
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import grpc
import pytest
import yaml
from aetcd import rpc

from sandbox import tools
from sandbox.cache import CHECKOUT
from tests.support import pki
from tests.support.apiserver import api_server
from tests.support.backups import new_keys
from tests.support.node import get, kill_controller, kubectl, wait, watch
from tests.support.plugin import plugin, plugin_json

EXAMPLE = (CHECKOUT / "deploy/examples/shared-tenants.yaml").read_text()
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "shop.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"plural": "shop", "kind": "Stall"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        ],
    },
}
STALL = {"apiVersion": "example.com/v1", "kind": "Stall", "metadata": {"name": "tea", "namespace": "shopping"}}


@contextmanager
def control_plane(cluster, ca, name, directory):
    directory.mkdir()
    for file, text in ca.issue(name, usages=[pki.CLIENT]).secret(ca).items():
        (directory / file).write_text(text)
    flags = f"""--etcd-prefix=/{name} --etcd-compaction-interval=0 --etcd-cafile={directory}/ca.crt
        --etcd-certfile={directory}/tls.crt --etcd-keyfile={directory}/tls.key"""
    with api_server(directory, f"https://main.{cluster.namespace}.svc:2379", flags) as server:
        yield server


@contextmanager
def namespace_controller(server):
    flags = f"--kubeconfig={server.kubeconfig} --controllers=namespace --leader-elect=false --secure-port=0"
    command = [tools.programs() / "kube-controller-manager", *flags.split()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def creating_objects(server):
    """Any write that fails, fails the block."""
    done = threading.Event()

    def create():
        made = 0
        while not done.wait(0.5):
            server.kubectl("create", "configmap", f"number-{(made := made + 1)}")
        return made

    with ThreadPoolExecutor() as pool:
        creating = pool.submit(create)
        try:
            yield
        finally:
            done.set()
    # Leaving the pool has waited for the last write.
    assert len(server.kubectl("get", "configmaps", "-oname").stdout.split()) == creating.result() > 0


@pytest.mark.long
def test_one_of_two_control_planes_gets_its_namespace_back_while_the_other_is_served(cluster, tmp_path):
    ca, age = pki.authority("ca"), cluster.secret("age", identities=new_keys().identities[0])
    users = next(yaml.safe_load_all(EXAMPLE))["spec"]["security"]["users"]
    backup = {"s3": cluster.s3(), "encryptionSecret": age, "continuous": {"interval": "1s"}}
    cluster.apply(replicas=1, security=cluster.lock(ca) | {"users": users}, backup=backup)
    cluster.settled().wait_for("UsersReady")
    cluster.wait_for("BackupReady")
    run, pods = partial(plugin, "-n", cluster.namespace), cluster.pod_uids()
    with ExitStack() as stack:
        a, b = (stack.enter_context(control_plane(cluster, ca, u["name"], tmp_path / u["name"])) for u in users)
        stack.enter_context(namespace_controller(a))
        for name in ("shop", "shopping"):
            a.kubectl("create", "namespace", name)
            a.kubectl("-n", name, "create", "secret", "generic", "card", "--from-literal=number=4242")
            a.kubectl("-n", name, "create", "configmap", "prices", "--from-literal=tea=3")

        def shop():
            found = a.kubectl("get", "-n", "shop", "secrets,configmaps", "-ojson").stdout
            return [(item["metadata"]["uid"], item["data"]) for item in json.loads(found)["items"]]

        def paste(accident):
            def advice():
                said = run("changes", "main", "--prefix", "/tenant-a/").stderr
                line = said.partition(accident)[2].partition("\n")[2].partition("\n")[0]
                return line.partition("while the cluster serves: kubectl etcd ")[2]

            return plugin(*shlex.split(wait(advice)), input="y\n")

        before = shop()
        with creating_objects(b):
            a.kubectl("delete", "namespace", "shop")
            a.kubectl("-n", "shopping", "delete", "configmap", "prices")
            assert not shop()
            result = paste("3 keys were deleted from the Kubernetes namespace shop")
            assert "3 to put, 0 to delete" in result.stderr and "/tenant-a/secrets/shop/card" in result.stderr
            wait(lambda: shop() == before)
        assert a.kubectl("get", "namespace", "shop", "-ojsonpath={.status.phase}").stdout == "Active"
        assert not a.kubectl("get", "-n", "shopping", "configmaps", "-oname").stdout

        a.kubectl("create", "--filename=-", input=json.dumps(DEFINITION))
        a.kubectl("wait", "--for=condition=Established", "crd/shop.example.com")
        a.kubectl("create", "--filename=-", input=json.dumps(STALL))
        a.kubectl("delete", "crd/shop.example.com")
        paste("the definition shop.example.com")
        wait(lambda: "tea" in a.kubectl("get", "--raw=/apis/example.com/v1/shop", check=False).stdout)
        assert not a.kubectl("get", "crd/shop.example.com", "-ojsonpath={.metadata.deletionTimestamp}").stdout
    assert cluster.pod_uids() == pods

    secrets = "/tenant-a/secrets/"
    counted = kubectl("etcd", "ctl", "main", "-n", cluster.namespace, "-ojson", "--", "get", "--prefix", secrets)
    usage = plugin_json("usage", "main", "-n", cluster.namespace, "--prefix", secrets)
    assert json.loads(counted)["count"] == usage["keys"] == len(usage["children"]) == 2
    cluster.access = ca.issue("tenant-b", usages=[pki.CLIENT]).access(ca)
    with pytest.raises(grpc.RpcError, match="permission denied"):
        cluster.put("/tenant-a/key")


def restore_keys(cluster, until=("Succeeded", "Failed"), **request):
    cluster.request("restore-keys", value := json.dumps({"prefixes": ["/a/"]} | request))
    return reached(cluster, value, until)


def reached(cluster, value, phases):
    def found(body):
        status = body["status"].get("restoreKeys", {})
        return status.get("request") == value and status["phase"] in phases and status

    return watch("EtcdCluster", cluster.namespace, cluster.name, found)


@pytest.mark.long
def test_a_key_restore_is_refused_with_its_cause_can_be_cancelled_and_runs_once(cluster):
    spec = {"replicas": 1, "backup": {"s3": cluster.s3()}, "options": {"quota-backend-bytes": "8Mi"}}
    cluster.apply(**spec).settled().put("/a/key", b"old")
    for number in range(3):
        cluster.put(f"/large/{number}", os.urandom(2**20))
    taken = cluster.finished("backup", "now")
    for key in cluster.keys():
        cluster.delete(key)
    revision = cluster.put("/other")
    refused = {
        "empty prefix": {"point": "latest", "prefixes": [""]},
        "onlymissing": {"point": "latest", "onlymissing": True},
        "no backup named": {"point": "absent"},
        "quota has room": {"point": "latest", "prefixes": ["/large/"]},
    }
    for cause, request in refused.items():
        done = restore_keys(cluster, **request)
        assert done["phase"] == "Failed" and cause in done["message"] and "No key was written" in done["message"]
    cluster.patch(paused=True)
    waiting = restore_keys(cluster, ("Preparing",), point="latest")
    cluster.kubectl("annotate", "etcdcluster", "main", "etcd.aenix.io/restore-keys-")
    assert "cancelled" in reached(cluster, waiting["request"], ("Failed",))["message"]
    assert cluster.patch(paused=False).put("/other") == revision + 1

    done = restore_keys(cluster, point=f"s3://backups/{taken['lastKey']}")
    assert (done["phase"], done["put"], done["deleted"]) == ("Succeeded", 1, 0) and "/a/key" in cluster.keys()
    assert restore_keys(cluster, point=done["undo"])["deleted"] == 1 and cluster.keys() == {"/other"}
    last = restore_keys(cluster, point=taken["lastName"])
    wait(lambda: not (get("Job", cluster.namespace) or cluster.get("Secret", "main-restore-keys")))
    cluster.delete("/a/key")
    cluster.kubectl("delete", "etcdcluster", "main", "--cascade=foreground")
    cluster.apply({"restore-keys": last["request"]}, **spec).settled().finished("backup", "again")
    assert "restoreKeys" not in cluster.status and cluster.keys() == {"/other"}


@pytest.mark.long
@pytest.mark.alone
def test_a_key_restore_outlives_its_controller_and_its_pod_and_its_undo_outlives_the_cluster(cluster):
    spec = {"replicas": 1, "backup": {"s3": cluster.s3()}}
    cluster.apply(**spec).settled()
    for start in range(0, 30_000, 125):
        puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=b"/a/%d" % n)) for n in range(start, start + 125)]
        cluster.call(rpc.KVStub, "Txn", rpc.TxnRequest(success=puts))
    name, keys = cluster.finished("backup", "now")["lastName"], cluster.keys()
    cluster.call(rpc.KVStub, "DeleteRange", rpc.DeleteRangeRequest(key=b"/a/", range_end=b"/a0"))
    request = restore_keys(cluster, ("Restoring",), point=name)["request"]
    wait(cluster.keys, pause=0.05)
    cluster.kubectl("delete", "pod", "--selector=etcd.aenix.io/job=restore-keys", "--now", "--wait=false")
    kill_controller("backup")
    done = reached(cluster, request, ("Succeeded", "Failed"))
    assert (done["phase"], done["put"], done.get("conflicts")) == ("Succeeded", len(keys), None)
    assert cluster.keys() == keys

    cluster.call(rpc.KVStub, "DeleteRange", rpc.DeleteRangeRequest(key=b"/a/", range_end=b"/a0"))
    begun = restore_keys(cluster, ("Restoring",), point=name, id="second")
    wait(cluster.keys, pause=0.05)
    cluster.kubectl("delete", "etcdcluster", "main", "--cascade=foreground")
    cluster.apply({"restore-keys": begun["request"]}, **spec).settled()
    ended = reached(cluster, begun["request"], ("Succeeded", "Failed"))
    assert (ended["phase"], ended["undo"]) == ("Failed", begun["undo"])
    assert "EtcdCluster was deleted" in ended["message"]
    assert restore_keys(cluster, point=ended["undo"])["deleted"] > 0
    assert not cluster.keys()


@pytest.mark.long
def test_users_follow_their_secret_and_the_spec_also_after_a_restore(cluster):
    def ctl(*words):
        return kubectl("etcd", "ctl", "main", "-n", cluster.namespace, "--", *words, check=False)

    def listed(access):
        user = {"name": "app", "passwordSecret": "app", "permissions": [{"prefix": "/a/", "access": access}]}
        return {"enableAuth": True, "rootPasswordSecret": cluster.secret("root", password="secret"), "users": [user]}

    cluster.apply(replicas=1, security=listed("ReadWrite"), backup={"s3": cluster.s3()})
    cluster.wait_for("UsersReady", "False", "InvalidSpec", "users[0].passwordSecret")
    cluster.secret("app", password="first\n")
    cluster.wait_for("UsersReady")
    assert ctl("--user=app:first", "put", "/a/key", "old") == "OK\n"
    name = cluster.finished("backup", "now")["lastName"]
    assert ctl("del", "/a/key") == "1\n"
    assert restore_keys(cluster, point=name)["put"] == 1

    cluster.secret("app", password="second")
    cluster.patch(security=listed("Read")).wait_for("UsersReady")
    assert cluster.finished("restore", name)["phase"] == "Succeeded"
    wait(lambda: ctl("--user=app:second", "get", "/a/key") == "/a/key\nold\n", pause=1)
    assert "permission denied" in ctl("--user=app:second", "put", "/a/key", "new")
    assert "authentication failed" in ctl("--user=app:first", "get", "/a/key")
