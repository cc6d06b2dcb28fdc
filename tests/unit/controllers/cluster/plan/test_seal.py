"""Data is replaced only once its last write is archived. The model asserts that whenever an epoch begins."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from common.api.status import Condition
from controllers.cluster.plan import actions, plan
from tests.support.model import World
from tests.support.stories import ask, passes, reaches, running


def hibernating():
    world = running()
    ask(world, replicas=0)
    world.run(lambda action: action is None and not world.pods)
    return world


def stops(action):
    return isinstance(action, actions.RestartPods)


def test_the_members_stop_only_when_the_undo_has_their_last_write():
    world = running()
    old = world.etcd
    ask(world, requests={"restore": "latest"})
    world.run(stops)
    assert old.fenced and world.record.restore.undo == "s+log"
    world.run()
    assert old.archived == old.acknowledged and not world.record.seal


def test_a_restore_whose_last_writes_are_never_archived_stops_nobody():
    world = running()
    world.seals = False
    ask(world, requests={"restore": "latest"})
    assert "The old data still serves" in reaches(world, "RestoreFailed").why
    assert not any(map(stops, world.story))


@pytest.mark.parametrize("change", [{"requests": {}}, {"paused": True}])
def test_the_fence_is_lifted_when_the_members_go_on(change):
    world = running()
    ask(world, requests={"restore": "latest"})
    world.run(lambda _: world.record.restore and world.record.restore.undo)
    ask(world, **change)
    passes(world, 5)
    assert not world.etcd.fenced and not world.record.seal


def test_writes_after_a_fence_that_someone_lifted_are_archived_too():
    world = running()
    old = world.etcd
    ask(world, requests={"restore": "latest"})
    world.run(lambda _: world.record.restore and world.record.restore.undo)
    old.fenced = False
    world.run()
    assert world.record.restore.phase == "Succeeded" and old.archived == old.acknowledged


def test_a_quorum_that_is_lost_before_the_seal_keeps_its_data():
    world = running()
    world.seals, epoch = False, world.record.epoch
    ask(world, requests={"restore": "latest"})
    world.run(lambda _: world.record.seal)
    for pod in world.pods.values():
        pod.terminating = True
    assert "quorum was lost" in reaches(world, "RestoreFailed").why
    world.run()
    assert world.record.epoch == epoch


def test_hibernation_archives_the_last_write_and_waking_lifts_the_fence():
    world = hibernating()
    assert world.etcd.archived == world.etcd.acknowledged > 0
    ask(world, replicas=3)
    world.run()
    assert not world.etcd.fenced


def test_hibernation_goes_on_with_a_warning_when_the_backup_controller_does_not_answer():
    world = running()
    world.seals = False
    ask(world, replicas=0)
    reaches(world, "AwaitingBackup")
    world.now += timedelta(minutes=11)
    action = reaches(world, "Hibernating")
    assert action.warning and "could not be archived" in action.why


@pytest.mark.parametrize("asleep", [True, False])
def test_a_cluster_that_hibernates_or_is_about_to_is_backed_up_before_a_restore(asleep):
    world = hibernating() if asleep else running()
    ask(world, requests={"restore": "latest"})
    reaches(world, "RestoreRequested")
    ask(world, replicas=0)
    world.run(lambda action: action is None and world.record.asleep)
    restore = world.record.restore
    assert (restore.phase, restore.safety_backup, restore.undo) == ("Succeeded", "s", "s+log")


def test_members_that_do_not_answer_are_not_taken_to_have_nothing_worth_a_backup():
    world = running()
    for pod in world.pods.values():
        pod.cut_off = True
    ask(world, requests={"restore": "latest"})
    why = reaches(world, "AwaitingSafetyBackup").why
    assert "m-0, m-1, m-2" in why and "restore=survivor" in why and "--skip-safety-backup" in why
    assert not any(map(stops, passes(world)))


def test_v2_keys_are_given_up_only_on_request():
    world = running(config="enable-v2")
    ask(world, requests={"restore": "latest"})
    assert "latest --accept-loss" in reaches(world, "RestoreFailed").why
    ask(world, requests={"restore": "latest --accept-loss"})
    world.run()
    assert world.record.restore.phase == "Succeeded"


@pytest.mark.parametrize(
    ("found", "reason"),
    [(None, "Changing"), ("BackupsExist", "BackupsExist"), ("StoreUnavailable", "StoreUnavailable")],
)
def test_a_new_cluster_starts_empty_only_in_a_folder_that_is_known_to_be_empty(found, reason):
    world = World(Random(0), own_folder="here")
    world.empty_folder = "elsewhere"
    passes(world)
    condition = found and Condition(type="BackupReady", status="False", reason=found)
    assert plan(world.desired, replace(world.observe(), backup_ready=condition)).reason == reason
    assert not world.record.swap
    world.empty_folder = "here"
    world.run()
    assert world.has_quorum


def test_a_new_cluster_starts_empty_whatever_its_folder_holds_if_the_spec_says_so():
    assert running(own_folder="here", starts_empty=True).has_quorum


def test_no_undo_counts_once_the_fence_is_lifted():
    world = running()
    ask(world, requests={"restore": "latest"})
    world.run(lambda _: world.record.restore and world.record.restore.undo)
    ask(world, paused=True)
    for cut_off in (True, False):
        for pod in world.pods.values():
            pod.cut_off = cut_off
        passes(world, 5)
    assert not world.etcd.fenced and not world.record.restore.undo


def test_new_data_may_have_served_before_its_pods_were_deleted():
    world = running()
    ask(world, requests={"restore": "latest"})
    reaches(world, "EpochBegun")
    world.reconcile()
    world.reconcile()
    for _ in range(60):  # the operator is away
        world.tick(1)
    assert world.etcd.acknowledged and not world.record.settled
    world.cordoned = {0, 1}
    world.unattachable = {2}
    for pod in world.pods.values():
        pod.terminating = True
    for _ in range(3):
        world.tick(1)
    ask(world, requests={"restore": "latest#2"})
    assert passes(world, 10)[-1].reason == "AwaitingSafetyBackup"


def restoring_without_the_last_member():
    """There is no quorum, and the last member has no node, so the safety backup is of the first alone."""
    world = running()
    world.cordoned = {2}
    world.pods[2].terminating = True
    passes(world, 20)
    world.pods[1].terminating = True
    world.volumes[1].deleting = True
    passes(world, 10)
    ask(world, requests={"restore": "latest"})
    world.run(lambda _: world.record.swap)
    return world


def test_a_restore_gives_up_before_it_overwrites_a_member_that_the_safety_backup_left_out():
    world = restoring_without_the_last_member()
    epoch = world.record.epoch
    world.cordoned = {1}
    world.pods[1].terminating = True
    action = world.run(lambda action: action and action.reason in ("RestoreFailed", "EpochBegun"))
    assert "needs the volumes of m-2" in action.why and world.record.epoch == epoch


def test_a_member_that_was_left_out_of_the_safety_backup_keeps_its_volume_when_it_comes_back():
    world = restoring_without_the_last_member()
    data = world.data(2)
    world.cordoned = set()
    assert passes(world, 80)[-1].reason == "VolumeKept" and world.data(2) is data
