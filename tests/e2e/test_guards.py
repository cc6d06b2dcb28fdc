"""Neither a drain, nor Argo CD, nor a stopped backup controller endangers the data unnoticed."""

import pytest

from tests.support.node import OPERATOR, get, kubectl, wait
from tests.support.plugin import plugin

pytestmark = pytest.mark.long
SYNC_OPTIONS = "argocd.argoproj.io/sync-options"


def evict(cluster, name):
    """As a drain does. Returns the API server's answer."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{cluster.namespace}/pods/{name}/eviction"
    return kubectl("create", f"--raw={path}", "-f-", input=eviction, check=False)


@pytest.mark.parametrize(("replicas", "persistence"), [(1, True), (1, False), (2, True)])
def test_a_small_cluster_holds_up_a_drain_but_not_a_restart_or_a_move(cluster, replicas, persistence):
    cluster.apply(replicas=replicas, storage={"persistence": persistence}).settled()
    with cluster.writing():
        wait(lambda: cluster.get("PodDisruptionBudget")["status"]["currentHealthy"] == replicas)
        for name in cluster.pods():
            assert "disruption budget" in evict(cluster, name)

        pods = set(cluster.pod_uids().values())
        cluster.request("restart", "1")
        wait(lambda: not pods & set(cluster.pod_uids().values()))
        old = cluster.settled().member_ids()["main-0"]

        cluster.request("replace-member", "main-0")
        wait(lambda: cluster.member_ids().get("main-0") not in (old, None))
        cluster.settled()
        wait(lambda: len(cluster.pods()) == replicas)


def test_the_spec_lets_a_drain_take_a_lone_member(cluster):
    cluster.apply(replicas=1).settled().put("kept")
    pods = cluster.pod_uids()
    cluster.patch(podDisruptionBudgetTemplate={"spec": {"maxUnavailable": 1}}).settled()
    wait(lambda: "Success" in evict(cluster, "main-0"))
    wait(lambda: cluster.pod_uids() not in (pods, {}))
    assert cluster.settled().keys() == {"kept"}


def test_a_pvc_is_protected_from_pruning_without_a_restart(cluster):
    def options():
        return cluster.pvcs()["data-main-0"]["metadata"]["annotations"].get(SYNC_OPTIONS)

    pods = cluster.apply(replicas=1).settled().pod_uids()
    assert options() == "Prune=false,Delete=false"
    cluster.kubectl("annotate", "pvc", "data-main-0", f"{SYNC_OPTIONS}-")
    assert wait(options) == "Prune=false,Delete=false"
    assert cluster.settled().pod_uids() == pods


@pytest.mark.alone
def test_backup_ready_is_false_while_the_backup_controller_is_stopped(cluster):
    def scale(replicas):
        kubectl("-n", OPERATOR, "scale", "deployment/etcd-operator-backup", f"--replicas={replicas}")

    cluster.apply(replicas=1, backup={"s3": cluster.s3(), "continuous": {}}).settled()
    cluster.wait_for("BackupReady")
    try:
        scale(0)
        wait(lambda: not get("Pod", OPERATOR, selector="app.kubernetes.io/component=backup"))
        backup = cluster.status["backup"]
        wait(lambda: cluster.condition("BackupReady")["status"] == "False", timeout=300, last_progress=lambda: 0)
        assert cluster.condition("BackupReady")["reason"] == "ControllerDown"
        assert cluster.status["backup"] == backup
        assert "Start the backup controller" in plugin("status", "main", "-n", cluster.namespace).stdout
    finally:
        scale(1)
    cluster.wait_for("BackupReady")
