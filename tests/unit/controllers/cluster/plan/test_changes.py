"""Rollouts, upgrades and joins on the model, in sequences that random runs would seldom meet."""

from dataclasses import replace
from datetime import timedelta

import pytest

from common.etcd.versions import Version
from controllers.cluster.plan import actions, plan
from tests.support.model import BROKEN
from tests.support.stories import ask, passes, running


def test_a_member_that_crashes_during_a_stuck_rollout_stays_on_the_template_that_works():
    world = running()
    ask(world, config=BROKEN)
    passes(world)
    good = next(pod for pod in world.pods.values() if not pod.broken)
    good.stage = "down"
    for _ in range(2):  # the record takes note of how far the last member has got
        assert not world.reconcile().why
    assert isinstance(world.reconcile(), actions.Wait)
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


def test_an_empty_dir_whose_gate_has_to_run_again_is_not_taken_for_unused():
    world = running(persistent=False, replicas=1)
    world.pods[0].stage, world.pods[0].ready = "pending", False
    ask(world, config="another")
    assert not any(isinstance(world.reconcile(), actions.RestartPods) for _ in range(5))


def test_a_rollout_waits_for_its_turn_but_healing_does_not():
    world = running()
    ask(world, config="new")
    world.run(lambda action: isinstance(action, actions.SyncResources))
    assert plan(world.desired, replace(world.observe(), has_rollout_slot=False)).reason == "Queued"
    world.pods[0].stage = "down"
    assert plan(world.desired, replace(world.observe(), has_rollout_slot=False)).ordinals == (0,)


def test_a_volume_that_grows_only_offline_gets_its_restart():
    world = running()
    world.now += timedelta(hours=1)
    first, *others = world.observe().members
    waiting = replace(first, pvc=replace(first.pvc, awaits_restart_since=world.now - timedelta(minutes=5)))
    assert plan(world.desired, replace(world.observe(), members=(waiting, *others))).ordinals == (0,)


def test_a_learner_that_needs_long_to_catch_up_is_not_replaced():
    world = running(replicas=1, replace_after=timedelta(seconds=20))
    ask(world, replicas=3)
    world.run(lambda action: isinstance(action, actions.AddLearner))
    learner, world.pods[1].cut_off = world.etcd.peers[1].id, True
    passes(world, 300)
    world.pods[1].cut_off = False
    world.run()
    assert world.etcd.peers[1].id == learner


def test_an_upgrade_that_was_taken_back_too_late_can_be_made_again():
    old, new = Version(3, 5, 37), Version(3, 6, 18)
    world = running(replicas=1, version=old)
    ask(world, version=new)
    world.run(lambda action: isinstance(action, actions.RestartPods))
    while world.etcd.minor < new.minor:
        world.tick(1)
    # etcd crashes for some other reason, so nothing shows that it has run.
    world.pods[0].stage, world.pods[0].broken, world.pods[0].ready, world.pods[0].was_ready = "down", True, False, False
    ask(world, version=old)
    world.run(lambda _: 0 in world.pods and world.pods[0].version == old)
    world.run(lambda action: "Crashing" in action.why)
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
    assert isinstance(plan(world.desired, world.observe()), actions.Downgrade)


def test_a_learner_is_promoted_only_once_its_client_port_answers():
    world = running()
    ask(world, replicas=4)
    while not isinstance(plan(world.desired, world.observe()), actions.PromoteLearner):
        world.reconcile()
        world.tick(1)
    world.pods[3].cut_off = True
    assert not any(isinstance(action, actions.PromoteLearner) for action in passes(world))


def test_a_gate_that_still_waits_is_reminded_of_its_permit():
    world = running()
    ask(world, replicas=4)
    world.run(lambda action: isinstance(action, actions.AddLearner))
    world.pods[3].stage = "gate"  # it has started, and has not seen the permit
    world.reconcile()  # the record takes note
    assert plan(world.desired, world.observe()) == actions.SetPermits("", {3: world.pods[3].permit})
