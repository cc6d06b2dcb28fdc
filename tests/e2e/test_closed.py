"""A cluster is closed by default, nobody gets in without today's login, and its CA can be replaced."""

import json
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import grpc
import pytest
import yaml
from aetcd import rpc

from common.etcd.channels import sync_channel
from common.etcd.endpoint import Access
from common.kube.client import data_of
from common.kube.pods import pod_address
from sandbox.cache import CHECKOUT
from tests.support import manual
from tests.support.apiserver import api_server
from tests.support.node import EtcdCluster, wait
from tests.support.plugin import plugin
from tests.support.stranger import ask, knocking, unverifying

APP = {"name": "app", "passwordSecret": "app", "permissions": [{"prefix": "/app/", "access": "ReadWrite"}]}
PLAIN = {"tls": {"enabled": False}}


def mount(cluster, secret, directory):
    """As the kubelet does, with a link that changes all files at once."""
    found = cluster.get("Secret", secret)
    version = directory / found["metadata"]["resourceVersion"]
    if not version.exists():
        version.mkdir(parents=True)
        for key, value in data_of(found).items():
            (version / key).write_bytes(value)
        (directory / "next").symlink_to(version)
        (directory / "next").replace(directory / "now")
    return directory / "now"


def presenting(files, context=None):
    context = context or ssl.create_default_context(cafile=files / "ca.crt")
    context.load_cert_chain(files / "tls.crt", files / "tls.key")
    return context


def test_a_stranger_gets_no_key_through_a_bootstrap_a_healing_a_restore_and_a_clone(cluster, tmp_path):
    cluster.secret("app", password="secret")
    with knocking(cluster.namespace) as knocks:
        cluster.apply(security={"enableAuth": True, "users": [APP]}, backup={"s3": cluster.s3()}).settled()
        cluster.wait_for("Secured")
        cluster.wait_for("CertificatesReady")
        cluster.put("/app/kept")
        backup = cluster.finished("backup", "now")["lastName"]
        ids = cluster.member_ids()
        cluster.lose_volumes("main-1")
        wait(lambda: cluster.member_ids().get("main-1") not in (None, ids["main-1"]))
        clone = EtcdCluster(cluster.namespace, "clone")
        clone.apply(replicas=1, bootstrap={"restore": {"name": "main", "s3": cluster.s3()}})
        assert cluster.settled().finished("restore", backup)["phase"] == "Succeeded"
        assert cluster.settled().keys() == clone.settled().keys() == {"/app/kept"}
    assert knocks.keys() == {"main-0", "main-1", "main-2", "clone-0"}
    assert not {"EndingWatches", "SetAuth", "UserUpdated"} & dict(cluster.events()).keys()

    files = mount(cluster, "main-user-app", tmp_path)
    address = (files / "endpoints").read_text().removeprefix("https://")
    login = json.dumps({"name": "app", "password": "secret"})
    token = {"Authorization": json.loads(ask(address, "/v3/auth/authenticate", login, presenting(files))[1])["token"]}
    assert b"kvs" in ask(address, "/v3/kv/range", '{"key": "L2FwcC9rZXB0"}', presenting(files), token)[1]
    assert b"permission denied" in ask(address, "/v3/kv/range", '{"key": "Lw=="}', presenting(files), token)[1]

    peer_port = pod_address(cluster.get("Pod", "main-0"), 2380)
    for secret, gets_in in {"main-operator-peer": True, "main-client": False, "main-operator-server": False}.items():
        context = presenting(mount(cluster, secret, tmp_path), unverifying())
        assert bool(ask(peer_port, "/members", context=context)) == gets_in


@contextmanager
def watching(cluster, metadata=()):
    """Yields a function that says whether the watch has ended."""
    request = rpc.WatchRequest(create_request={"key": b"/app/", "range_end": b"/app0"})
    with sync_channel(cluster.endpoint("main-0")) as channel:
        replies = rpc.WatchStub(channel).Watch(iter([request]), metadata=metadata)
        assert not next(replies).canceled
        yield replies.done


@pytest.mark.long
def test_watches_end_with_their_rights_and_no_edit_shuts_the_operator_out(cluster):
    cluster.secret("app", password="secret")
    login = {"enableAuth": True, "rootPasswordSecret": cluster.secret("root", password="first")}
    cluster.apply(replicas=1, security=PLAIN).settled().put("/app/key")
    with pytest.raises(AssertionError), knocking(cluster.namespace) as knocks:
        wait(lambda: knocks.total() > 3)
    with watching(cluster) as has_ended:
        cluster.patch(security=login | {"users": [APP]}).settled().wait_for("UsersReady")
        assert has_ended()
    token = cluster.call(rpc.AuthStub, "Authenticate", rpc.AuthenticateRequest(name="app", password="secret")).token
    with watching(cluster, [("token", token)]) as has_ended:
        cluster.patch(security={"users": [APP | {"permissions": []}]}).wait_for("UsersReady")
        assert has_ended()

    cluster.settled().patch(paused=True).secret("root", password="second")
    cluster.patch(paused=False).settled()
    assert cluster.call(rpc.AuthStub, "Authenticate", rpc.AuthenticateRequest(name="root", password="second"))
    cluster.kubectl("delete", "secret", "root")
    cluster.patch(security={"users": None, "rootPasswordSecret": None, "enableAuth": None})
    assert cluster.settled().keys() == {"/app/key"}


@pytest.mark.long
def test_a_cluster_without_tls_never_serves_without_its_password(cluster):
    security = PLAIN | {"enableAuth": True, "rootPasswordSecret": cluster.secret("root", password="secret")}
    earlier = EtcdCluster(cluster.namespace, "earlier")
    earlier.apply(replicas=1, security=PLAIN, backup={"s3": cluster.s3()}).settled().put("kept")
    earlier.finished("backup", "now")
    cluster.kubectl("delete", "etcdcluster", "earlier", "--cascade=foreground")
    clone = EtcdCluster(cluster.namespace, "clone")
    with knocking(cluster.namespace, with_raft=False):
        cluster.apply(security=security)
        clone.apply(replicas=1, security=security, bootstrap={"restore": {"name": "earlier", "s3": cluster.s3()}})
        cluster.access = clone.access = Access(password="secret")
        assert (cluster.settled().keys(), clone.settled().keys()) == (set(), {"kept"})


@pytest.mark.long
@pytest.mark.parametrize("manifest", sorted(CHECKOUT.glob("tests/fixtures/manifests/*.yaml")), ids=lambda f: f.stem)
def test_a_manifest_that_says_nothing_of_tls_gives_a_closed_cluster(namespace, manifest):
    body = yaml.safe_load(manifest.read_text())
    cluster = EtcdCluster(namespace, body["metadata"]["name"])
    with knocking(namespace):
        cluster.kubectl("apply", "-f-", input=body | {"metadata": {"name": cluster.name}})
        cluster.settled().wait_for("Secured")
    assert cluster.kubectl("exec", f"{cluster.name}-0", "-c", "etcd", "--", "etcdctl", "put", "a", "b") == "OK\n"
    assert cluster.keys() == {"a"}


@contextmanager
def repeating(work, pause):
    """The block fails if the work ever does."""
    done = threading.Event()

    def repeat():
        times = 0
        while not done.wait(pause):
            work(times)
            times += 1
        return times

    with ThreadPoolExecutor() as pool:
        result = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
    assert result.result() > 0


@pytest.mark.long
def test_a_kube_apiserver_runs_as_its_page_says_and_keeps_writing_while_the_ca_is_replaced(cluster, tmp_path):
    blocks = manual.steps_for_a_kube_apiserver()
    in_namespace = f'kubectl() {{ command kubectl "$@" -n {cluster.namespace}; }}; set -e\n'
    subprocess.run(["bash", "-c", in_namespace + "".join(blocks[:2])], cwd=tmp_path, check=True)
    files = mount(cluster, "main-user-apiserver", tmp_path / "etcd")
    flags = blocks[2].replace("/etcd/", f"{files}/").replace("<namespace>", cluster.namespace)
    old = cluster.settled().access
    handshakes = []

    def connect(_):
        """A stopping member may drop a call. No member may refuse the handshake."""
        with sync_channel(cluster.endpoint()) as channel:
            try:
                rpc.KVStub(channel).Put(rpc.PutRequest(key=b"/other"), timeout=15)
            except grpc.RpcError as error:
                handshakes.append(error.details())

    with (
        api_server(tmp_path, (files / "endpoints").read_text(), flags) as server,
        knocking(cluster.namespace),
        repeating(lambda _: mount(cluster, "main-user-apiserver", tmp_path / "etcd"), 60),
        repeating(lambda number: server.kubectl("create", "configmap", f"number-{number}"), 3),
        repeating(connect, 1),
    ):
        assert "trusted no more" in plugin("rotate-ca", "main", "--yes", "-n", cluster.namespace).stdout
        cluster.settled()
        server.kubectl("create", "configmap", "afterwards")
    assert handshakes == []
    subprocess.run(["bash", "-c", in_namespace + "".join(blocks[3:])], cwd=tmp_path, check=True)
    with sync_channel(replace(cluster.endpoint(), access=old)) as channel, pytest.raises(grpc.RpcError):
        rpc.KVStub(channel).Put(rpc.PutRequest(key=b"/other"), timeout=5)


@pytest.mark.long
def test_a_cluster_without_tls_is_closed_in_the_steps_that_status_names(cluster):
    cluster.apply(security=PLAIN).settled()
    pods = cluster.pod_uids()
    cluster.patch(security=None).wait_for("Secured", "False", "Open", "tls.enabled: false")
    assert cluster.settled().pod_uids() == pods
    cluster.access = Access()
    with cluster.writing():
        cluster.patch(security={"tls": {"enabled": True, "allowPlaintext": True}})
        cluster.wait_for("Secured", "False", message="Remove spec.security.tls.allowPlaintext")
        cluster.settled()
    cluster.access = None
    with cluster.writing():
        cluster.patch(security={"tls": {"allowPlaintext": None}}).settled().wait_for("Secured")
