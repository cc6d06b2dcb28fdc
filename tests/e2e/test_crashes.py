"""Killing a controller changes no outcome, and a cluster that is left in peace causes no writes."""

import os
import signal

import pytest

from tests.support.kills import killed_after
from tests.support.node import OPERATOR, api_calls, get, kill_controller, kubectl, process_of, wait

pytestmark = pytest.mark.alone


def test_a_controller_that_is_stopped_while_it_starts_ends():
    """Or a deleted Pod would lead until it is killed, and its successor would have to wait out the Lease."""
    selector = "app.kubernetes.io/component=defrag"

    def pods():
        return {pod["metadata"]["name"]: pod for pod in get("Pod", OPERATOR, selector=selector)}

    old = pods()
    kubectl("-n", OPERATOR, "delete", "pod", *old, "--wait=false", "--ignore-not-found")
    [successor] = wait(lambda: pods().keys() - old, pause=0.05)
    process = wait(lambda: process_of(pods()[successor], "operator"), pause=0.05)
    os.kill(process, signal.SIGTERM)
    wait(lambda: process_of(pods()[successor], "operator") != process)


@pytest.mark.long
def test_bootstrap_growth_and_a_restore_with_a_kill_after_each_action(cluster):
    spec = {"backup": {"s3": cluster.s3()}}
    with killed_after(cluster, "Founding", "Join"):
        cluster.apply(replicas=1, **spec).settled().put("kept")
        with cluster.writing():
            cluster.patch(replicas=3).settled()
    assert [reason for reason, _ in cluster.events()].count("EpochBegun") == 1

    cluster.request("backup", "one").request("defrag", "one")
    kill_controller("backup")
    kill_controller("defrag")
    assert cluster.finished("backup", "one")["lastName"] and cluster.finished("defrag", "one")["lastSuccessTime"]
    cluster.delete("kept")
    with killed_after(cluster, "RestoreRequested", "Restoring", "Restart", "EpochBegun"):
        assert cluster.finished("restore", "latest")["phase"] == "Succeeded"
    assert "kept" in cluster.settled().keys()
    cluster.assert_members_agree()
    assert cluster.status["record"]["epoch"].startswith("2-")


@pytest.mark.long
def test_an_idle_cluster_causes_no_writes_also_when_its_manifest_is_applied_again(cluster):
    spec = {"replicas": 1, "backup": {"schedule": "0 0 1 1 *", "s3": cluster.s3()}, "defrag": {"schedule": "0 0 1 1 *"}}
    requests = {"backup": "one", "defrag": "one", "restore": "latest"}
    cluster.apply(**spec).settled()
    for kind, value in requests.items():
        cluster.finished(kind, value)
    cluster.settled().put("since the restore")
    wait(lambda: not get("Job", cluster.namespace) and not cluster.get("Secret", "main-restore"))
    wait(lambda: [body["metadata"]["namespace"] for body in get("EtcdCluster", "")] == [cluster.namespace])

    def state():
        kinds = ("EtcdCluster", "StatefulSet", "Service", "ConfigMap", "Pod", "Lease", "Event", "Secret", "Job")
        found = ((kind, body["metadata"]) for kind in kinds for body in get(kind, cluster.namespace))
        writes = api_calls("APPLY|PATCH", "etcdclusters|statefulsets|services|configmaps|persistentvolumeclaims")
        return writes, {(kind, metadata["name"]): metadata["resourceVersion"] for kind, metadata in found}

    def looks():
        """Each fresh look lists the StorageClasses, unless another has within the last second."""
        return api_calls("LIST", "storageclasses")

    seen = looks()
    wait(lambda: looks() > seen)
    pods, status, seen = cluster.pod_uids(), cluster.status, looks()
    cluster.apply(requests, **spec)
    before = state()
    wait(lambda: looks() > seen + 1, timeout=150, pause=2)  # one for the manifest, and one by the clock
    assert (state(), cluster.pod_uids(), cluster.status) == (before, pods, status)
    assert "since the restore" in cluster.keys()
