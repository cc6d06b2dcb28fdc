"""Serving members stop for a restore or a hibernation only once their last write is archived."""

import pytest
from aetcd import rpc

from tests.sim.faults import FOR_GOOD
from tests.sim.stories.verbs import (
    end_of_restore,
    etcdctl,
    events,
    exactly_until,
    has_every_write,
    leader,
    next_event,
    pass_time_without_the_operator,
    pods,
    record,
    restore,
    says,
    serves_again,
    start,
    start_with_backup,
)


def until_sealed(sim):
    start_with_backup(sim, replicas=1)
    sim.user.request("restore", "latest")
    exactly_until(sim, lambda: record(sim).restore and record(sim).restore.undo)


def until_the_seal_is_asked_for_in_vain(sim):
    start_with_backup(sim, replicas=1)
    sim.user.request("restore", "latest")
    next_event(sim, "Restoring")
    sim.faults.stop_controller("backup", FOR_GOOD)
    says(sim, "to archive the last writes")


def hibernate(sim):
    sim.user.edit(replicas=0)
    sim.settle()
    assert not pods(sim)


def test_the_members_refuse_writes_before_they_stop_and_the_undo_has_the_last_one(sim):
    until_sealed(sim)
    written = set(sim.client.acknowledged)
    assert not sim.client.write()
    undo = end_of_restore(sim).undo
    assert not written <= leader(sim).state.keys.keys()
    assert restore(sim, undo).phase == "Succeeded"
    assert written <= leader(sim).state.keys.keys()


def test_a_restore_whose_last_writes_are_never_archived_stops_nobody(sim):
    until_the_seal_is_asked_for_in_vain(sim)
    serving = pods(sim)
    pass_time_without_the_operator(sim, 120)
    assert "The old data still serves" in end_of_restore(sim).message
    assert pods(sim) == serving and not events(sim, "Restart")


def test_a_quorum_that_is_lost_before_the_seal_keeps_its_data(sim):
    until_the_seal_is_asked_for_in_vain(sim)
    for pod in pods(sim):
        sim.faults.delete_pod(pod)
    sim.run(45)
    pass_time_without_the_operator(sim, 600)
    assert "quorum was lost" in end_of_restore(sim).message
    assert has_every_write(sim)


@pytest.mark.parametrize("how", ["cancelled", "paused"])
def test_the_fence_is_lifted_when_the_members_go_on_and_the_undo_no_longer_counts(sim, how):
    until_sealed(sim)
    sim.faults.kill_controller("cluster")
    if how == "paused":
        sim.user.edit(paused=True)
        sim.faults.hide_members(10)
    else:
        sim.user.request("restore", None)
    serves_again(sim, within=60)
    assert has_every_write(sim)
    assert how == "cancelled" or not record(sim).restore.undo


def test_writes_after_a_fence_that_someone_lifted_are_archived_too(sim):
    until_sealed(sim)
    sim.faults.kill_controller("cluster")
    for alarm in leader(sim).state.alarms:
        etcdctl(sim, rpc.AlarmRequest(action="DEACTIVATE", memberID=alarm.member_id, alarm=alarm.kind))
    assert sim.client.write()
    written = set(sim.client.acknowledged)
    assert written <= sim.promises.restored(end_of_restore(sim).undo).keys.keys()


def test_hibernation_archives_the_last_write_and_waking_lifts_the_fence(sim):
    start_with_backup(sim)
    hibernate(sim)
    assert sim.client.acknowledged.keys() <= sim.promises.restored("latest").keys.keys()
    sim.user.edit(replicas=3)
    serves_again(sim)


def test_hibernation_goes_on_with_a_warning_when_the_backup_controller_does_not_answer(sim):
    start_with_backup(sim, replicas=1)
    sim.faults.stop_controller("backup", FOR_GOOD)
    sim.user.edit(replicas=0)
    sim.reaches("Synchronized", "AwaitingBackup")
    pass_time_without_the_operator(sim, 600)
    event = next_event(sim, "Hibernating")
    assert event["type"] == "Warning" and "could not be archived" in event["message"]


@pytest.mark.parametrize("is_asleep", [True, False])
def test_a_cluster_that_hibernates_or_is_about_to_is_backed_up_before_a_restore(sim, is_asleep):
    start_with_backup(sim, replicas=1)
    if is_asleep:
        hibernate(sim)
    sim.user.request("restore", "latest")
    next_event(sim, "RestoreRequested")
    sim.user.edit(replicas=0)
    ended = end_of_restore(sim)
    assert ended.phase == "Succeeded" and ended.safety_backup and ended.undo
    sim.reaches("Ready", "Hibernating")


def test_hibernation_waits_until_the_data_has_left_a_pvc_that_is_being_deleted(sim):
    start(sim, replicas=1)
    sim.user.delete("PersistentVolumeClaim", "data-main-0")
    hibernate(sim)
    sim.user.edit(replicas=1)
    sim.settle()
    assert has_every_write(sim)
