"""Helm, kubectl, the VerticalPodAutoscaler, and the examples as they are."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from backup.restore.scratch import free_ports
from common.api.names import API_VERSION
from common.kube.pods import is_ready
from sandbox.shell import call
from tests.e2e.test_neighbours import EXAMPLES, running
from tests.support import neighbours, pki
from tests.support.node import Refused, kubectl, wait
from tests.support.plugin import plugin, plugin_json

pytestmark = pytest.mark.long


def helm_installs(cluster, chart, timeout, **spec):
    (chart / "templates").mkdir(exist_ok=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
    manifest = {"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": {"name": "main"}, "spec": spec}
    (chart / "templates/etcd.yaml").write_text(yaml.safe_dump(manifest))
    command = ["helm", "upgrade", "--install", "app", chart, "-n", cluster.namespace, "--wait", f"--timeout={timeout}"]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stderr)
    return done.returncode == 0


def test_helm_waits_for_a_cluster_and_fails_for_one_that_cannot_start(cluster, tmp_path):
    assert not helm_installs(cluster, tmp_path, "10s", replicas=1, options={"max-txn-opps": 256})
    cluster.wait_for("Stalled", "True", "InvalidSpec", "Did you mean max-txn-ops?")
    assert not helm_installs(cluster, tmp_path, "15s", replicas=1, image="localhost/missing:v3.6.18")
    assert helm_installs(cluster, tmp_path, "3m", replicas=1)
    assert cluster.is_settled()
    assert helm_installs(cluster, tmp_path, "3m", replicas=1, resources={"requests": {"cpu": 0.07}})
    assert cluster.is_settled() and requests(cluster)["main-0"]["cpu"] == "70m"
    with pytest.raises(Refused, match="a time zone is a name"):
        cluster.patch(defrag={"timeZone": "Europe/Berln"})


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
    flags = {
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
        for part, own in flags.items():
            common = f"--kubeconfig={os.environ['KUBECONFIG']} --vpa-object-namespace={namespace} --address=127.0.0.1:0"
            stack.enter_context(running(neighbours.autoscaler(part), *f"{common} {own}".split(), NAMESPACE=namespace))
        yield


@pytest.mark.alone
def test_the_autoscaler_finds_the_members_and_resizes_them_one_at_a_time(cluster, tmp_path):
    cluster.apply().settled()
    before = cluster.pod_uids()
    ids = cluster.member_ids()
    ready_counts = set()

    def is_resized():
        pods = cluster.pods().values()
        ready_counts.add(sum(is_ready(pod) and "deletionTimestamp" not in pod["metadata"] for pod in pods))
        return [amounts["cpu"] for amounts in requests(cluster).values()] == ["100m"] * 3

    with autoscaler(cluster.namespace, tmp_path), cluster.writing():
        cluster.kubectl("apply", "-f", EXAMPLES / "vpa.yaml")
        wait(is_resized, timeout=240)
        resized = cluster.settled().pod_uids()
        assert cluster.patch(labels={"edited": "yes"}).settled().pod_uids() == resized
    assert min(ready_counts) == 2
    assert not set(before.values()) & set(resized.values()) and cluster.member_ids() == ids
    assert not {"Restart", "Remove", "NoQuorum"} & {reason for reason, _ in cluster.events()}
