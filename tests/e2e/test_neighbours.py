"""The examples, against cert-manager's own controllers and kube-network-policies."""

import base64
import json
import os
import shutil
import ssl
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from cryptography import x509

from sandbox import layout
from sandbox.cache import CHECKOUT
from sandbox.shell import call
from tests.support import neighbours
from tests.support.node import get, kubectl, wait
from tests.support.plugin import plugin_json
from tests.support.webhook import SIDECAR

pytestmark = [pytest.mark.long, pytest.mark.alone]
EXAMPLES = CHECKOUT / "deploy/examples"


@contextmanager
def running(*command, **variables):
    with subprocess.Popen(command, env=os.environ | variables) as process:
        try:
            yield
        finally:
            process.kill()


def secret(cluster, name):
    return {key: base64.b64decode(value) for key, value in cluster.get("Secret", name)["data"].items()}


def served(cluster, member):
    host, _, port = cluster.endpoint(member).address.rpartition(":")
    context = ssl.create_default_context(cadata=cluster.access.ca.decode())
    context.check_hostname, context.maximum_version = False, ssl.TLSVersion.TLSv1_3
    with ssl.create_connection((host, int(port)), 10) as plain, context.wrap_socket(plain) as connection:
        return x509.load_der_x509_certificate(connection.getpeercert(binary_form=True))


def test_cert_manager_issues_and_renews_the_certificates_and_its_issuers_ca_is_rotated(cluster):
    issued = ("main-operator-peer", "main-operator-server", "main-client")

    def renew(*names, **change):
        """As `cmctl renew` does."""
        issuing = {"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"}
        trigger = json.dumps([{"op": "add", "path": "/status/conditions/-", "value": issuing}])
        for name in names:
            before = secret(cluster, name)["tls.crt"]
            cluster.kubectl("patch", "certificate", name, "--type=merge", "-p", json.dumps({"spec": change}))
            cluster.kubectl("patch", "certificate", name, "--subresource=status", "--type=json", "-p", trigger)
            wait(lambda name=name, before=before: secret(cluster, name)["tls.crt"] != before)

    def wait_until_current():
        cluster.patch(labels={"certificates": str(time.time_ns())}).wait_for("CertificatesReady")
        expected = x509.load_pem_x509_certificate(secret(cluster, "main-operator-server")["tls.crt"])
        assert all(served(cluster, member) == expected for member in cluster.pods())

    def trust(bundle):
        before = set(cluster.pod_uids().values())
        name = cluster.secret("trust", **{"ca.crt": bundle.decode()})
        cluster.patch(security={"tls": {f"{side}TrustedCASecret": name for side in ("peer", "server", "client")}})
        wait_until_current()
        assert not before & set(cluster.settled().pod_uids().values())

    kubectl("apply", "--server-side", "-f", neighbours.cert_manager_crds())
    kubectl("wait", "--for=condition=Established", "-f", neighbours.cert_manager_crds())
    with running(neighbours.cert_manager(), cluster.namespace):
        cluster.kubectl("apply", "-f", EXAMPLES / "cert-manager.yaml")
        users = [{"name": "app", "passwordSecret": cluster.secret("app", password="secret")}, {"name": "tenant"}]
        cluster.patch(security={"enableAuth": True, "users": users}, backup={"s3": cluster.s3()}).settled()
        cluster.wait_for("Secured")
        with cluster.writing():
            uids = cluster.pod_uids()
            renew(*issued)
            wait_until_current()
            assert cluster.settled().pod_uids() == uids
        for name, subject in {"main-client": "CN=root", "main-user-tenant": "CN=tenant", "main-user-app": ""}.items():
            data = secret(cluster, name)
            certificate = x509.load_pem_x509_certificate(data["tls.crt"])
            assert (certificate.subject.rfc4514_string(), certificate.issuer.rfc4514_string()) == (
                subject,
                "CN=main-issuer",
            )
            assert data.keys() == {"endpoints", "ca.crt", "tls.crt", "tls.key"}
        assert not cluster.get("Secret", "main-ca")

        cluster.patch(security={"users": users[:1], "tls": {"issuerRef": {"name": "main-self-signed"}}})
        cluster.wait_for("CertificatesReady", "False", "InvalidSpec", "may not trust the new issuer")
        assert not (cluster.get("Secret", "main-user-tenant") or cluster.get("Certificate", "main-user-tenant"))
        cluster.patch(security={"tls": {"issuerRef": {"name": "main-issuer"}}}).put("kept")

        old = secret(cluster, "main-issuer")["tls.crt"]
        renew("main-issuer", privateKey={"rotationPolicy": "Always"})
        new = secret(cluster, "main-issuer")["tls.crt"]
        trust(old + new)
        renew(*issued)
        wait_until_current()
        with cluster.writing():
            trust(new)
        assert "kept" in cluster.keys() and cluster.finished("backup", "rotated")["lastName"]


@contextmanager
def enforcing():
    """The program decides on each connection. Its own nftables rules need NFT_QUEUE, which not every kernel has."""
    (account := Path("/var/run/secrets/kubernetes.io/serviceaccount")).mkdir(parents=True, exist_ok=True)
    shutil.copy(layout.TOKEN, account / "token")
    shutil.copy(layout.API_CERTIFICATE, account / "ca.crt")
    api = {"KUBERNETES_SERVICE_HOST": layout.NODE_IP, "KUBERNETES_SERVICE_PORT": str(layout.API_PORT)}
    rule = ["-i", "veth+", "-m", "conntrack", "--ctstate", "NEW", "-j", "NFQUEUE", "--queue-num", "100"]
    chains = ("FORWARD", "INPUT")  # DNS and the store are on the node here
    with running(neighbours.network_policies(), "--disable-nri", "--metrics-bind-address=127.0.0.1:0", **api):
        try:
            for chain in chains:
                call("iptables", "-t", "security", "-A", chain, *rule)
            yield
        finally:
            for chain in chains:
                call("iptables", "-t", "security", "-F", chain)
            subprocess.run(["nft", "delete", "table", "inet", "kube-network-policies"], capture_output=True)
            shutil.rmtree(account)


def test_under_default_deny_the_example_policy_is_enough_for_bootstrap_healing_backup_and_restore(cluster):
    def can_connect(pod):
        probe = f"nc -w 2 {get('Pod', cluster.namespace, 'main-0')['status']['podIP']} 2379 -e true && echo connected"
        return "connected" in cluster.kubectl("exec", pod, "--", "sh", "-c", probe, check=False).split()

    def policy(name, **spec):
        body = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}}
        cluster.kubectl("apply", "-f-", input=body | {"spec": spec})

    policy("deny", podSelector={}, policyTypes=["Ingress", "Egress"])
    policy("probes", podSelector={"matchLabels": {"probe": "yes"}}, policyTypes=["Egress"], egress=[{}])
    for name, labels in (("client", {"etcd-client": "main"}), ("stranger", {})):
        metadata = {"name": name, "labels": labels | {"probe": "yes"}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [SIDECAR]}}
        cluster.kubectl("apply", "-f-", input=pod)
    example = (EXAMPLES / "network-policy.yaml").read_text()
    cluster.kubectl("apply", "-f-", input=example.replace("port: 443", "port: 9000"))
    with enforcing():
        cluster.apply(backup={"s3": cluster.s3(), "continuous": {}}).settled().put("kept")
        assert can_connect("client") and not can_connect("stranger")
        ids = cluster.member_ids()
        cluster.lose_volumes("main-1")
        wait(lambda: cluster.member_ids().get("main-1") not in (None, ids["main-1"]))
        name = cluster.settled().finished("backup", "now")["lastName"]
        cluster.delete("kept")
        assert plugin_json("restore", "main", name, "--prefix=k", "--yes", "-n", cluster.namespace)["put"] == 1
        cluster.delete("kept")
        assert cluster.finished("restore", name)["phase"] == "Succeeded"
        assert cluster.settled().keys() == {"kept"}
