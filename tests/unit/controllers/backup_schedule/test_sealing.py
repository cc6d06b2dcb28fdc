"""What comes before a seal."""

import pytest

from controllers.backup_schedule.sealing import plan

OPEN = {"cause": "restore", "has_timeline": True}


@pytest.mark.parametrize(
    ("found", "action"),
    [
        ({"cause": "restore", "has_quorum": False, "fenced": True}, plan.Fail("there is no quorum")),
        ({"cause": "hibernation", "fenced": True}, plan.LiftFence()),
        ({"cause": "restore"}, plan.OpenTimeline()),
        (OPEN, plan.ArchiveAndSeal()),
        (OPEN | {"cause": "hibernation"}, plan.TakeBackup("hibernation", ("token",))),
        (OPEN | {"cause": "hibernation", "has_backup": True}, plan.ArchiveAndSeal()),
        (OPEN | {"cause": "handover"}, plan.TakeBackup("handover", ("token",))),
        (OPEN | {"cause": "takeover", "fenced": True}, plan.ArchiveAndSeal()),
        (OPEN | {"shortfall": "a gap"}, plan.TakeBackup("safety")),
        (OPEN | {"shortfall": "a gap", "has_made_up": True}, plan.Fail("a gap")),
    ],
)
def test_the_next_action(found, action):
    assert plan.next_action(plan.ObservedState("token", **found)) == action
