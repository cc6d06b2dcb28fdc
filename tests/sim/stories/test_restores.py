"""No restore keeps a cluster down or loses its data, whatever happens around it."""

import pytest

from tests.sim.faults import FOR_GOOD
from tests.sim.stories.verbs import (
    CRASHING,
    EMPTY_DIR,
    MENDED,
    back_up,
    cluster_id,
    data,
    disk,
    end_of_restore,
    events,
    exactly_until,
    has_every_write,
    kill_node,
    long_case,
    next_event,
    pass_time_without_the_operator,
    pods,
    record,
    replace_record,
    restore,
    says,
    serves_again,
    start_with_backup,
    take_node_away,
)
from tests.sim.user import S3


def begin_restore(sim, moment, **spec):
    """Returns at the Event with that reason."""
    start_with_backup(sim, **spec)
    sim.user.request("restore", "latest")
    next_event(sim, moment)


def lose_node(sim):
    sim.faults.pod(1).node.cordon()  # or the Job might go there
    kill_node(sim, 1)


OBSTACLES = {
    "a node dies": lose_node,
    "no node has room": lambda sim: sim.faults.leave_no_room(1, FOR_GOOD),
    "Pods are mutated": lambda sim: sim.faults.mutate_pods(FOR_GOOD),
}


@pytest.mark.parametrize(
    ("obstacle", "moment"),
    [
        ("a node dies", "Restoring"),
        long_case("a node dies", "Restart"),
        ("no node has room", "Restart"),
        ("Pods are mutated", "RestoreRequested"),
    ],
)
def test_the_cluster_serves_again_and_unless_the_restore_succeeded_with_every_write(sim, obstacle, moment):
    begin_restore(sim, moment)
    OBSTACLES[obstacle](sim)
    sim.until(lambda: not record(sim).has_open_restore)
    serves_again(sim, within=60)
    assert has_every_write(sim) == (record(sim).restore.phase == "Failed")


def test_members_whose_pods_cannot_be_deleted_take_writes_again(sim):
    begin_restore(sim, "Restoring", replicas=1)
    sim.faults.refuse("Pod", FOR_GOOD, verbs=["delete"])
    says(sim, "admission webhook denied")
    sim.run(25)
    pass_time_without_the_operator(sim, 120)
    assert "The old data still serves" in end_of_restore(sim).message
    serves_again(sim)
    assert has_every_write(sim)


def test_gates_that_get_no_permit_give_the_old_data_back(sim):
    begin_restore(sim, "Restart", replicas=1)
    sim.faults.refuse_permits(FOR_GOOD)
    sim.until(lambda: any(pod.gate_status for pod in pods(sim)))
    sim.run(25)
    pass_time_without_the_operator(sim, 600)
    assert "makes no progress" in end_of_restore(sim).message
    serves_again(sim, within=120)
    assert has_every_write(sim)


def test_a_gate_that_crashes_brings_the_old_data_back_within_a_minute(sim):
    begin_restore(sim, "RestoreRequested")
    sim.faults.starve_gate(1, FOR_GOOD)
    next_event(sim, "Restart")
    assert serves_again(sim) < 60
    assert "OOMKilled" in end_of_restore(sim).message and has_every_write(sim)


def test_a_gate_that_never_answers_gives_the_old_data_back(sim):
    begin_restore(sim, "Restart")
    sim.faults.block_volume(disk(sim, 0), FOR_GOOD)
    sim.run(45)
    pass_time_without_the_operator(sim, 600)
    assert "old data starts again" in end_of_restore(sim).message
    serves_again(sim)
    assert has_every_write(sim)


def test_taking_the_request_away_cancels_a_restore_that_is_being_prepared(sim):
    begin_restore(sim, "RestoreRequested", replicas=1)
    serving = pods(sim)
    sim.user.request("restore", None)
    assert "cancelled" in next_event(sim, "RestoreFailed")["message"]
    sim.settle()
    assert pods(sim) == serving


@pytest.mark.parametrize("paused", [False, True])
def test_taking_the_request_away_ends_a_restore_that_has_stopped_the_members(sim, paused):
    begin_restore(sim, "Restart", replicas=1)
    exactly_until(sim, lambda: not pods(sim))
    sim.user.request("restore", None)
    sim.user.edit(paused=paused)
    assert "cancelled" in next_event(sim, "RestoreFailed")["message"]
    serves_again(sim)
    assert has_every_write(sim)


def test_stopped_empty_dirs_go_on_without_the_request_as_nothing_else_is_left(sim):
    begin_restore(sim, "Restart", replicas=1, storage=EMPTY_DIR)
    sim.user.request("restore", None)
    sim.settle()
    assert sim.user.status.restore.phase == "Succeeded"


def test_a_cluster_that_is_made_again_without_the_request_goes_on_with_its_restore(sim):
    begin_restore(sim, "Restart", replicas=1)
    sim.user.delete()
    sim.user.request("restore", None)
    sim.until(lambda: not pods(sim))
    sim.user.apply()
    sim.settle()
    assert sim.user.status.restore.phase == "Succeeded"


def test_a_restore_outlasts_a_long_absence_of_the_operator(sim):
    begin_restore(sim, "Restart", replicas=1)
    pass_time_without_the_operator(sim, 3600)
    assert end_of_restore(sim).phase == "Succeeded"


def test_members_build_while_another_still_stops_but_none_starts_before_it_has_stopped(sim):
    begin_restore(sim, "Restart")
    slow = sim.faults.pod(2)
    sim.world.loop.freeze(slow)
    sim.run(20)
    assert all(pod.gate_status.staged for pod in pods(sim)[:2]) and sim.faults.pod(2) is slow
    sim.world.loop.thaw(slow)
    assert end_of_restore(sim).phase == "Succeeded"


@pytest.mark.parametrize(("replicas", "is_reused"), [(3, True), long_case(5, False)])
def test_members_serve_until_they_have_built_the_data_and_the_restore_takes_it_if_it_fits(sim, replicas, is_reused):
    begin_restore(sim, "Staging")
    ahead = record(sim).restore.staging.epoch
    sim.user.edit(replicas=replicas)
    next_event(sim, "Restoring")
    assert all("terminated" in pod.container(f"stage-{ahead}")["state"] for pod in pods(sim)[:3])
    assert end_of_restore(sim).phase == "Succeeded"
    assert (record(sim).epoch == ahead) == is_reused


def test_restored_data_that_is_lost_before_it_serves_does_not_block_the_next_restore(sim):
    begin_restore(sim, "EpochBegun", replicas=1)
    sim.faults.lose_disk(sim.faults.pod(0))
    sim.reaches("Ready", "QuorumLost")
    assert restore(sim, sim.user.status.restore.backup).phase == "Succeeded"


def test_a_record_that_missed_the_beginning_of_its_epoch_learns_it_from_the_volumes(sim):
    begin_restore(sim, "Restart", replicas=1)
    before = record(sim)
    sim.settle()
    restored = cluster_id(sim)
    sim.user.delete()
    sim.until(lambda: not pods(sim))
    replace_record(sim, before)
    sim.user.apply()
    sim.settle()
    assert cluster_id(sim) == restored


def test_a_restore_beside_a_broken_spec_uses_the_one_that_serves(sim):
    start_with_backup(sim)
    sim.user.edit(options=CRASHING)
    says(sim, "URL scheme must be")
    assert restore(sim).phase == "Succeeded"
    serves_again(sim, within=30)


def test_a_restore_onto_empty_dirs_that_a_wrong_spec_kept_from_starting_is_built_again(sim):
    begin_restore(sim, "Restart", replicas=1, storage=EMPTY_DIR)
    sim.user.edit(options=CRASHING)
    says(sim, "URL scheme must be")
    sim.user.edit(options=MENDED)
    assert end_of_restore(sim).phase == "Succeeded"
    assert len(events(sim, "EpochBegun")) == 3


def test_no_restore_stops_a_member_whose_pvc_would_go_with_its_pod(sim):
    start_with_backup(sim, replicas=1)
    sim.user.delete("PersistentVolumeClaim", "data-main-0")
    assert "Nothing was stopped" in restore(sim).message
    sim.settle()
    assert has_every_write(sim)


def test_v2_keys_are_given_up_only_on_request(sim):
    sim.user.apply(replicas=1, version="v3.5.37", options={"enable-v2": True}, backup={"s3": S3})
    serves_again(sim)
    back_up(sim)
    assert "latest --accept-loss" in restore(sim).message
    assert restore(sim, "latest --accept-loss").phase == "Succeeded"


def test_a_serving_cluster_is_restored_without_a_safety_backup_only_on_request(sim):
    start_with_backup(sim, replicas=1)
    sim.faults.refuse_uploads(FOR_GOOD)
    serving = pods(sim)
    sim.user.request("restore", "latest")
    sim.run(30)
    assert pods(sim) == serving and sim.client.is_served and sim.user.status.restore.phase == "Preparing"
    assert restore(sim, "latest --skip-safety-backup ").phase == "Succeeded"


def test_members_that_do_not_answer_are_not_taken_to_have_nothing_worth_a_backup(sim):
    start_with_backup(sim)
    before = pods(sim)
    sim.faults.hide_members(FOR_GOOD)
    sim.user.request("restore", "latest")
    why = sim.reaches("Synchronized", "AwaitingSafetyBackup")
    assert "main-0, main-1, main-2" in why and "restore=survivor" in why and "--skip-safety-backup" in why
    sim.run(20)
    assert pods(sim) == before and sim.client.is_served


def test_new_data_may_have_served_before_its_pods_were_deleted(sim):
    begin_restore(sim, "EpochBegun")
    sim.until(lambda: any(pod.container("gate")["state"].get("terminated") for pod in pods(sim)))
    sim.faults.stop_controller("cluster", 130)
    sim.run(120)
    assert sim.client.is_served and not record(sim).settled
    take_node_away(sim, 0)
    take_node_away(sim, 1)
    sim.faults.block_volume(disk(sim, 2), FOR_GOOD)
    sim.faults.delete_pod(sim.faults.pod(2))
    sim.user.request_anew("restore", record(sim).restore.backup)
    sim.reaches("Synchronized", "AwaitingSafetyBackup")


def restore_without_the_last_member(sim):
    """There is no quorum, and the last member has no node, so the safety backup is of the first alone."""
    start_with_backup(sim)
    take_node_away(sim, 2)
    sim.faults.lose_disk(sim.faults.pod(1))
    sim.reaches("Ready", "NoQuorum")
    pass_time_without_the_operator(sim, 60)
    sim.user.request("restore", "latest")
    next_event(sim, "Restoring")


def test_a_restore_gives_up_before_it_overwrites_a_member_that_the_safety_backup_left_out(sim):
    restore_without_the_last_member(sim)
    sim.faults.end()
    take_node_away(sim, 1)
    assert "needs the volumes of main-2" in end_of_restore(sim).message
    assert has_every_write(sim)


def test_a_member_that_was_left_out_of_the_safety_backup_keeps_its_volume_when_it_comes_back(sim):
    restore_without_the_last_member(sim)
    kept = data(sim, 2)
    sim.faults.end()
    sim.reaches("Synchronized", "VolumeKept")
    assert data(sim, 2) is kept
