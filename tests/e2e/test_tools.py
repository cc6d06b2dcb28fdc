"""Helm, kubectl, the VerticalPodAutoscaler, and the examples as they are."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from backup.restore.scratch import free_ports
from common.api.names import API_VERSION
from common.kube.pods import is_ready
from sandbox.shell import call
from tests.e2e.test_moves import flags
from tests.e2e.test_neighbours import EXAMPLES, running
from tests.support import neighbours, pki
from tests.support.node import Refused, kubectl, wait
from tests.support.plugin import plugin, plugin_json

pytestmark = pytest.mark.long


def helm_error(cluster, chart, **spec):
    """Installs or upgrades a release of this one cluster, and waits."""
    (chart / "templates").mkdir(exist_ok=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
    manifest = {"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": {"name": "main"}, "spec": spec}
    (chart / "templates/etcd.yaml").write_text(yaml.safe_dump(manifest))
    command = ["helm", "upgrade", "--install", "app", chart, "-n", cluster.namespace, "--wait", "--timeout=3m"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def test_helm_waits_for_a_cluster_and_fails_for_one_that_cannot_start(cluster, tmp_path):
    assert "Did you mean max-txn-ops?" in helm_error(cluster, tmp_path, replicas=1, options={"max-txn-opps": 256})
    assert "cannot be pulled" in helm_error(cluster, tmp_path, replicas=1, image="localhost/missing:v3.6.18")
    assert cluster.condition("Stalled")["status"] == "True"
    assert not helm_error(cluster, tmp_path, replicas=1)
    assert cluster.is_settled()
    assert not helm_error(cluster, tmp_path, replicas=1, resources={"requests": {"cpu": 0.07}})
    assert cluster.is_settled() and requests(cluster)["main-0"]["cpu"] == "70m"
    with pytest.raises(Refused, match="a time zone is a name"):
        cluster.patch(defrag={"timeZone": "Europe/Berln"})


def test_helm_waits_for_a_secret_that_comes_after_its_cluster(cluster, tmp_path):
    security = {"enableAuth": True, "rootPasswordSecret": "root"}
    with ThreadPoolExecutor() as threads:
        error = threads.submit(helm_error, cluster, tmp_path, replicas=1, security=security)
        cluster.wait_for("Synchronized", "False", "InvalidSpec", "does not exist")
        cluster.secret("root", password="late")
        assert not error.result()
    assert cluster.is_settled()


def requests(cluster):
    return {name: pod["spec"]["containers"][0]["resources"]["requests"] for name, pod in cluster.pods().items()}


@pytest.mark.parametrize("example", ["production", "tenant-apiserver"])
def test_an_example_runs_and_passes_a_drill(cluster, example):
    """Only what the sandbox lacks is changed: the store, three large nodes, and a default class that expands."""
    spec = yaml.safe_load((EXAMPLES / f"{example}.yaml").read_text())["spec"]
    spec["backup"]["s3"] = cluster.s3()
    spec["storage"]["storageClass"] = "fast"
    spec["resources"] = {"requests": {"cpu": "50m"}}
    spec.pop("podTemplate", None)
    cluster.secret("age", identities=call("age-keygen"))
    cluster.apply(**spec).settled()
    for condition in ("Secured", "BackupReady", "StorageCanGrow", "DiskHealthy"):
        cluster.wait_for(condition)
    assert cluster.status["record"]["authIsOn"]
    revision = cluster.put("kept")
    wait(lambda: cluster.status["backup"].get("archivedRevision", 0) >= revision, timeout=120)
    assert f"up to revision {revision}" in plugin("drill", "main", "-n", cluster.namespace, "--timeout=3m").stdout
    cluster.patch(labels={"edited": "yes"})
    cluster.kubectl("wait", "ec/main", "--for=condition=BackupVerified", "--timeout=1m")
    wait(lambda: cluster.status["health"] == {"state": "Healthy"})

    cluster.patch(backup={"s3": {"bucket": "no-such-bucket"}})
    assert "the drill has not passed" in plugin("drill", "main", "-n", cluster.namespace, "--timeout=3m", code=1).output
    reason = cluster.wait_for("BackupReady", "False")["reason"]
    wait(lambda: cluster.kubectl("get", "ec", "--no-headers").split()[5:7] == ["Degraded", reason])
    (listed,) = plugin_json("list", "-n", cluster.namespace)["items"]
    assert (listed["health"], listed["reason"]) == ("Degraded", reason)


@contextmanager
def autoscaler(namespace, directory):
    """Its three programs, for one namespace. Without a metrics server, it recommends what minAllowed says."""
    ca = pki.authority("autoscaler")
    for file, text in ca.issue("webhook", ["localhost"]).secret(ca).items():
        (directory / file).write_text(text)
    (port,) = free_ports(1)
    own_flags = {
        "admission-controller": f"""--client-ca-file={directory}/ca.crt --tls-cert-file={directory}/tls.crt
            --tls-private-key={directory}/tls.key --port={port}
            --register-by-url --webhook-address=https://localhost --webhook-port={port}""",
        "recommender": "--recommender-interval=3s",
        "updater": "--updater-interval=3s --eviction-tolerance=1",  # so only the budget holds it back
    }
    crds = neighbours.autoscaler_manifests() / "vpa-v1-crd-gen.yaml"
    kubectl("apply", "--server-side", "-f", crds)
    kubectl("wait", "--for=condition=Established", "-f", crds)
    with ExitStack() as stack:
        stack.callback(kubectl, "delete", "-f", crds)
        stack.callback(kubectl, "delete", "mutatingwebhookconfiguration", "vpa-webhook-config", "--ignore-not-found")
        for part, own in own_flags.items():
            common = f"--kubeconfig={os.environ['KUBECONFIG']} --vpa-object-namespace={namespace} --address=127.0.0.1:0"
            stack.enter_context(running(neighbours.autoscaler(part), *f"{common} {own}".split(), NAMESPACE=namespace))
        yield


def fewest_ready_until_resized(cluster):
    counts = set()

    def is_resized():
        pods = cluster.pods().values()
        counts.add(sum(is_ready(pod) and "deletionTimestamp" not in pod["metadata"] for pod in pods))
        return [amounts["cpu"] for amounts in requests(cluster).values()] == ["100m"] * 3 and cluster.is_settled()

    wait(is_resized, timeout=240)
    return min(counts)


@pytest.mark.alone
def test_the_autoscaler_finds_the_members_and_resizes_them_one_at_a_time(cluster, tmp_path):
    before = cluster.apply().settled().pod_uids()
    ids = cluster.member_ids()
    with autoscaler(cluster.namespace, tmp_path), cluster.writing():
        cluster.kubectl("apply", "-f", EXAMPLES / "vpa.yaml")
        assert fewest_ready_until_resized(cluster) == 2
        resized = cluster.pod_uids()
        assert cluster.patch(labels={"edited": "yes"}).settled().pod_uids() == resized
    assert not set(before.values()) & set(resized.values()) and cluster.member_ids() == ids
    assert not {"Restart", "Remove", "NoQuorum"} & {reason for reason, _ in cluster.events()}


@pytest.mark.alone
def test_the_autoscaler_leaves_the_quorum_alone_beside_a_frozen_member_and_a_rollout(cluster, tmp_path):
    cluster.apply().settled()
    follower = min(cluster.pods().keys() - {cluster.leader()})
    with autoscaler(cluster.namespace, tmp_path), cluster.writing():
        cluster.signal(follower, signal.SIGSTOP)
        wait(lambda: not is_ready(cluster.get("Pod", follower)))
        cluster.kubectl("apply", "-f", EXAMPLES / "vpa.yaml")
        cluster.patch(options={"election-timeout": 1500})
        assert fewest_ready_until_resized(cluster) == 2
    assert flags(cluster, "election-timeout") == {"1500"}
    assert not {"Remove", "NoQuorum"} & {reason for reason, _ in cluster.events()}
