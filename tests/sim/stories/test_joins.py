"""Joining an etcd that someone else runs, and the cutover."""

import pytest
from aetcd import rpc

from tests.sim import sources
from tests.sim.faults import FOR_GOOD
from tests.sim.stories.verbs import (
    EMPTY_DIR,
    PERSISTENT,
    back_up,
    data,
    disk,
    end_of_restore,
    etcdctl,
    exactly_until,
    has_every_write,
    leader,
    members,
    named,
    next_event,
    pass_time_without_the_operator,
    pods,
    record,
    remove_by_hand,
    restore,
    says,
    serves_again,
    voters,
)
from tests.sim.user import S3

SOURCE = ["old-0", "old-1", "old-2"]


def run_source(sim, size=3, persistent=True, flags=()):
    selector = sources.plain(sim.world, sim.user, persistent=persistent, size=size, flags=flags)
    serves_again(sim)
    return {"join": selector}


def join(sim, size=3, persistent=True, **spec):
    sim.user.apply(bootstrap=run_source(sim, size, persistent), **spec)
    sim.reaches("Synchronized", "AwaitingCutover")


def source_pods(sim):
    return [pod for ordinal in range(5) if (pod := sim.faults.pod(ordinal, "old"))]


@pytest.mark.parametrize(("size", "replicas", "storage"), [(1, 1, EMPTY_DIR), (3, 3, PERSISTENT)])
def test_the_source_leads_and_is_a_quorum_by_itself_until_the_cutover(sim, size, replicas, storage):
    join(sim, size, replicas=replicas, storage=storage)
    assert leader(sim).pod.name in SOURCE
    assert len(voters(sim)) < 2 * size
    assert sim.user.status.record.join.serving == (size > 1)
    sim.user.request("cutover", "yes")
    next_event(sim, "CutOver")
    sim.settle()
    assert voters(sim) == named(*range(replicas)) and has_every_write(sim)


def test_a_join_that_is_withdrawn_leaves_the_source_as_it_was(sim):
    bootstrap = run_source(sim)
    before = members(sim)
    sim.user.apply(bootstrap=bootstrap)
    sim.reaches("Synchronized", "AwaitingCutover")
    sim.user.edit(replicas=0)
    sim.reaches("Synchronized", "Withdrawn")
    assert members(sim) == before and not pods(sim)


def test_nothing_joins_while_a_check_fails(sim):
    bootstrap = run_source(sim, flags=["--auth-token=jwt,pub-key=a,priv-key=b,sign-method=RS256"])
    sim.faults.freeze_etcd(source_pods(sim)[0], FOR_GOOD)
    sim.user.apply(bootstrap=bootstrap, version="v3.7.5", storage={"size": "4Gi"})
    condition = says(sim, "the source's old-0 is not healthy")
    assert "must be a 3.6 release" in condition.message
    assert "the quota of 1.0 GiB is below the source's 2.0 GiB" in condition.message
    assert "auth-token must be jwt" in condition.message
    assert condition.reason == "CannotJoin" and sorted(members(sim)) == SOURCE


def test_a_join_that_cannot_begin_can_be_corrected_or_withdrawn(sim):
    sim.user.apply(bootstrap=run_source(sim), storage={"size": "1Gi"})
    sim.reaches("Synchronized", "CannotJoin")
    sim.until(lambda: len(pods(sim)) == 3)
    sim.user.edit(replicas=0)
    sim.reaches("Synchronized", "Withdrawn")
    sim.user.edit(replicas=3, storage={"size": "8Gi"})
    next_event(sim, "Join")
    assert disk(sim, 0).capacity == 8 * 2**30


def test_a_source_that_shrinks_stays_a_quorum_by_itself(sim):
    join(sim)
    for leaving, left in (("old-2", ["main-0", "old-0", "old-1"]), ("old-1", ["old-0"])):
        remove_by_hand(sim, leaving)
        sim.faults.scale_source(SOURCE.index(leaving))
        next_event(sim, "Remove")
        sim.run(1)
        sim.reaches("Synchronized", "AwaitingCutover")
        assert voters(sim) == left


def test_a_source_that_is_removed_by_hand_never_gets_our_clients_back(sim):
    join(sim)
    sim.faults.stop_controller("cluster", FOR_GOOD)
    for name in SOURCE:
        remove_by_hand(sim, name)
    sim.faults.end()
    exactly_until(sim, lambda: not (record(sim).join and record(sim).join.serving))
    assert not record(sim).join
    sim.settle()
    assert voters(sim) == named(0, 1, 2)


def test_a_cutover_removes_a_dead_member_and_one_that_adds_itself_again(sim):
    join(sim)
    dead = members(sim)["old-0"]
    sim.faults.freeze_etcd(source_pods(sim)[0], FOR_GOOD)
    sim.user.request("cutover", "yes")
    sim.until(lambda: "old-0" not in members(sim) and "main-2" in voters(sim))
    sim.faults.stop_controller("cluster", FOR_GOOD)
    etcdctl(sim, rpc.MemberAddRequest(peerURLs=[dead.url]))
    sim.faults.end(but=["etcd is frozen in old-0"])
    sim.settle()
    assert sorted(members(sim)) == named(0, 1, 2)


def test_no_restore_splits_a_source_that_runs_and_none_is_automatic(sim):
    join(sim, recovery={"onQuorumLoss": "Recover"})
    assert "split" in restore(sim).message
    sim.faults.scale_source(0)
    sim.reaches("Ready", "NoQuorum")
    sim.run(20)
    assert sim.user.status.restore.phase == "Failed"
    assert restore(sim, "survivor").phase == "Succeeded"
    sim.settle()
    assert sorted(members(sim)) == named(0, 1, 2) and has_every_write(sim)


@pytest.mark.parametrize("moment", ["RestoreRequested", "Restoring"])
def test_a_restore_ends_when_the_source_comes_back(sim, moment):
    join(sim, replicas=1, backup={"s3": S3})
    back_up(sim)
    sim.faults.scale_source(0)
    sim.until(lambda: not source_pods(sim))
    sim.user.request("restore", "latest --skip-safety-backup")
    next_event(sim, moment)
    sim.faults.scale_source(3)
    pass_time_without_the_operator(sim, 10)
    assert "split" in end_of_restore(sim).message
    sim.reaches("Synchronized", "AwaitingCutover")
    assert has_every_write(sim)


def source_comes_back_empty(sim, size=3, **spec):
    join(sim, size, persistent=False, **spec)
    sim.client.is_idle = True
    for pod in pods(sim):  # or they might win the election, and bring the source its data back
        sim.faults.freeze_etcd(pod, 10)
    sim.faults.restart_source()
    return says(sim, "The source's membership lacks")


@pytest.mark.parametrize(("size", "storage"), [(3, PERSISTENT), (1, EMPTY_DIR)])
def test_a_source_that_comes_back_empty_costs_none_of_our_data(sim, size, storage):
    source_comes_back_empty(sim, size, storage=storage, recovery={"onQuorumLoss": "Recover"})
    ours = [data(sim, ordinal) for ordinal in range(size)]
    sim.user.request("cutover", "yes")
    sim.run(10)
    sim.user.edit(replicas=0)
    sim.run(10)
    assert all(ours) and [data(sim, ordinal) for ordinal in range(size)] == ours
    assert sim.user.condition("Ready").reason == "QuorumLost"


def test_a_learner_that_got_its_data_while_the_operator_was_away_is_not_taken_for_empty(sim):
    sim.user.apply(bootstrap=run_source(sim, 1, persistent=False))
    next_event(sim, "Join")
    sim.faults.stop_controller("cluster", FOR_GOOD)
    sim.until(lambda: sim.faults.pod(0).server and sim.faults.pod(0).server.listens)
    only_copy = data(sim, 0)
    sim.faults.restart_source()
    sim.run(10)
    sim.faults.end()
    says(sim, "The source's membership lacks")
    sim.run(10)
    assert data(sim, 0) is only_copy


def test_the_survivor_takes_over_from_a_source_that_came_back_empty(sim):
    assert "restore=survivor" in source_comes_back_empty(sim).message
    assert restore(sim, "survivor").phase == "Succeeded"
    sim.settle()
    assert all(sim.client.acknowledged.keys() <= data(sim, ordinal).state.keys.keys() for ordinal in range(3))


def test_the_only_copy_on_a_learner_is_not_replaced_without_a_word(sim):
    join(sim, 1, persistent=False, backup={"s3": S3})
    back_up(sim)
    sim.faults.restart_source()
    says(sim, "etcdctl snapshot save")
    sim.user.request("restore", "latest")
    assert "main-0" in sim.reaches("Synchronized", "AwaitingSafetyBackup")


def test_a_join_begins_again_once_the_volumes_that_the_source_forgot_are_deleted(sim):
    assert "delete pvc data-main-0 data-main-1 data-main-2" in source_comes_back_empty(sim).message
    for name in named(0, 1, 2):
        sim.user.delete("PersistentVolumeClaim", f"data-{name}")
    sim.reaches("Synchronized", "AwaitingCutover")
    assert sorted(members(sim)) == named(0, 1, 2) + SOURCE
