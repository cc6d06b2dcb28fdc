"""Every feature works under TLS and authentication, and a wrong certificate or password costs nothing."""

import os
import socket
import ssl
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import pytest
from aetcd import rpc
from aetcd.rpc import auth_pb2, rpc_pb2

from common.kube.pods import pod_address
from tests.support import pki
from tests.support.node import OPERATOR, WITHOUT_TLS, get, wait
from tests.support.policies import refusing

TLS = {"peerSecret": "peer", "serverSecret": "server", "clientSecret": "client"}


def reread(cluster):
    """Spares the minute after which the operator and the kubelet would read the Secrets anyway."""
    cluster.patch(annotations={"reread": str(time.time_ns())})
    return cluster


def ended_well(cluster, kind, value, condition):
    part = cluster.finished(kind, value)
    assert cluster.condition(condition).get("status") != "False", cluster.condition(condition)
    assert part["lastSuccessTime"]
    return part


def served_certificate(cluster, member, port):
    """TLS 1.3 shows it before the server judges the client."""
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    address = (cluster.get("Pod", member)["status"]["podIP"], port)
    with socket.create_connection(address, 30) as plain, context.wrap_socket(plain) as connection:
        return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True))


def wait_until_served(cluster, leaf):
    wait(lambda: all(served_certificate(cluster, m, port) == leaf.crt for m in cluster.pods() for port in (2379, 2380)))


def expiry_is_published(cluster, leaf):
    lines = []
    for pod in get("Pod", OPERATOR, selector="app.kubernetes.io/component=cluster"):
        if address := pod_address(pod, 8080):
            with suppress(OSError), urllib.request.urlopen(f"http://{address}/metrics", timeout=30) as reply:
                lines += reply.read().decode().splitlines()
    ends = [float(line.split()[-1]) for line in lines if "expiry" in line and f'"{cluster.namespace}"' in line]
    return min(ends, default=0) == leaf.certificate.not_valid_after_utc.timestamp()


def etcdctl(cluster, password, *arguments, input=None):
    command = ["etcdctl", f"--endpoints={cluster.endpoint('main-0').address}", "--dial-timeout=60s", *arguments]
    login = {"ETCDCTL_USER": f"root:{password}"} if password else {}
    return subprocess.run(
        [*command, "--command-timeout=60s"], input=input, env=os.environ | login, capture_output=True, text=True
    )


@contextmanager
def application(cluster, files):
    """Yields a function that waits for one more write, and returns all that were acknowledged."""
    script, log = Path(__file__).parents[1] / "support/etcd3_writer.py", files / "acknowledged"
    command = [sys.executable, "-P", script, f"main.{cluster.namespace}.svc", files]
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python", "GRPC_DNS_RESOLVER": "native"}

    def works():
        before = log.stat().st_size
        wait(lambda: process.poll() is not None or log.stat().st_size > before)
        assert process.poll() is None
        return set(log.read_text().split("\n")[:-1])

    with log.open("w") as output, subprocess.Popen(command, stdout=output, env=environment) as process:
        try:
            yield works
        finally:
            process.kill()


@pytest.mark.long
def test_a_locked_cluster_is_scaled_backed_up_defragmented_given_a_new_ca_and_restored(cluster, tmp_path):
    old, new, domain = pki.authority("old"), pki.authority("new"), f"main-headless.{cluster.namespace}.svc"
    names = [f"*.{domain}", f"*.{domain}.cluster.local", f"main.{cluster.namespace}.svc"]

    def issue(ca):
        leaf, root = ca.issue("member", names), ca.issue("root", usages=[pki.CLIENT])
        for name, pair in {"peer": leaf, "server": leaf, "client": root}.items():
            cluster.secret(name, **pair.secret())
        for name, text in ca.issue("app", usages=[pki.CLIENT]).secret(old, new).items():
            (tmp_path / name).write_text(text)
        cluster.access = root.access(old, new)
        return leaf

    def trust(*authorities):
        before = cluster.pod_uids()
        cluster.secret("ca", **{"ca.crt": pki.bundle(*authorities)})
        assert not set(before.values()) & set(reread(cluster).settled().pod_uids().values())

    issue(old)
    cluster.secret("ca", **{"ca.crt": old.crt})
    tls = TLS | {f"{side}TrustedCASecret": "ca" for side in ("peer", "server", "client")}
    archive = {"s3": cluster.s3(), "continuous": {"interval": "2s"}}
    cluster.apply(replicas=1, security={"enableAuth": True, "tls": tls}, backup=archive).settled()
    own_keys = auth_pb2.Permission(permType="READWRITE", key=b"app/", range_end=b"app0")
    for method, fields in {
        "RoleAdd": {"name": "app"},
        "RoleGrantPermission": {"name": "app", "perm": own_keys},
        "UserAdd": {"name": "app", "options": auth_pb2.UserAddOptions(no_password=True)},
        "UserGrantRole": {"user": "app", "role": "app"},
    }.items():
        cluster.call(rpc.AuthStub, method, getattr(rpc_pb2, f"Auth{method}Request")(**fields))

    with application(cluster, tmp_path) as works:
        works()
        cluster.patch(replicas=3).settled()
        works()
        ended_well(cluster, "backup", "first", "BackupReady")
        ended_well(cluster, "defrag", "first", "DefragReady")

        trust(old, new)
        pods, leaf = cluster.pod_uids(), issue(new)
        wait_until_served(reread(cluster), leaf)
        assert cluster.settled().pod_uids() == pods
        works()
        trust(new)
        assert (backed_up := works()) <= cluster.keys()
        assert "NoQuorum" not in dict(cluster.events())

        mistake = cluster.put("later")
        assert cluster.finished("restore", f"rev:{mistake - 1}")["phase"] == "Succeeded"
        assert backed_up < works() & (keys := cluster.settled().keys()) and "later" not in keys

    cluster.secret("root", password="added later")
    cluster.patch(security={"rootPasswordSecret": "root"})
    wait(lambda: "PasswordChanged" in dict(cluster.events()))
    assert cluster.call(rpc.AuthStub, "Authenticate", rpc.AuthenticateRequest(name="root", password="added later"))
    cluster.access = new.issue("stranger").access(new)
    with pytest.raises(grpc.RpcError, match="permission denied"):
        cluster.put("forbidden")


@contextmanager
def stale_dns(cluster):
    """No EndpointSlice of this namespace can change."""
    with refusing(cluster.namespace, "endpointslices", "label", "endpointslices", "--all", "a=b"):
        yield
    reread(cluster)  # a change to the Service ends the EndpointSlice controller's backoff


def test_certificates_with_only_the_members_names_are_renewed_diagnosed_and_outlast_stale_dns(cluster):
    ca = pki.authority("ca")
    names = [f"main-{ordinal}.main-headless.{cluster.namespace}.svc" for ordinal in range(3)]

    def issue(issuer, **options):
        leaf = issuer.issue("member", names, **options)
        for name in TLS.values():
            cluster.secret(name, **leaf.secret(issuer))
        cluster.access = leaf.access(issuer)
        return leaf

    issue(ca, usages=[pki.CLIENT])
    cluster.apply(version="3.5.37", security={"tls": TLS})
    cluster.wait_for("Synchronized", "False", "BadCertificate", "lacks the usage 'server auth'")
    short = issue(ca, days=(-1, 3))
    pods, ids = reread(cluster).settled().pod_uids(), cluster.member_ids()
    cluster.call(rpc.KVStub, "Put", rpc.PutRequest(key=b"known"), "main-0")
    wait(lambda: "CertificateExpiring" in dict(cluster.events()))
    wait(lambda: expiry_is_published(cluster, short))

    issue(pki.authority("sudden"))
    reread(cluster).wait_for("Synchronized", "False", "BadCertificate", "do not trust its issuer yet")
    renewed = issue(ca, days=(-1, 60))
    wait_until_served(reread(cluster), renewed)
    wait(lambda: expiry_is_published(cluster, renewed))

    cluster.settled().patch(replicas=5)
    cluster.wait_for("Synchronized", "False", "BadCertificate", f"lacks the name {names[0].replace('-0', '-3', 1)}")
    assert len(cluster.call(rpc.ClusterStub, "MemberList", rpc.MemberListRequest(), "main-0").members) == 3
    cluster.patch(replicas=3).settled()
    assert pods.items() <= cluster.pod_uids().items()

    pvc_uid, address = cluster.pvcs()["data-main-1"]["metadata"]["uid"], cluster.endpoint("main-1").address
    with stale_dns(cluster):
        cluster.kubectl("delete", "pod", "main-1")
        wait(lambda: "does not match any of DNSNames" in cluster.kubectl("logs", "main-0", "-c", "etcd", "--tail=200"))
        cluster.wait_for("AllMembersReady", "False", message="main-1")
        assert cluster.endpoint("main-1").address != address
    assert cluster.settled().member_ids() == ids
    assert cluster.pvcs()["data-main-1"]["metadata"]["uid"] == pvc_uid and cluster.keys("main-1") == {"known"}


@pytest.mark.long
def test_a_password_alone_serves_every_feature_and_a_refused_login_wipes_nothing(cluster):
    security = {"enableAuth": True, "rootPasswordSecret": cluster.secret("root", password="first\n")} | WITHOUT_TLS
    archive = {"s3": cluster.s3(), "continuous": {"interval": "2s"}}
    cluster.apply(version="3.7.5", replicas=1, security=security, backup=archive, recovery={"onQuorumLoss": "Recover"})
    assert "user name is empty" in etcdctl(cluster.settled(), "", "put", "known", "1").stderr
    assert etcdctl(cluster, "first", "put", "known", "1").returncode == 0
    backup = ended_well(cluster, "backup", "first", "BackupReady")["lastName"]
    cluster.patch(replicas=2).settled()
    ended_well(cluster, "defrag", "first", "DefragReady")

    pods = cluster.pod_uids()
    assert etcdctl(cluster, "first", "user", "passwd", "root", "--interactive=false", input="second\n").returncode == 0
    cluster.wait_for("Synchronized", "False", "LoginRefused")
    cluster.secret("root", password="second")
    assert reread(cluster).settled().pod_uids() == pods

    cluster.patch(replicas=1).settled().secret("root", password="third")
    reread(cluster)
    wait(lambda: "PasswordChanged" in dict(cluster.events()))
    assert etcdctl(cluster, "third", "put", "known", "2").returncode == 0
    assert cluster.finished("restore", backup)["phase"] == "Succeeded"
    assert etcdctl(cluster.settled(), "third", "get", "known").stdout.split() == ["known", "1"]

    cluster.patch(security={"enableAuth": False}).settled()
    assert cluster.keys("main-0") == {"known"}
