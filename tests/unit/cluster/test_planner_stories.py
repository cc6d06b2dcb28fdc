"""Particular sequences on the model, each of which random runs would seldom meet."""

from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest

from common.record import Record
from common.spec import BootstrapRestore
from common.status import Prepared
from common.versions import Version
from controllers.cluster import steps
from controllers.cluster.objects.config_map import orders
from controllers.cluster.plan import decide
from tests.support.model import BROKEN, World


def running(**goal):
    world = World(Random(0), **goal)
    world.run()
    return world


def ask(world, **goal):
    world.goal = replace(world.goal, **goal)


def passes(world, count=40):
    taken = []
    for _ in range(count):
        world.tick(1)
        taken.append(world.reconcile())
    return taken


def reaches(world, reason):
    return world.run(lambda step: getattr(step, "reason", "") == reason)


def test_a_member_that_crashes_during_a_stuck_rollout_stays_on_the_template_that_works():
    world = running()
    ask(world, config=BROKEN)
    passes(world)
    good = next(pod for pod in world.pods.values() if not pod.broken)
    good.stage = "down"
    assert isinstance(world.reconcile(), steps.Wait)
    passes(world)
    assert world.has_quorum


def test_putting_the_spec_right_after_replace_after_wipes_nobody():
    world = running(replace_after=timedelta(seconds=20))
    peers = dict(world.etcd.peers)
    ask(world, config=BROKEN)
    passes(world)
    ask(world, config="")
    world.run()
    assert world.etcd.peers == peers


@pytest.mark.parametrize(
    ("size", "versions"), [(1, "3.5.37 3.6.99 3.6.18"), (3, "3.6.18 3.5.99 3.5.37"), (3, "3.6.18 3.7.99 3.6.18")]
)
def test_a_mistyped_version_can_be_corrected(size, versions):
    first, wrong, right = map(Version.parse, versions.split())
    world = running(replicas=size, version=first)
    ask(world, version=wrong)
    passes(world)
    ask(world, version=right)
    world.run()
    assert {pod.version for pod in world.pods.values()} == {right}


def test_a_restore_outlasts_a_long_wait_for_a_silent_node():
    world = running()
    ask(world, requests={"restore": "latest"})
    world.run(lambda step: isinstance(step, steps.Restart))
    world.now += timedelta(hours=1)
    world.reconcile()
    world.run()
    assert world.record.restore.phase == "Succeeded"


def test_founders_build_while_another_still_stops_but_the_epoch_waits_for_it():
    world = running()
    epoch = world.record.epoch
    ask(world, requests={"restore": "latest"})
    assert world.run(lambda step: isinstance(step, steps.Restart)).grace_seconds > 0
    slow = world.pods[2]
    for _ in range(20):
        world.tick(1)
        world.pods[2] = slow
        world.reconcile()
    assert [bool(volume.staged) for _, volume in sorted(world.volumes.items())] == [True, True, False]
    assert world.record.epoch == epoch
    world.run()
    assert world.record.restore.phase == "Succeeded"


def test_an_older_gate_gets_no_permit_until_it_has_said_what_its_volume_holds():
    world = running()
    ask(world, gate_image="newer", requests={"restore": "latest"})
    world.run(lambda step: isinstance(step, steps.Restart))
    world.run(lambda _: len(world.pods) == 3 and all(pod.stage == "pending" for pod in world.pods.values()))
    world.reconcile()
    assert not any(pod.permit for pod in world.pods.values())
    world.run()
    assert world.record.restore.phase == "Succeeded"


def test_a_build_that_keeps_failing_beside_a_silent_gate_gives_the_old_data_back():
    world = running()
    ask(world, requests={"restore": "latest"})
    world.run(lambda step: isinstance(step, steps.Instruct))
    world.tick(1)
    world.now += timedelta(minutes=11)
    first, second, *others = world.observe().members
    failing = replace(first, finding=replace(first.finding, staged="", building=True, error="no space"))
    picture = replace(world.observe(), members=(failing, replace(second, finding=None), *others))
    assert decide(world.goal, picture).reason == "RestoreFailed"


@pytest.mark.parametrize("change", [{"replicas": 1}, {"peer_url": "https://m-0.headless:2380"}])
def test_a_birth_that_changes_while_its_pods_are_pending_voids_their_permits(change):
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
    world.pods[0].orders = orders(world.record)
    world.run()
    assert world.has_quorum


def test_gates_that_never_answer_give_the_old_data_back():
    world = running()
    epoch = world.record.epoch
    ask(world, requests={"restore": "latest"})
    world.run(lambda step: isinstance(step, steps.Instruct))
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


def test_a_restore_stops_nobody_when_they_would_come_back_on_a_broken_template():
    world = running()
    ask(world, config=BROKEN)
    passes(world)
    ask(world, requests={"restore": "latest"})
    assert "Nothing was stopped" in reaches(world, "RestoreFailed").why
    assert world.has_quorum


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
    assert "only the operator" in world.reconcile().why
    assert world.record.restore.phase == "Failed" and not world.record.swap


def test_the_last_empty_dir_with_data_is_not_given_up_for_want_of_backups():
    world = running(persistent=False, backs_up=False)
    world.pods[0].terminating = world.pods[1].terminating = True
    assert "m-2 may have the last copy" in reaches(world, "QuorumLost").why


def test_a_survivor_on_a_claim_that_is_being_deleted_is_not_stopped():
    world = running(recover=True)
    for ordinal in world.pods:
        world.volumes[ordinal].deleting, world.pods[ordinal].terminating = True, ordinal > 0
    assert "Take a backup" in reaches(world, "RestoreFailed").why
    passes(world)
    assert world.intact(0)


def test_members_that_serve_from_empty_dirs_are_left_alone_when_their_record_is_lost():
    world = running(persistent=False)
    picture = replace(world.observe(), record=Record())
    while isinstance(step := decide(world.goal, picture), steps.Save) and not step.why:
        picture = replace(picture, record=step.record)
    assert isinstance(step, steps.Wait) and "left alone" in step.why


def test_an_empty_dir_whose_gate_has_to_run_again_is_not_taken_for_unused():
    world = running(persistent=False, replicas=1)
    world.pods[0].stage, world.pods[0].ready = "pending", False
    ask(world, config="another")
    assert not any(isinstance(world.reconcile(), steps.Restart) for _ in range(5))


def test_a_restore_waits_quietly_for_an_unused_claim_that_is_slow_to_go():
    world = running()
    ask(world, requests={"restore": "latest"})
    world.run(lambda step: isinstance(step, steps.Instruct))
    first, *others = world.observe().members
    going = replace(first, pod=None, finding=None, claim=replace(first.claim, mounted_before=False, deleting=True))
    assert isinstance(decide(world.goal, replace(world.observe(), members=(going, *others))), steps.Wait)


def test_a_rollout_waits_for_its_turn_but_healing_does_not():
    world = running()
    ask(world, config="new")
    world.run(lambda step: isinstance(step, steps.Mend))
    assert decide(world.goal, replace(world.observe(), may_roll=False)).reason == "Queued"
    world.pods[0].stage = "down"
    assert decide(world.goal, replace(world.observe(), may_roll=False)).ordinals == (0,)


def test_a_volume_that_grows_only_offline_gets_its_restart():
    world = running()
    world.now += timedelta(hours=1)
    first, *others = world.observe().members
    waiting = replace(first, claim=replace(first.claim, awaits_restart_since=world.now - timedelta(minutes=5)))
    assert decide(world.goal, replace(world.observe(), members=(waiting, *others))).ordinals == (0,)


def test_a_learner_that_needs_long_to_catch_up_is_not_replaced():
    world = running(replicas=1, replace_after=timedelta(seconds=20))
    ask(world, replicas=3)
    world.run(lambda step: isinstance(step, steps.Join))
    learner, world.pods[1].cut_off = world.etcd.peers[1].id, True
    passes(world, 300)
    world.pods[1].cut_off = False
    world.run()
    assert world.etcd.peers[1].id == learner


@pytest.mark.parametrize("missing", [True, False])
@pytest.mark.parametrize("acted_on", [True, False])
def test_an_answer_about_a_source_that_was_edited_founds_nothing(missing, acted_on):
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
    world.run(lambda step: "Crashing" in step.why)
    ask(world, config="mended")
    world.run()
    assert (world.record.restore.phase, world.record.epoch[0]) == ("Succeeded", "3")


def test_an_empty_dir_founder_that_is_about_to_start_is_not_founded_anew():
    world = World(Random(0), persistent=False, replicas=1)
    world.run(lambda _: world.record.epoch and world.pods[0].stage == "down")
    ask(world, config="another")
    for _ in range(5):
        world.reconcile()
    world.run()
    assert len(world.epochs) == 1


def test_empty_dirs_are_not_founded_anew_when_one_of_them_has_served_unseen():
    world = running(persistent=False)
    world.record = world.record.model_copy(update={"settled": False})
    for pod in (world.pods[1], world.pods[2]):
        pod.stage, pod.broken, pod.was_ready = "down", True, False
    ask(world, config="mended")
    assert "Rebirth" not in [getattr(step, "reason", "") for step in passes(world)]


def test_an_upgrade_that_was_taken_back_too_late_can_be_made_again():
    old, new = Version(3, 5, 37), Version(3, 6, 18)
    world = running(replicas=1, version=old)
    ask(world, version=new)
    world.run(lambda step: isinstance(step, steps.Restart))
    while world.etcd.minor < new.minor:
        world.tick(1)
    world.pods[0].terminating = True
    ask(world, version=old)
    world.run(lambda step: "Crashing" in step.why)
    ask(world, version=new)
    world.run()
    assert world.pods[0].version == new and world.has_quorum


def test_an_upgrade_that_is_taken_back_just_before_etcd_raises_its_format_is_a_downgrade():
    old = Version(3, 5, 37)
    world = running(version=old, backs_up=False)
    ask(world, version=Version(3, 6, 18))
    world.run()
    world.etcd.minor = old.minor
    ask(world, version=old)
    assert isinstance(decide(world.goal, world.observe()), steps.Downgrade)


def test_a_learner_is_promoted_only_once_its_client_port_answers():
    world = running()
    ask(world, replicas=4)
    while not isinstance(decide(world.goal, world.observe()), steps.Promote):
        world.reconcile()
        world.tick(1)
    world.pods[3].cut_off = True
    assert not any(isinstance(step, steps.Promote) for step in passes(world))


def test_a_gate_that_still_waits_is_reminded_of_its_permit():
    world = running()
    ask(world, replicas=4)
    world.run(lambda step: isinstance(step, steps.Join))
    world.reconcile()  # the record takes note
    assert decide(world.goal, world.observe()) == steps.Instruct("", {3: world.pods[3].permit})
