"""Nodes that die, are drained or are deleted, on the model."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from controllers.cluster import status
from controllers.cluster.plan import actions, plan
from controllers.cluster.plan.member import Node
from tests.support.model import World
from tests.support.stories import ask, passes, reaches, running

MINUTE = timedelta(minutes=1)
CORDONED, DEAD = Node("node-2", cordoned=True), Node("node-2", ready=False)


def with_member(observed, ordinal, **changes):
    members = (replace(member, **changes) if member.ordinal == ordinal else member for member in observed.members)
    return replace(observed, members=tuple(members))


def evict(world, ordinal, node):
    """Its Pod is gone, and its volume is on that node."""
    world.volumes[ordinal].node = node
    del world.pods[ordinal]


def test_a_quorum_that_the_operator_cannot_reach_is_not_called_lost_and_not_stopped_for_a_survivor():
    world = running()
    world.pods[0].hidden = world.pods[1].hidden = True
    minority = world.observe().member(2).state
    world.pods[2].cut_off = True
    ask(world, requests={"restore": "survivor"})
    world.run(lambda _: world.record.restore and world.applied == world.record)
    observed = with_member(world.observe(), 2, state=replace(minority, leader_id=0))
    assert plan(world.desired, observed).record.restore.phase == "Failed"
    ready = status.ready_condition(world.desired, observed)
    assert (ready.holds, ready.reason) == (None, "Unreachable")


@pytest.mark.parametrize("moment", range(8))
def test_a_new_member_whose_node_dies_at_any_step_of_joining_is_replaced(moment):
    world = running(replace_after=MINUTE)
    ask(world, replicas=4)
    world.run(lambda _: 3 in world.pods)
    passes(world, moment)
    world.pods[3].stuck = world.now
    passes(world, 100)
    assert sorted(world.etcd.voters) == [0, 1, 2, 3] and all(map(world.up, range(4)))


def test_a_member_whose_node_dies_while_it_loads_its_data_is_replaced():
    world = running(replace_after=MINUTE)
    world.pods[2].stuck = world.now
    world.tick(1)
    world.observe()
    world.now += 2 * MINUTE
    world.tick(1)
    observed = world.observe()
    loading = with_member(observed, 2, pod=replace(observed.member(2).pod, started=False))
    noted = replace(loading, record=plan(world.desired, loading).record)
    assert isinstance(plan(world.desired, noted), actions.RemoveMember)


def test_an_evicted_member_that_still_serves_on_a_node_without_the_api_server_is_not_replaced():
    world = running(replace_after=MINUTE)
    observed = world.observe()
    evicted = replace(observed.member(2).pod, terminating=True, stuck_terminating=True, ready=False)
    observed = with_member(observed, 2, pod=evicted, node=DEAD, healthy=False, unhealthy_since=world.now)
    action = plan(world.desired, replace(observed, now=world.now + 60 * MINUTE))
    assert isinstance(action, actions.Wait) and "etcd still runs" in action.why


@pytest.mark.parametrize("retired", ["has been deleted", "is out of service"])
def test_a_member_whose_volume_is_on_a_retired_node_is_replaced_without_a_wait(retired):
    world = running()
    evict(world, 2, replace(DEAD, retired=retired))
    assert f"node-2, which {retired}" in reaches(world, "Remove").why
    world.run()
    assert world.intact(2)


def test_retired_nodes_cost_no_volume_without_a_quorum():
    world = running()
    for ordinal in (1, 2):
        evict(world, ordinal, replace(DEAD, retired="has been deleted"))
    assert passes(world, 200)[-1].reason == "NoQuorum"
    assert not any(volume.deleting for volume in world.volumes.values())


@pytest.mark.parametrize("node", [CORDONED, DEAD])
def test_a_volume_that_pins_its_member_is_named_and_kept_until_replace_after(node):
    world = running()
    evict(world, 2, node)
    assert f"data-m-2 is on the node node-2, which {node.fault}" in passes(world, 200)[-1].why
    ask(world, replace_after=MINUTE, config="rolled out meanwhile")
    world.run()
    assert world.intact(2) and not world.volumes[2].node


@pytest.mark.parametrize(("replicas", "without_node"), [(3, {0}), (3, {2}), (5, {1, 4})])
@pytest.mark.parametrize("persistent", [True, False])
def test_a_majority_bootstraps_and_the_rest_join_later(replicas, without_node, persistent):
    world = World(Random(0), replicas=replicas, persistent=persistent)
    world.cordoned = without_node
    world.run(lambda _: world.record.settled, passes=60)
    assert set(world.etcd.voters) == set(range(replicas)) - without_node
    world.cordoned = set()
    world.run()
    assert len(world.etcd.voters) == replicas and len(world.epochs) == 1


def test_a_minority_does_not_bootstrap():
    world = World(Random(0))
    world.cordoned = {1, 2}
    passes(world, 200)
    assert not world.epochs


def test_no_bootstrap_passes_over_a_volume_that_may_hold_an_earlier_cluster():
    world = World(Random(0))
    world.cordoned = {2}
    passes(world, 9)
    observed = world.observe()
    observed = with_member(observed, 2, pvc=replace(observed.member(2).pvc, ours=False))
    assert isinstance(plan(world.desired, replace(observed, now=world.now + 60 * MINUTE)), actions.Wait)


@pytest.mark.parametrize("node", [CORDONED, DEAD, None])
@pytest.mark.parametrize("already", [True, False])
def test_a_majority_is_restored_and_the_member_without_a_node_joins_later(node, already):
    world = running()
    world.volumes[2].node, world.cordoned = node, set() if node else {2}
    if already:
        del world.pods[2]
        passes(world, 60)
    ask(world, requests={"restore": "latest"})
    world.run(lambda _: world.record.restore and not world.record.has_open_restore, passes=60)
    assert (world.record.restore.phase, sorted(world.etcd.voters)) == ("Succeeded", [0, 1])
    world.cordoned = set()
    world.run()
    assert len(world.etcd.voters) == 3


def test_a_long_build_does_not_time_out_for_the_member_that_was_passed_over():
    world = running()
    evict(world, 2, DEAD)
    passes(world)
    ask(world, requests={"restore": "latest"})
    world.run(lambda action: isinstance(action, actions.SetPermits))
    world.tick(1)
    observed = world.observe()
    for ordinal in (0, 1):
        observed = with_member(observed, ordinal, gate=replace(observed.member(ordinal).gate, staged="", building=True))
    record = world.record.model_copy(update={"swap": world.record.swap.model_copy(update={"progress": 99})})
    observed = replace(observed, record=record, drift=False, now=world.now + 30 * MINUTE)
    assert isinstance(plan(world.desired, observed), actions.Wait)


@pytest.mark.parametrize(("persistent", "outcome"), [(True, "Failed"), (False, "Succeeded")])
def test_a_node_that_dies_while_the_gates_build_costs_about_a_minute(persistent, outcome):
    """A volume may hold the old data, so its member is not passed over. A new emptyDir cannot."""
    world = running(persistent=persistent)
    ask(world, requests={"restore": "latest"})
    world.run(lambda _: world.record.swap and world.pods.get(2) and world.pods[2].stage == "pending")
    world.pods[2].stuck = died = world.now
    world.run(lambda _: world.has_quorum and not world.record.has_open_restore)
    assert world.record.restore.phase == outcome and world.now - died < 1.5 * MINUTE


@pytest.mark.parametrize(
    ("places", "reason", "named"),
    [
        ("1a 2b 3c", "Spread", ""),
        ("1 2 3", "Spread", ""),
        ("1a 1a 3c", "QuorumOnOneNode", "m-0, m-1 are on the node 1"),
        ("1a 2b 3b", "QuorumInOneZone", "m-1, m-2 are in the zone b"),
        ("1a 1a 2b 2b 3c", "Spread", ""),
        ("1a 2a 3b 4c", "QuorumInOneZone", "m-0, m-1 are in the zone a"),
    ],
)
def test_status_warns_when_losing_one_node_or_zone_would_cost_the_quorum(places, reason, named):
    world = running(replicas=len(places.split()))
    observed = world.observe()
    for ordinal, place in enumerate(places.split()):
        observed = with_member(observed, ordinal, node=Node(place[0], place[1:]))
    (condition,) = status.spread_condition(world.desired, observed)
    assert (condition.reason, condition.holds, condition.warning) == (reason, not named, bool(named))
    assert named in condition.message


def test_a_zone_that_could_not_be_read_does_not_count_as_spread():
    world = running()
    assert not status.spread_condition(world.desired, with_member(world.observe(), 2, node=Node("2", known=False)))


def only_copy_on_a_rebooting_node():
    world = running()
    passes(world, 5)
    world.catch_up()
    evict(world, 2, DEAD)
    world.volumes[1].deleting = world.pods[1].terminating = True
    return world


def test_a_restore_without_a_safety_backup_keeps_the_volume_that_it_passed_over():
    world = only_copy_on_a_rebooting_node()
    volume = world.volumes[2]
    ask(world, requests={"restore": "latest"})
    assert passes(world, 100)[-1].reason == "VolumeKept"
    assert world.record.restore.phase == "Succeeded" and world.volumes[2] is volume and not volume.deleting


def test_the_survivor_is_not_chosen_before_a_node_has_had_time_to_reboot():
    world = only_copy_on_a_rebooting_node()
    world.data(0).writes = 1
    ask(world, requests={"restore": "survivor"})
    passes(world, 30)
    world.volumes[2].node = None
    assert "m-2" in reaches(world, "EpochBegun").why


def test_a_restore_that_grows_the_cluster_does_not_pass_over_the_old_majority():
    world = running()
    for ordinal in (0, 1):
        evict(world, ordinal, DEAD)
    ask(world, replicas=5, requests={"restore": "latest"})
    passes(world, 400)
    assert world.record.restore.phase == "Failed" and len(world.epochs) == 1


def test_a_member_that_only_refuses_the_login_is_not_replaced_for_its_node():
    world = running(replace_after=MINUTE)
    refusing = {"state": None, "healthy": False, "login_refused": True, "unhealthy_since": world.now}
    observed = with_member(world.observe(), 2, node=DEAD, **refusing)
    assert isinstance(plan(world.desired, replace(observed, now=world.now + 60 * MINUTE)), actions.Wait)
