"""A lost disk, step by step."""

import pytest

from controllers.cluster.plan import actions
from tests.support.stories import passes, reaches, running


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
