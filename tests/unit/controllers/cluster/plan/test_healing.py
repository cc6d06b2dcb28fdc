"""A lost disk, step by step."""

import pytest

from controllers.cluster.plan import actions
from tests.support.stories import ask, passes, reaches, running


def lose_disk(world, ordinal):
    world.volumes[ordinal].deleting = world.pods[ordinal].terminating = True
    world.story.clear()


def test_a_member_with_an_empty_disk_leaves_and_joins_again_on_that_disk():
    lose_disk(world := running(), 2)
    passes(world)
    changes = [type(action) for action in world.story if isinstance(action, actions.MemberAction)]
    assert changes == [actions.RemoveMember, actions.AddLearner, actions.PromoteLearner]
    assert world.reconcile() is None and world.intact(2)


@pytest.mark.parametrize("replicas", [1, 2])
def test_with_fewer_than_three_members_a_lost_disk_is_a_lost_quorum(replicas):
    lose_disk(world := running(replicas=replicas), 0)
    reaches(world, "QuorumLost")
    assert not any(isinstance(action, actions.MemberAction) for action in (*world.story, *passes(world)))


def remove_by_hand(world, ordinal):
    world.catch_up()
    del world.etcd.peers[ordinal]


def give_up(world, ordinal):
    """What the message says to do."""
    if world.desired.persistent:
        world.volumes[ordinal].deleting = True
    else:
        world.pods[ordinal].terminating = True


@pytest.mark.parametrize("persistent", [True, False])
def test_a_member_that_is_merely_missing_from_the_membership_keeps_its_data_until_a_person_decides(persistent):
    world = running(persistent=persistent)
    data = world.data(2)
    remove_by_hand(world, 2)
    last = passes(world)[-1]
    assert world.data(2) is data and last.reason == "VolumeKept"
    assert ("delete pvc data-m-2" if persistent else "delete pod m-2") in last.why
    give_up(world, 2)
    world.run()
    assert world.intact(2)


@pytest.mark.parametrize("persistent", [True, False])
def test_scaling_down_takes_no_data_that_is_in_doubt(persistent):
    world = running(replicas=5, persistent=persistent)
    data = world.data(4)
    remove_by_hand(world, 4)
    ask(world, replicas=3)
    assert passes(world)[-1].reason == "VolumeKept"
    assert world.data(4) is data and sorted(world.etcd.peers) == [0, 1, 2]
    give_up(world, 4)
    world.run()
    assert sorted(world.pods) == [0, 1, 2]


def test_a_member_that_its_peers_have_told_of_its_removal_is_replaced():
    world = running()
    world.data(2).expelled = True
    remove_by_hand(world, 2)
    world.run()
    assert world.intact(2)


def test_a_removal_that_the_record_does_not_know_of_deletes_nothing():
    """An earlier release has made it, or the record has been put back."""
    world = running()
    before = world.record
    ask(world, requests={"replace-member": "m-2"})
    reaches(world, "Remove")
    world.record = before
    ask(world, requests={})
    data = world.data(2)
    assert passes(world)[-1].reason == "VolumeKept" and world.data(2) is data


def test_a_removal_that_was_given_up_justifies_no_later_deletion():
    world = running(replicas=5)
    world.refused.add(actions.RemoveMember)
    ask(world, replicas=3)
    reaches(world, "Remove")
    ask(world, replicas=5)
    world.run()
    data = world.data(4)
    remove_by_hand(world, 4)
    assert passes(world)[-1].reason == "VolumeKept" and world.data(4) is data


def test_a_restore_of_an_earlier_release_ends_without_a_person():
    world = running()
    lose_disk(world, 0)
    lose_disk(world, 1)
    reaches(world, "QuorumLost")
    ask(world, requests={"restore": "survivor"})
    reaches(world, "EpochBegun")
    world.record = world.record.model_copy(update={"discardable": []})
    world.run()
    assert sorted(world.etcd.voters) == [0, 1, 2]


def test_a_volume_from_before_a_restore_is_still_kept_when_the_record_is_lost():
    world = running()
    remove_by_hand(world, 2)
    data = world.data(2)
    data.epoch = "0-old"
    world.epochs[data.epoch] = world.etcd
    world.lose_record()
    assert passes(world)[-1].reason == "VolumeKept" and world.data(2) is data


def test_a_member_whose_removal_was_only_noted_may_still_be_ahead_of_the_survivor():
    world = running()
    world.refused.add(actions.RemoveMember)
    ask(world, requests={"replace-member": "m-2"})
    reaches(world, "Remove")
    world.catch_up()
    world.data(0).writes -= 1
    data = world.data(2)
    lose_disk(world, 1)
    world.pods[2].terminating = True
    world.cordoned = {2}
    world.never_seen = {2}
    world.refused.clear()
    ask(world, requests={"restore": "survivor"})
    reaches(world, "EpochBegun")
    assert world.record.kept == [2] and world.data(2) is data
