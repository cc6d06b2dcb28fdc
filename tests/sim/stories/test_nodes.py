"""Nodes that die, are drained or have no room."""

import pytest

from tests.sim.faults import FOR_GOOD
from tests.sim.stories.verbs import (
    EMPTY_DIR,
    LOCAL,
    NEW_OPTIONS,
    PERSISTENT,
    cluster_id,
    data,
    disk,
    end_of_restore,
    events,
    exactly_until,
    has_every_write,
    kill_node,
    long_case,
    members,
    named,
    next_event,
    pass_time_without_the_operator,
    pods,
    restore,
    says,
    serves_again,
    start,
    start_with_backup,
    take_node_away,
    voters,
)

SOON = {"replaceAfter": "10s"}


def strand(sim, *ordinals):
    """Their Pods are gone, and their local volumes are on dead nodes."""
    for ordinal in ordinals:
        kill_node(sim, ordinal)
    pass_time_without_the_operator(sim, 41)
    for name in named(*ordinals):
        sim.user.delete("Pod", name, force=True)


def test_a_pod_on_a_dead_node_is_named_and_its_member_is_replaced_only_after_replace_after(sim):
    start(sim)
    old_id = members(sim)["main-1"].id
    kill_node(sim, 1)
    pass_time_without_the_operator(sim, 365)  # Kubernetes deletes the Pod, and no kubelet confirms that
    says(sim, "kubectl delete pod main-1 --force")
    assert sim.user.status.members[1].reason == "NodeSilent" and members(sim)["main-1"].id == old_id
    sim.user.edit(recovery=SOON)
    sim.settle()
    assert members(sim)["main-1"].id != old_id


@pytest.mark.parametrize("moment", [long_case("scheduled"), "added", long_case("started"), "promoted"])
def test_a_new_member_whose_node_dies_at_any_step_of_joining_is_replaced(sim, moment):
    moments = {
        "scheduled": lambda pod: True,
        "added": lambda pod: events(sim, "Join"),
        "started": lambda pod: pod.server,
        "promoted": lambda pod: events(sim, "Promote"),
    }
    start(sim, recovery=SOON)
    sim.user.edit(replicas=4)
    exactly_until(sim, lambda: sim.faults.pod(3) and moments[moment](sim.faults.pod(3)))
    kill_node(sim, 3)
    pass_time_without_the_operator(sim, 40)
    sim.settle()
    assert voters(sim) == named(0, 1, 2, 3) and not sim.faults.pod(3).node.is_off


@pytest.mark.parametrize("fault", [long_case("is cordoned"), "is not ready"])
def test_a_volume_that_pins_its_member_is_named_and_kept_until_replace_after(sim, fault):
    start(sim, storage=LOCAL)
    pinned = disk(sim, 2)
    if fault == "is cordoned":
        sim.faults.drain(pinned.node, FOR_GOOD)
    else:
        strand(sim, 2)
    says(sim, f"data-main-2 is on the node {pinned.node.name}, which {fault}")
    pass_time_without_the_operator(sim, 600)
    sim.run(20)
    assert disk(sim, 2) is pinned
    sim.user.edit(recovery=SOON, options=NEW_OPTIONS)
    sim.settle()
    assert disk(sim, 2).node is not pinned.node


def retire(sim, *ordinals):
    taints = [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]
    strand(sim, *ordinals)
    for ordinal in ordinals:
        sim.world.api.patch(disk(sim, ordinal).node.body, {"spec": {"taints": taints}})


def test_a_member_whose_volume_is_on_a_retired_node_is_replaced_without_a_wait(sim):
    start(sim, storage=LOCAL)
    retire(sim, 2)
    assert "which is out of service" in next_event(sim, "Remove", within=30)["message"]
    sim.settle()
    assert voters(sim) == named(0, 1, 2)


def test_retired_nodes_cost_no_volume_without_a_quorum(sim):
    start(sim, storage=LOCAL)
    retire(sim, 1, 2)
    says(sim, "which is out of service")
    sim.run(20)
    assert sim.user.condition("Ready").reason == "NoQuorum"
    assert all(data(sim, ordinal) for ordinal in range(3))


@pytest.mark.parametrize(("replicas", "storage", "without_node"), [(3, PERSISTENT, [0]), (5, EMPTY_DIR, [1, 4])])
def test_a_majority_bootstraps_and_the_rest_join_later(sim, replicas, storage, without_node):
    for ordinal in without_node:
        sim.faults.leave_no_room(ordinal, FOR_GOOD)
    sim.user.apply(replicas=replicas, storage=storage)
    serves_again(sim, within=120)
    assert voters(sim) == named(*(ordinal for ordinal in range(replicas) if ordinal not in without_node))
    sim.faults.end()
    sim.settle()
    assert len(voters(sim)) == replicas and has_every_write(sim)


def test_a_minority_does_not_bootstrap(sim):
    for ordinal in (1, 2):
        sim.faults.leave_no_room(ordinal, FOR_GOOD)
    sim.user.apply()
    says(sim, "Unschedulable")
    pass_time_without_the_operator(sim, 3600)
    sim.run(40)
    assert sim.user.condition("Ready").reason == "Forming" and not data(sim, 0)


@pytest.mark.parametrize("how", ["dead", "full", long_case("cordoned later")])
def test_a_majority_is_restored_and_the_member_without_a_node_joins_later(sim, how):
    start_with_backup(sim, storage=PERSISTENT if "full" in how else LOCAL)
    if how == "dead":
        strand(sim, 2)
    elif "cordoned" in how:
        disk(sim, 2).node.cordon()
    else:
        sim.faults.leave_no_room(2, FOR_GOOD)
    if "later" not in how:
        sim.user.delete("Pod", "main-2")
        says(sim, "main-2")
        pass_time_without_the_operator(sim, 120)
    assert restore(sim).phase == "Succeeded" and voters(sim) == named(0, 1)
    sim.faults.end()
    sim.settle()
    assert voters(sim) == named(0, 1, 2)


@pytest.mark.parametrize(("storage", "outcome"), [(PERSISTENT, "Failed"), (EMPTY_DIR, "Succeeded")])
def test_a_node_that_dies_while_the_gates_build_costs_about_a_minute(sim, storage, outcome):
    """A volume may hold the old data, so its member is not passed over. A new emptyDir cannot."""
    start_with_backup(sim, storage=storage)
    old = sim.faults.pod(2)
    sim.user.request("restore", "latest")
    exactly_until(sim, lambda: sim.faults.pod(2) not in (old, None))
    kill_node(sim, 2)
    assert serves_again(sim) < 90
    assert end_of_restore(sim).phase == outcome


@pytest.mark.parametrize("dead_for", [0, 60])
def test_a_restore_beside_a_dead_node_stops_no_member_that_serves(sim, dead_for):
    start_with_backup(sim)
    serving = pods(sim)[:2]
    sim.faults.pod(2).node.cordon()  # or the Job might go there
    kill_node(sim, 2)
    pass_time_without_the_operator(sim, dead_for)
    ended = restore(sim)
    assert ended.phase == "Failed" and "main-2" in ended.message
    assert pods(sim)[:2] == serving and not any(pod.is_terminating for pod in serving)


def test_a_restore_without_a_safety_backup_keeps_the_volume_that_it_passed_over(sim):
    start_with_backup(sim, storage=LOCAL)
    kept = data(sim, 2)
    strand(sim, 2)
    sim.faults.lose_disk(sim.faults.pod(1))
    sim.reaches("Ready", "NoQuorum")
    assert restore(sim).phase == "Succeeded"
    sim.reaches("Synchronized", "VolumeKept")
    assert data(sim, 2) is kept


def test_the_survivor_is_not_chosen_before_a_node_has_had_time_to_reboot(sim):
    start(sim, storage=LOCAL)
    sim.faults.freeze_etcd(sim.faults.pod(0), FOR_GOOD)
    serves_again(sim)
    strand(sim, 2)
    sim.faults.lose_disk(sim.faults.pod(1))
    sim.user.request("restore", "survivor")
    next_event(sim, "Restoring")
    sim.run(50)
    sim.faults.end()
    assert "main-2" in next_event(sim, "EpochBegun")["message"]
    assert has_every_write(sim)


def test_a_restore_that_grows_the_cluster_does_not_pass_over_the_old_majority(sim):
    start_with_backup(sim, storage=LOCAL)
    old = cluster_id(sim)
    strand(sim, 0, 1)
    sim.user.edit(replicas=5)
    pass_time_without_the_operator(sim, 120)
    assert restore(sim).phase == "Failed"
    sim.faults.end()
    assert cluster_id(sim) == old


def test_a_corrected_spec_reaches_members_that_keep_crashing_beside_one_that_no_node_takes(sim):
    start(sim)
    take_node_away(sim, 0)
    sim.run(10)
    for pod in pods(sim):
        sim.faults.fill_volume(pod, FOR_GOOD)
    sim.reaches("Ready", "NoQuorum")
    crashing = pods(sim)
    sim.user.edit(options=NEW_OPTIONS)
    says(sim, "its volume is full")
    pass_time_without_the_operator(sim, 120)
    sim.until(lambda: len(pods(sim)) == 2 and not set(pods(sim)) & set(crashing))
