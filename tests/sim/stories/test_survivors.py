"""A restore from the most advanced member, and the volumes that it has to spare."""

import pytest

from controllers.cluster.resources.config_map import RECORD, encode
from tests.sim.faults import FOR_GOOD
from tests.sim.recovery import recover
from tests.sim.stories.verbs import (
    EMPTY_DIR,
    data,
    disk,
    end_of_restore,
    has_every_write,
    long_case,
    named,
    next_event,
    pass_time_without_the_operator,
    pods,
    record,
    restore,
    says,
    serves_again,
    start,
    start_with_backup,
    voters,
)


def test_survivor_is_refused_with_a_quorum_however_it_is_spelled(sim):
    start(sim)
    serving = pods(sim)
    for point in ("survivor", "Survivor", " SURVIVOR "):
        assert "has a quorum" in restore(sim, point).message
    assert pods(sim) == serving


def test_a_quorum_that_only_the_operator_cannot_reach_is_not_called_lost_and_not_stopped(sim):
    start(sim)
    serving = pods(sim)
    sim.faults.hide_members(FOR_GOOD)
    sim.reaches("Ready", "Unreachable")
    assert sim.user.condition("Ready").status == "Unknown"
    assert "Only the operator" in restore(sim, "survivor").message
    assert pods(sim) == serving and sim.client.is_served


def leave_one_ahead(sim):
    """main-0 has every write, main-1 lags, and main-2 has lost its disk."""
    start_with_backup(sim)
    sim.faults.freeze_etcd(sim.faults.pod(1), FOR_GOOD)
    serves_again(sim)
    sim.faults.lose_disk(sim.faults.pod(2))
    sim.faults.leave_no_room(0, FOR_GOOD)


def recover_without_the_first(sim, point):
    sim.user.request_anew("restore", point)
    next_event(sim, "Restoring")
    sim.until(lambda: sim.faults.pod(1) and sim.faults.pod(1).gate_status)
    sim.run(21)
    pass_time_without_the_operator(sim, 120)  # main-0 gets that long to find a node


def test_a_survivor_that_is_known_to_be_behind_is_not_chosen_unasked(sim):
    leave_one_ahead(sim)
    sim.reaches("Ready", "NoQuorum")
    recover_without_the_first(sim, "survivor")
    assert "restore=survivor --member=main-1#" in sim.reaches("Synchronized", "SurvivorUnavailable")
    pass_time_without_the_operator(sim, 600)
    assert end_of_restore(sim).phase == "Failed"
    recover_without_the_first(sim, "survivor")  # main-0 no longer answers, and what it said still counts
    sim.reaches("Synchronized", "SurvivorUnavailable")
    sim.faults.end()
    assert end_of_restore(sim).phase == "Succeeded" and has_every_write(sim)


@pytest.mark.parametrize("point", ["survivor", long_case("survivor --member=MAIN-1")])
def test_a_volume_that_was_never_looked_at_is_deleted_only_by_a_person(sim, point):
    leave_one_ahead(sim)
    kept = data(sim, 0)
    if point == "survivor":  # the operator never learns how far main-0 has got
        sim.user.delete("Pod", "main-0")
        pass_time_without_the_operator(sim, 10)
    sim.reaches("Ready", "NoQuorum")
    recover_without_the_first(sim, point)
    assert "main-0" in end_of_restore(sim).caveat
    sim.reaches("Synchronized", "VolumeKept")
    assert voters(sim) == named(1, 2)

    sim.faults.end()
    assert "data-main-0" in restore(sim).message
    sim.run(10)
    assert data(sim, 0) is kept
    sim.user.delete("PersistentVolumeClaim", "data-main-0")
    sim.settle()
    assert voters(sim) == named(0, 1, 2)


def test_a_survivor_is_found_beside_a_pod_whose_volume_never_attaches(sim):
    start(sim)
    kept = data(sim, 2)
    sim.faults.lose_disk(sim.faults.pod(1))
    sim.faults.block_volume(disk(sim, 2), FOR_GOOD)
    sim.faults.delete_pod(sim.faults.pod(2))
    sim.reaches("Ready", "NoQuorum")
    recover_without_the_first(sim, "survivor")
    assert "main-2" in end_of_restore(sim).caveat
    assert data(sim, 2) is kept and has_every_write(sim)


@pytest.mark.parametrize("recovery", [{}, {"onQuorumLoss": "Recover"}], ids=["asked", "automatic"])
def test_a_survivor_on_a_pvc_that_is_being_deleted_is_not_stopped(sim, recovery):
    start(sim, recovery=recovery)
    last = sim.faults.pod(0)
    sim.user.delete("PersistentVolumeClaim", "data-main-0")
    for ordinal in (1, 2):
        sim.faults.lose_disk(sim.faults.pod(ordinal))
    if not recovery:
        sim.reaches("Ready", "QuorumLost")
        sim.user.request("restore", "survivor")
    assert "Take a backup" in next_event(sim, "RestoreFailed")["message"]
    sim.run(10)
    assert last.server and not last.is_terminating


def test_the_last_empty_dir_with_data_is_not_given_up_for_want_of_backups(sim):
    start(sim, storage=EMPTY_DIR)
    for pod in pods(sim)[:2]:
        sim.faults.delete_pod(pod)
    assert "main-2 may hold the last copy" in sim.reaches("Ready", "QuorumLost")


def test_recover_tries_again_for_a_later_loss_of_the_same_data(sim):
    start(sim, recovery={"onQuorumLoss": "Recover"})
    tried = record(sim).changed(tried_point="survivor", serial=record(sim).serial + 1)
    config_map = sim.world.api.get("ConfigMap", "team", "main-cluster-state")
    sim.world.api.patch(config_map, {"metadata": {"annotations": {RECORD: encode(tried)}}})
    sim.until(lambda: not record(sim).tried_point, within=30)
    for pod in pods(sim)[:2]:
        sim.faults.lose_disk(pod)
    next_event(sim, "Restored")
    assert has_every_write(sim)


def test_status_names_a_way_out_for_two_members_whose_data_differs(sim):
    start_with_backup(sim, replicas=2)
    data(sim, 1).diverged = True
    for pod in pods(sim):
        sim.faults.delete_pod(pod)
    assert "restore=latest" in says(sim, "no third to say").message
    assert recover(sim) > 0
