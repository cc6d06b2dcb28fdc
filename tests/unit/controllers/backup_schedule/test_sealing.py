"""What comes before a seal."""

import pytest

from controllers.backup_schedule.sealing import plan

OPEN = {"restoring": True, "has_timeline": True}


@pytest.mark.parametrize(
    ("found", "action"),
    [
        ({"restoring": True, "has_quorum": False, "fenced": True}, plan.Fail("there is no quorum")),
        ({"restoring": False, "fenced": True}, plan.LiftFence()),
        ({"restoring": True}, plan.OpenTimeline()),
        (OPEN, plan.ArchiveAndSeal()),
        (OPEN | {"restoring": False}, plan.TakeBackup("hibernation", ("token",))),
        (OPEN | {"restoring": False, "has_backup": True}, plan.ArchiveAndSeal()),
        (OPEN | {"shortfall": "a gap"}, plan.TakeBackup("safety")),
        (OPEN | {"shortfall": "a gap", "has_made_up": True}, plan.Fail("a gap")),
    ],
)
def test_the_next_action(found, action):
    assert plan.next_action(plan.ObservedState("token", **found)) == action
