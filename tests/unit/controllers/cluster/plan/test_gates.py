"""After an upgrade of the operator, serving Pods keep their old gates, and no other Pod does."""

from dataclasses import replace

import pytest

from controllers.cluster.plan import actions, gates
from tests.support.stories import ask, passes, running

either_storage = pytest.mark.parametrize("persistent", [True, False])


def upgraded(**desired):
    world = running(gate_image="old", **desired)
    ask(world, gate_image="new")
    return world


def images(world):
    return [pod.gate_image for _, pod in sorted(world.pods.items())]


def reboot(world, ordinal):
    world.pods[ordinal].stage = "pending"
    world.pods[ordinal].ready = False


@either_storage
def test_no_serving_member_restarts_and_a_new_one_gets_the_new_gate(persistent):
    world = upgraded(persistent=persistent)
    ask(world, replicas=4)
    world.run()
    assert images(world) == ["old", "old", "old", "new"]


@either_storage
def test_an_old_gate_that_passes_after_a_reboot_is_left_alone(persistent):
    world = upgraded(persistent=persistent)
    world.run()
    reboot(world, 1)
    world.reconcile()
    world.run()
    assert images(world) == ["old"] * 3


@either_storage
def test_a_member_comes_back_although_the_old_image_is_gone(persistent):
    world = upgraded(persistent=persistent)
    world.run()
    id = world.etcd.peers[1].id
    world.lost_images.add("old")
    reboot(world, 1)
    world.run()
    assert images(world) == ["old", "new", "old"]
    assert (world.etcd.peers[1].id == id) == persistent


@pytest.mark.parametrize("storage", ["emptyDir", "deleted PVC"])
def test_without_a_quorum_no_pod_that_holds_data_is_given_up_for_its_gate(storage):
    world = upgraded(persistent=storage != "emptyDir")
    world.run()
    world.lost_images.add("old")
    for ordinal in range(3):
        reboot(world, ordinal)
        world.volumes[ordinal].deleting = world.desired.persistent
    assert all(
        isinstance(action, actions.Wait | actions.SaveRecord | actions.SyncResources) for action in passes(world)
    )


@either_storage
def test_a_pod_that_waits_for_its_turn_to_join_is_created_again(persistent):
    world = running(gate_image="old", persistent=persistent)
    ask(world, replicas=5)
    world.run(lambda action: isinstance(action, actions.AddLearner))
    ask(world, gate_image="new")
    world.run()
    assert (images(world)[:3], images(world)[4]) == (["old"] * 3, "new")


@pytest.mark.parametrize("point", ["latest", "latest --skip-safety-backup"])
def test_a_restore_that_is_under_way_goes_on_with_new_gates(point):
    world = running(gate_image="old")
    ask(world, requests={"restore": point})
    world.run(lambda action: isinstance(action, actions.SetPermits))
    ask(world, gate_image="new")
    world.run()
    assert (world.record.restore.phase, images(world)) == ("Succeeded", ["new"] * 3)


def test_an_empty_dir_with_staged_data_is_not_blank():
    world = running(gate_image="old", persistent=False)
    ask(world, requests={"restore": "latest"})
    world.run(lambda action: getattr(action, "reason", "") == "EpochBegun")
    observed = replace(world.observe(), record=world.record.model_copy(update={"gate_image": "new"}))
    assert gates.waits_at_old_gate(observed, observed.member(0))
    assert not gates.renew(world.desired, observed)


def test_a_restore_works_on_empty_dirs_whose_old_image_is_gone():
    world = upgraded(persistent=False)
    world.run()
    world.lost_images.add("old")
    for ordinal in range(3):
        reboot(world, ordinal)
    ask(world, requests={"restore": "latest --skip-safety-backup"})
    world.run()
    assert (world.record.restore.phase, images(world)) == ("Succeeded", ["new"] * 3)
