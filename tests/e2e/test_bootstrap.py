"""A cluster comes up, stays as it should be, and goes away."""

import json
import signal
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import yaml

from common.system import CLOCK
from sandbox.layout import NODE_IP
from tests.support.node import EtcdCluster, firewall, get, kubectl, wait

MANIFESTS = sorted((Path(__file__).parents[1] / "fixtures/manifests").glob("*.yaml"))
SLOW_DNS = timedelta(seconds=45)  # etcd gives up resolving its peers after 30 s


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda path: path.stem)
def test_a_manifest_reaches_ready_with_the_version_that_it_names(manifest, namespace):
    kubectl("-n", namespace, "apply", "-f", manifest)
    cluster = EtcdCluster(namespace, yaml.safe_load(manifest.read_text())["metadata"]["name"]).settled()

    assert cluster.status["version"] == "v3.5.12"
    cluster.put("key")
    assert cluster.keys() == {"key"}


def test_an_empty_spec_is_a_cluster_whose_status_is_true(cluster):
    status = cluster.apply().settled().status
    assert (status["ready"], status["clusterSize"], status["readyReplicas"], status["updatedReplicas"]) == (
        True,
        3,
        3,
        3,
    )
    assert sorted(member["role"] for member in status["members"]) == ["Leader", "Member", "Member"]
    assert status["etcd"] == {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "main"}
    scale = json.loads(cluster.kubectl("get", "ec", "main", "--subresource=scale", "-ojson"))["status"]
    assert len(get("Pod", cluster.namespace, selector=scale["selector"])) == scale["replicas"] == 3
    assert cluster.get("PodDisruptionBudget")["spec"]["minAvailable"] == 2

    for member in cluster.pods():
        cluster.signal(member, signal.SIGSTOP)
    cluster.wait_for("Ready", "False", "NoQuorum")
    assert (cluster.status["ready"], cluster.status["readyReplicas"]) == (False, 0)
    for member in cluster.pods():
        cluster.signal(member, signal.SIGCONT)
    assert cluster.settled().status["clusterID"] == status["clusterID"]


@pytest.mark.long
def test_members_whose_names_resolve_late_form_a_cluster_unaided(cluster):
    late = "10.244.255.53"
    dns = {
        "dnsPolicy": "None",
        "dnsConfig": {
            "nameservers": [late],
            "searches": ["cluster.local"],
            "options": [{"name": "ndots", "value": "5"}],
        },
    }
    with firewall("prerouting", f"ip daddr {late} drop", priority=-300):
        cluster.apply(podTemplate={"spec": dns})
        since = datetime.fromisoformat(cluster.wait_for("Ready", "False", "Starting")["lastTransitionTime"])
        wait(lambda: CLOCK.now() > since + SLOW_DNS)
        assert cluster.condition("Ready")["reason"] == "Starting"
    with firewall("prerouting", f"ip daddr {late} dnat to {NODE_IP}", kind="nat", priority=-101):
        assert cluster.settled().status["record"]["epoch"].startswith("1-")


def test_objects_are_repaired_and_metadata_changes_without_a_restart(cluster):
    pods = cluster.apply(replicas=1, labels={"team": "a", "old": "yes"}).settled().pod_uids()

    cluster.kubectl("delete", "service/main", "configmap/main-cluster-state")
    cluster.kubectl("scale", "statefulset/main", "--replicas=2")
    wait(lambda: cluster.get("StatefulSet")["spec"]["replicas"] == 1)
    cluster.kubectl("patch", "service/main-headless", "-p", '{"spec": {"publishNotReadyAddresses": false}}')
    cluster.kubectl("delete", "statefulset/main", "--cascade=orphan")
    wait(
        lambda: cluster.get("Service") and cluster.get("ConfigMap", "main-cluster-state") and cluster.get("StatefulSet")
    )
    wait(lambda: cluster.get("Service", "main-headless")["spec"].get("publishNotReadyAddresses"))

    cluster.patch(
        labels={"team": "b", "old": None},
        annotations={"note": "here"},
        serviceTemplate={"metadata": {"name": "front"}, "spec": {"type": "NodePort"}},
        podDisruptionBudgetTemplate={"spec": {"maxUnavailable": 1}},
    ).settled()
    names = {"Pod": "main-0", "PersistentVolumeClaim": "data-main-0", "Service": "front", "Lease": "main-maintenance"}
    names |= {"StatefulSet": "main", "PodDisruptionBudget": "main", "ConfigMap": "main-cluster-state"}
    for kind, name in names.items():
        metadata = cluster.get(kind, name)["metadata"]
        assert (metadata["labels"]["team"], metadata["annotations"]["note"]) == ("b", "here"), kind
        assert "old" not in metadata["labels"], kind
    assert cluster.get("Service", "main") is None
    cluster.put("through the renamed Service")
    cluster.kubectl("patch", "pdb/main", "--type=merge", "-p", '{"spec": {"maxUnavailable": null, "minAvailable": 0}}')
    wait(lambda: cluster.get("PodDisruptionBudget")["spec"].get("maxUnavailable") == 1)

    resources = {"containers": [{"name": "etcd", "resources": {"requests": {"cpu": "60m"}}}]}
    cluster.kubectl("patch", "pod/main-0", "--subresource=resize", "-p", json.dumps({"spec": resources}))
    assert cluster.patch(labels={"team": "c"}).settled().pod_uids() == pods


def test_a_bad_spec_is_reported_and_touches_no_member(cluster):
    pods = cluster.apply(replicas=1).settled().pod_uids()
    bad_specs = [
        ({"options": {"--data-dir": "/tmp"}}, "spec.options.--data-dir: the operator owns this flag"),
        ({"version": "3.6.18", "image": "etcd:v3.5.37"}, "spec.version: v3.6.18 contradicts the tag"),
        ({"version": "v3.4.30"}, "spec.version: etcd v3.4.30 is not supported"),
        (
            {"security": {"rootPasswordSecret": "nope"}},
            "spec.security.rootPasswordSecret: Secret 'nope' does not exist",
        ),
        ({"storage": {"storageClass": "nope"}}, "spec.storage.storageClass: the class 'nope' does not exist"),
        ({"storage": {"size": "1Gi"}}, "spec.storage.size: volumes do not shrink"),
        ({"podTemplate": {"spec": {"containers": [{"name": "etcd", "args": []}]}}}, "owns this container's command"),
        ({"podTemplate": {"spec": {"noSuchField": 1}}}, "spec.podTemplate"),
        ({"labels": {"not a label": "x"}}, "spec.labels"),
    ]
    for spec, message in bad_specs:
        cluster.apply(replicas=1, **spec).wait_for("Synchronized", "False", "InvalidSpec", message)
        assert cluster.condition("Ready")["status"] == "True"
    assert cluster.apply(replicas=1).settled().pod_uids() == pods


def test_what_is_not_ours_is_left_alone(cluster):
    cluster.kubectl("create", "service", "clusterip", "main", "--tcp=80")
    before = cluster.get("Service")
    cluster.apply(replicas=1).wait_for("Synchronized", "False", "ForeignObject", "Service main")
    assert cluster.get("Service") == before

    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "8Gi"}}}
    metadata = {
        "name": "data-main-0",
        "annotations": {"volume.kubernetes.io/selected-node": get("Node", "")[0]["metadata"]["name"]},
    }
    cluster.kubectl(
        "create",
        "-f-",
        input={"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim},
    )
    volume = wait(lambda: cluster.get("PersistentVolumeClaim", "data-main-0")["spec"].get("volumeName"))
    theirs = Path(get("PersistentVolume", "", volume)["spec"]["local"]["path"], "accounts.db")
    theirs.write_text("precious")
    cluster.kubectl("delete", "service", "main")
    cluster.patch(storage={"whenDeleted": "Delete"}).wait_for("Synchronized", "False", "ForeignVolume", "data-main-0")
    assert [path.name for path in theirs.parent.iterdir()] == ["accounts.db"]
    assert "ownerReferences" not in cluster.get("PersistentVolumeClaim", "data-main-0")["metadata"]

    theirs.unlink()
    cluster.settled().put("to be deleted")
    cluster.kubectl("delete", "ec", "main")
    assert cluster.apply(replicas=1, storage={"size": "1.1Gi", "whenDeleted": "Delete"}).settled().keys() == set()
    cluster.kubectl("delete", "ec", "main")
    wait(lambda: not cluster.pvcs() and not cluster.pods())


@pytest.mark.long
def test_pvcs_outlast_a_paused_cluster_that_went_back_to_retain_and_a_successor_on_empty_dirs(cluster):
    cluster.apply(replicas=1, storage={"whenDeleted": "Delete"}).settled().put("kept")
    assert cluster.pvcs()["data-main-0"]["metadata"]["ownerReferences"]
    cluster.patch(paused=True, storage={"whenDeleted": "Retain"}).wait_for("Synchronized", "False", "Paused")
    cluster.kubectl("delete", "ec", "main", "--cascade=foreground")
    cluster.apply(replicas=1, storage={"emptyDir": {}})
    cluster.wait_for("Synchronized", "False", "InvalidSpec", "beside the data in data-main-0")
    cluster.kubectl("delete", "ec", "main", "--cascade=foreground")
    assert cluster.apply(replicas=1).settled().keys() == {"kept"}


@pytest.mark.long
def test_a_cluster_made_again_over_its_pvcs_has_its_data_and_repeats_no_request(cluster):
    spec = {"replicas": 1, "backup": {"s3": cluster.s3()}}
    cluster.apply(**spec).settled().put("before")
    cluster.finished("backup", "one")
    assert cluster.finished("restore", "latest")["phase"] == "Succeeded"
    cluster.settled().put("after")
    id = cluster.status["clusterID"]

    def make_again():
        cluster.apply({"restore": "latest", "backup": "one"}, **spec).settled()
        assert (cluster.keys(), cluster.status["clusterID"]) == ({"before", "after"}, id)

    cluster.kubectl("delete", "ec", "main", "--cascade=foreground")
    make_again()
    assert cluster.finished("defrag", "a later request") and cluster.status.get("backup", {}).get("request") is None

    # Now with every copy of the record lost as well.
    cluster.kubectl("delete", "ec", "main", "--cascade=foreground")
    cluster.kubectl("annotate", "pvc/data-main-0", "etcd.aenix.io/record-")
    make_again()
    assert "Adopted" in dict(cluster.events())
