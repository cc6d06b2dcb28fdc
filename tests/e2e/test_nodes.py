"""Nodes are drained, lose power, are cut off and are replaced, while a client keeps writing."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress

import grpc
import pytest
from aetcd import rpc

from common.etcd.channels import sync_channel
from sandbox import workers
from tests.support.node import OPERATOR, EtcdCluster, firewall, get, kubectl, wait
from tests.support.workers import at_most_one_down, drain, each, is_ready, repair, retire, stop_until_noticed

pytestmark = pytest.mark.nodes
SOON, LATE = {"replaceAfter": "10s"}, {"replaceAfter": "1h"}
SPARE_NODES = ("node-10", "node-11", "node-12")


def join_pool(name, namespace):
    repair(name)
    kubectl("label", "node", name, f"pool={namespace}", "--overwrite")


@pytest.fixture(autouse=True)
def pool(namespace):
    """Three workers, which only this test's Pods use."""
    first = 1 + 3 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    names = [f"node-{number}" for number in range(first, first + 3)]
    each(lambda name: join_pool(name, namespace), names)
    kubectl("annotate", "namespace", namespace, f"scheduler.alpha.kubernetes.io/node-selector=pool={namespace}")
    yield names
    each(repair, names)


def member_status(cluster, name):
    return next((member for member in cluster.status["members"] if member["name"] == name), {})


def replaced(cluster, member, ids):
    wait(lambda: cluster.member_ids().get(member) not in (None, ids[member]))
    cluster.settled()


def serves(cluster, member):
    with sync_channel(cluster.endpoint(member)) as channel, suppress(grpc.RpcError):
        return bool(rpc.KVStub(channel).Range(rpc.RangeRequest(key=b"any"), timeout=3))
    return False


def serves_on(acknowledged):
    count = len(acknowledged)
    wait(lambda: len(acknowledged) > count + 10)


def force_delete(cluster, *members):
    cluster.kubectl("delete", "pod", *members, "--force", "--ignore-not-found")


@contextmanager
def log_of(cluster, member):
    command = ["kubectl", "-n", cluster.namespace, "logs", member, "-c", "etcd", "--follow", "--tail=1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        yield process.stdout
        process.kill()


def test_members_spread_and_a_drain_takes_the_leader_and_no_second_voter(cluster, pool):
    cluster.apply().settled().wait_for("MembersSpread")
    nodes, leader, ids = cluster.nodes(), cluster.leader(), cluster.member_ids()
    assert sorted(nodes.values()) == pool
    with cluster.writing() as acknowledged, at_most_one_down(cluster):
        with log_of(cluster, leader) as log:
            assert drain(nodes[leader])
            assert "leadership transfer finished" in log.read()
        cluster.wait_for(
            "Synchronized", "False", message=f"data-{leader} is on the node {nodes[leader]}, which is cord"
        )
        assert not drain(next(node for node in pool if node != nodes[leader]), seconds=3)
        serves_on(acknowledged)
        each(repair, pool)
        assert cluster.settled().member_ids() == ids


def test_the_leaders_node_dies_its_member_is_rebuilt_elsewhere_and_its_return_does_no_harm(cluster):
    cluster.apply(recovery=SOON).settled()
    leader, ids = cluster.leader(), cluster.member_ids()
    dead = cluster.nodes()[leader]
    with cluster.writing() as acknowledged:
        workers.stop(dead)
        serves_on(acknowledged)
        replaced(cluster, leader, ids)
        cluster.wait_for("MembersSpread", "False", "QuorumOnOneNode")
        ids, pods = cluster.member_ids(), cluster.pod_uids()
        workers.start(dead)
        serves_on(acknowledged)
    assert dead not in cluster.nodes().values()
    assert (cluster.settled().member_ids(), cluster.pod_uids()) == (ids, pods)


def test_a_restore_beside_a_dead_node_asks_about_its_member_and_then_needs_only_a_majority(cluster):
    cluster.apply(backup={"s3": cluster.s3()}).settled().put("before")
    backup = cluster.finished("backup", "1")["lastName"]
    cluster.put("after")
    dead = cluster.nodes()["main-0"]
    stop_until_noticed(dead)
    refused = cluster.finished("restore", backup)
    assert refused["phase"] == "Failed" and "kubectl delete pod main-0 --force" in refused["message"]
    assert cluster.keys() == {"before", "after"}
    force_delete(cluster, "main-0")
    assert cluster.finished("restore", f"{backup}#2")["phase"] == "Succeeded"
    with cluster.settled().writing():
        workers.start(dead)
    assert {"before", "after"} & cluster.keys() == {"before"}


@pytest.mark.long
def test_a_node_pool_on_local_volumes_is_replaced_one_node_after_another(cluster, pool):
    cluster.apply().settled()
    try:
        with cluster.writing(), at_most_one_down(cluster):
            for old, new in zip(pool, SPARE_NODES, strict=True):
                join_pool(new, cluster.namespace)
                assert drain(old)  # it does not wait for the last member to be rebuilt
                workers.stop(old)
                retire(old, "delete")
            wait(lambda: set(cluster.nodes().values()) == set(SPARE_NODES))
            cluster.settled().wait_for("MembersSpread")
    finally:
        each(workers.stop, SPARE_NODES)
        kubectl("delete", "node", *SPARE_NODES, "--ignore-not-found")


@pytest.mark.long
def test_two_nodes_are_lost_the_survivor_recovers_by_the_runbook_and_the_old_members_never_serve(cluster):
    cluster.apply().settled()
    survivor, nodes = cluster.leader(), cluster.nodes()
    lost = [name for name in nodes if name != survivor]
    with cluster.writing() as acknowledged:
        stop_until_noticed(*(nodes[name] for name in lost))
        cluster.wait_for("Ready", "False", "NoQuorum")
        cluster.request("restore", "survivor").wait_for("Ready", "False", "Restoring")
        wait(lambda: all("deletionTimestamp" in cluster.pods()[name]["metadata"] for name in lost))
        force_delete(cluster, *lost)
        wait(lambda: cluster.condition("Synchronized").get("reason") == "VolumeKept", timeout=180)  # they may reboot
        serves_on(acknowledged)
        each(workers.start, [nodes[name] for name in lost])
        for name in lost:
            cluster.wait_for("Synchronized", "False", "VolumeKept", message=name)
            wait(lambda name=name: cluster.pods().get(name, {}).get("status", {}).get("podIP"))
            assert cluster.pods()[name]["status"]["phase"] == "Pending"
            cluster.kubectl("delete", "pvc", f"data-{name}", "--wait=false")
        assert cluster.settled().status["clusterSize"] == 3


@pytest.mark.long
@pytest.mark.parametrize(("cut", "recovery"), [("all", LATE), ("inbound", LATE), ("outbound", SOON), ("api", SOON)])
def test_an_isolated_node_causes_no_second_cluster_and_no_needless_replacement(cluster, cut, recovery):
    cluster.apply(recovery=recovery).settled()
    member, before = cluster.leader(), (cluster.member_ids(), cluster.status["clusterID"])
    node = cluster.nodes()[member]
    with cluster.writing() as acknowledged:
        workers.isolate(node, cut)
        if cut != "inbound":
            wait(lambda: not is_ready(node))
        for _ in range(25):  # 250 writes outlast replaceAfter
            serves_on(acknowledged)
        wait(lambda: (member_status(cluster, member)["status"] == "Ready") == serves(cluster, member))
        assert cluster.status["ready"] and (cut != "api" or serves(cluster, member))
        workers.rejoin(node)
        cluster.settled()
    assert (cluster.member_ids(), cluster.status["clusterID"]) == before


@pytest.mark.long
@pytest.mark.parametrize("how", ["delete", "taint"])
def test_a_retired_node_costs_no_wait_and_a_volume_that_can_move_keeps_its_member(cluster, how):
    movable = EtcdCluster(cluster.namespace, "movable").apply(storage={"storageClass": "network"})
    ids, movable_ids = cluster.apply(recovery=LATE).settled().member_ids(), movable.settled().member_ids()
    dead = cluster.nodes()["main-1"]
    with cluster.writing(), movable.writing():
        workers.stop(dead)
        retire(dead, how)
        replaced(cluster, "main-1", ids)
        wait(lambda: dead not in movable.nodes().values())
        assert movable.settled().member_ids() == movable_ids


@pytest.mark.long
@pytest.mark.parametrize("storage", [{}, {"storageClass": "network"}, {"persistence": False}], ids=str)
def test_drains_during_a_rollout_never_take_two_voters_down(cluster, pool, storage):
    cluster.apply(storage=storage).settled()
    with cluster.writing(), at_most_one_down(cluster):
        for node in pool:
            cluster.request("restart", node)
            drain(node, seconds=8)
            repair(node)
        cluster.settled().request("restart", "all at once")
        each(lambda node: drain(node, seconds=15), pool)
        each(repair, pool)
        cluster.settled()


@pytest.mark.long
def test_a_rollout_waits_for_an_eviction_that_the_operator_has_not_seen_yet(cluster):
    """An eviction first spends the budget, and only then deletes its Pod. This holds that moment."""
    pods = cluster.apply().settled().pod_uids()
    with cluster.writing():
        spent = {"disruptionsAllowed": 0, "disruptedPods": {"main-0": cluster.get()["metadata"]["creationTimestamp"]}}
        cluster.kubectl("patch", "pdb", "main", "--subresource=status", "-p", json.dumps({"status": spent}))
        cluster.request("restart", "1").wait_for("Synchronized", "False", message="disruption budget")
        assert cluster.pod_uids() == pods
        cluster.kubectl("delete", "pod", "main-0")
        wait(lambda: not set(cluster.pod_uids().values()) & set(pods.values()))
        cluster.settled()


@pytest.mark.long
def test_the_cluster_comes_back_when_every_node_has_lost_power(cluster, pool):
    ids = cluster.apply(recovery=SOON).settled().member_ids()
    with cluster.writing() as acknowledged:
        stop_until_noticed(*pool)
        cluster.wait_for("Ready", "False", "NoQuorum")
        each(workers.start, pool)
        serves_on(acknowledged)
        assert cluster.settled().member_ids() == ids


@pytest.mark.long
@pytest.mark.parametrize("fault", ["one dies", "all lose power", "one is drained", "one is isolated", "one is deleted"])
def test_a_node_fault_during_a_restore_leaves_a_cluster_that_serves(cluster, pool, fault):
    cluster.apply(backup={"s3": cluster.s3()}).settled().put("before")
    backup = cluster.finished("backup", "1")["lastName"]
    cluster.put("after")
    cluster.request("restore", backup)
    wait(lambda: all("deletionTimestamp" in pod["metadata"] for pod in cluster.pods().values()), pause=0.05)
    if fault == "one is drained":
        drain(pool[0])
    elif fault == "one is isolated":
        workers.isolate(pool[0])
    else:
        each(workers.stop, pool if fault == "all lose power" else pool[:1])
    if fault == "all lose power":
        each(workers.start, pool)
    elif fault == "one is deleted":
        retire(pool[0], "delete")
    wait(lambda: cluster.status["restore"]["phase"] in ("Succeeded", "Failed") and cluster.status["ready"])
    expected = {"before"} if cluster.status["restore"]["phase"] == "Succeeded" else {"before", "after"}
    assert cluster.keys() == expected
    each(repair, pool)
    assert all(cluster.keys(member) == expected for member in cluster.settled().pods())


@pytest.mark.long
def test_a_majority_bootstraps_and_the_last_member_joins_when_it_gets_a_node(cluster, pool):
    kubectl("cordon", pool[2])
    apart = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app.kubernetes.io/name": "etcd"}},
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    cluster.apply(podTemplate={"spec": {"affinity": affinity}}).wait_for("Ready")
    assert cluster.status["clusterSize"] == 2
    with cluster.writing():
        repair(pool[2])
        assert cluster.settled().status["clusterSize"] == 3


@pytest.mark.long
def test_an_operator_that_reaches_only_a_leaderless_member_says_unknown_and_refuses_survivor(cluster):
    pods = cluster.apply().settled().pod_uids()
    minority, *majority = (pod["status"]["podIP"] for pod in cluster.pods().values())
    outside = ", ".join([minority, *(pod["status"]["podIP"] for pod in get("Pod", OPERATOR))])
    sides = (f"{{ {outside} }}", f"{{ {', '.join(majority)} }}")
    with cluster.writing(), firewall("forward", *(f"ip saddr {a} ip daddr {b} drop" for a, b in (sides, sides[::-1]))):
        cluster.wait_for("Ready", "Unknown", "Unreachable")
        assert cluster.finished("restore", "survivor")["phase"] == "Failed"
    assert cluster.settled().pod_uids() == pods


@pytest.mark.long
def test_a_drill_whose_node_dies_gets_a_new_job(cluster, pool):
    def job_pods():
        pods = get("Pod", cluster.namespace, selector="etcd.aenix.io/job=drill")
        return [pod for pod in pods if pod["status"].get("initContainerStatuses")]

    cluster.apply(backup={"s3": cluster.s3()}).settled().finished("backup", "1")
    slow_start = {"name": "slow", "image": "localhost/busybox:1", "command": ["sleep", "5"]}
    slow_start["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    cluster.patch(
        backup={"drill": {"schedule": "* * * * *"}}, jobPodTemplate={"spec": {"initContainers": [slow_start]}}
    )
    stop_until_noticed(wait(job_pods)[0]["spec"]["nodeName"])
    cluster.wait_for("BackupVerified", "True")


@pytest.mark.long
@pytest.mark.alone
def test_the_operators_own_node_dies_with_a_member(cluster, pool):
    def move_operator(selector):
        patch = [{"op": "replace", "path": "/spec/template/spec/nodeSelector", "value": selector}]
        kubectl("-n", OPERATOR, "patch", "deployment/etcd-operator-cluster", "--type=json", "-p", json.dumps(patch))
        return wait(lambda: len(pods := operators()) == 1 and pods[0]["spec"]["nodeSelector"] == selector and pods[0])

    def operators():
        return get("Pod", OPERATOR, selector="app.kubernetes.io/component=cluster")

    home = operators()[0]["spec"]["nodeSelector"]
    try:
        dead = move_operator({"pool": cluster.namespace})["spec"]["nodeName"]
        ids = cluster.apply(recovery=SOON).settled().member_ids()
        member = next(name for name, node in cluster.nodes().items() if node == dead)
        with cluster.writing() as acknowledged:
            stop_until_noticed(dead)
            serves_on(acknowledged)
            replaced(cluster, member, ids)
    finally:
        each(repair, pool)
        move_operator(home)
