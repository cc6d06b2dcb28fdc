"""Bootstraps, restores and lost quorums on the model, in sequences that random runs would seldom meet."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from common.api.phase import Phase
from common.api.record import Record
from common.api.spec import BootstrapRestore
from common.api.status import Prepared
from controllers.cluster.plan import actions, plan
from controllers.cluster.resources.config_map import gate_config
from tests.support.model import BROKEN, URLS, World
from tests.support.stories import ask, passes, reaches, running


def test_a_restore_outlasts_a_long_absence_of_the_operator():
    world = running()
    ask(world, requests={"restore": "latest"})
    world.run(lambda action: isinstance(action, actions.RestartPods))
    world.now += timedelta(hours=1)
    world.reconcile()
    world.run()
    assert world.record.restore.phase == "Succeeded"


def test_initial_members_build_while_another_still_stops_but_the_epoch_waits_for_it():
    world = running()
    epoch = world.record.epoch
    ask(world, requests={"restore": "latest"})
    assert world.run(lambda action: isinstance(action, actions.RestartPods)).grace_seconds > 0
    slow = world.pods[2]
    for _ in range(20):
        world.tick(1)
        world.pods[2] = slow
        world.reconcile()
    assert [bool(volume.staged) for _, volume in sorted(world.volumes.items())] == [True, True, False]
    assert world.record.epoch == epoch
    world.run()
    assert world.record.restore.phase == "Succeeded"


def test_gates_that_built_from_a_lost_plan_start_again_if_its_successor_differs():
    world = running()
    ask(world, requests={"restore": "latest"})
    world.run(lambda action: isinstance(action, actions.SetPermits))
    abandoned, world.prepared = world.record.swap.epoch, world.prepared.model_copy(update={"checksum": "other"})
    world.run()
    assert (world.record.restore.phase, world.record.restore.checksum) == ("Succeeded", "other")
    assert world.record.epoch != abandoned


def test_a_build_that_keeps_failing_beside_a_silent_gate_gives_the_old_data_back():
    world = running()
    ask(world, requests={"restore": "latest"})
    world.run(lambda action: isinstance(action, actions.SetPermits))
    world.tick(1)
    world.now += timedelta(minutes=11)
    first, second, *others = world.observe().members
    failing = replace(first, gate=replace(first.gate, staged="", building=True, error="no space"))
    observed = replace(world.observe(), members=(failing, replace(second, gate=None), *others))
    assert plan(world.desired, observed).reason == "RestoreFailed"


@pytest.mark.parametrize("change", [{"replicas": 1}, {"peer_urls": [url.replace("headless", "peers") for url in URLS]}])
def test_a_bootstrap_that_changes_while_its_pods_are_pending_voids_their_permits(change):
    world = World(Random(0))
    world.run(lambda _: world.pods)
    for _ in range(10):
        world.reconcile()
    first = world.pods[0].permit.epoch
    ask(world, **change)
    for _ in range(10):
        world.reconcile()
    world.now += timedelta(hours=1)
    assert world.pods[0].permit.epoch == world.record.swap.epoch != first
    world.pods[0].gate_config = gate_config(world.record)
    world.run()
    assert world.has_quorum


def test_gates_that_never_answer_give_the_old_data_back():
    world = running()
    epoch = world.record.epoch
    ask(world, requests={"restore": "latest"})
    world.run(lambda action: isinstance(action, actions.SetPermits))
    world.pods[0].cut_off = True
    assert "old data starts again" in reaches(world, "RestoreFailed").why
    world.pods[0].cut_off = False
    world.run()
    assert world.record.epoch == epoch


def test_restored_data_that_is_lost_before_it_serves_does_not_block_the_next_restore():
    world = running(replicas=1)
    ask(world, requests={"restore": "latest"})
    reaches(world, "EpochBegun")
    world.volumes[0].deleting = world.pods[0].terminating = True
    reaches(world, "QuorumLost")
    ask(world, requests={"restore": "latest#2"})
    world.run()
    assert (world.record.restore.request, world.record.restore.phase) == ("latest#2", "Succeeded")


def test_taking_the_annotation_away_cancels_a_restore_that_is_being_prepared():
    world = running()
    ask(world, requests={"restore": "latest"})
    reaches(world, "RestoreRequested")
    ask(world, requests={})
    assert "cancelled" in reaches(world, "RestoreFailed").why
    assert len(world.epochs) == 1


@pytest.mark.parametrize("point", ["survivor", "Survivor", " SURVIVOR #2"])
def test_survivor_is_refused_with_a_quorum_however_it_is_spelled(point):
    world = running()
    ask(world, requests={"restore": point})
    assert "has a quorum" in reaches(world, "RestoreFailed").why
    assert len(world.epochs) == 1


def test_survivor_stops_no_quorum_that_only_the_operator_cannot_see():
    world = running()
    ask(world, requests={"restore": "survivor"})
    world.run(lambda _: world.record.restore and world.applied == world.record)
    for pod in world.pods.values():
        pod.cut_off = True
    assert "Only the operator" in world.reconcile().why
    assert world.record.restore.phase == "Failed" and not world.record.swap


def test_the_last_empty_dir_with_data_is_not_given_up_for_want_of_backups():
    world = running(persistent=False, backs_up=False)
    world.pods[0].terminating = world.pods[1].terminating = True
    assert "m-2 may hold the last copy" in reaches(world, "QuorumLost").why


def test_a_survivor_on_a_pvc_that_is_being_deleted_is_not_stopped():
    world = running(recover=True)
    for ordinal in world.pods:
        world.volumes[ordinal].deleting, world.pods[ordinal].terminating = True, ordinal > 0
    assert "Take a backup" in reaches(world, "RestoreFailed").why
    passes(world)
    assert world.intact(0)


def test_members_that_serve_from_empty_dirs_are_left_alone_when_their_record_is_lost():
    world = running(persistent=False)
    observed = replace(world.observe(), record=Record())
    while isinstance(action := plan(world.desired, observed), actions.SaveRecord) and not action.why:
        observed = replace(observed, record=action.record)
    assert isinstance(action, actions.Wait) and "leaves them alone" in action.why


def test_a_restore_waits_quietly_for_an_unused_pvc_that_is_slow_to_go():
    world = running()
    ask(world, requests={"restore": "latest"})
    world.run(lambda action: isinstance(action, actions.SetPermits))
    first, *others = world.observe().members
    going = replace(first, pod=None, gate=None, pvc=replace(first.pvc, mounted_before=False, deleting=True))
    assert isinstance(plan(world.desired, replace(world.observe(), members=(going, *others))), actions.Wait)


@pytest.mark.parametrize("missing", [True, False])
@pytest.mark.parametrize("acted_on", [True, False])
def test_an_answer_about_a_source_that_was_edited_bootstraps_nothing(missing, acted_on):
    world = World(Random(0), bootstrap=BootstrapRestore(if_missing="Empty"), origin="typo")
    reaches(world, "RestoreRequested")
    stale = world.prepared = Prepared(id=world.record.restore.id, missing=missing)
    while acted_on and not world.record.swap:
        world.reconcile()
    ask(world, origin="corrected")
    for _ in range(10):
        world.reconcile()
    record = world.record
    assert not record.swap and not record.epoch
    assert (record.restore.phase, record.restore.origin) == ("Preparing", "corrected") and record.restore.id != stale.id


def test_a_restore_onto_empty_dirs_that_a_wrong_spec_kept_from_starting_is_built_again():
    world = running(persistent=False)
    ask(world, requests={"restore": "latest"})
    world.run(lambda _: world.record.swap)
    ask(world, config=BROKEN)
    world.run(lambda action: "Crashing" in action.why)
    ask(world, config="mended")
    world.run()
    assert (world.record.restore.phase, world.record.epoch[0]) == ("Succeeded", "3")


def test_an_empty_dir_initial_member_that_is_about_to_start_is_not_bootstrapped_again():
    world = World(Random(0), persistent=False, replicas=1)
    world.run(lambda _: world.record.epoch and world.pods[0].stage == "down")
    ask(world, config="another")
    for _ in range(5):
        world.reconcile()
    world.run()
    assert len(world.epochs) == 1


def test_empty_dirs_are_not_bootstrapped_again_when_one_of_them_has_served_unseen():
    world = running(persistent=False)
    world.record = world.record.model_copy(update={"phase": Phase.STARTING, "settled": False})
    for pod in (world.pods[1], world.pods[2]):
        pod.stage, pod.broken, pod.was_ready = "down", True, False
    ask(world, config="mended")
    assert "Rebirth" not in [getattr(action, "reason", "") for action in passes(world)]


@pytest.mark.parametrize(("change", "reused"), [({}, True), ({"replicas": 5}, False)])
def test_members_serve_until_they_have_built_the_data_and_the_swap_takes_it_if_it_fits(change, reused):
    world = World(Random(0))
    world.run()
    ask(world, requests={"restore": "latest"})
    while not isinstance(staged := world.reconcile(), actions.StageData):
        assert len(world.story) < 200
    ask(world, **change)
    world.run(lambda _: world.record.swap)
    assert all(world.now >= world.pods[o].staging[1] for o in staged.ordinals) and not world.record.restore.staging
    assert (world.record.swap.epoch == staged.permit.epoch) == reused
