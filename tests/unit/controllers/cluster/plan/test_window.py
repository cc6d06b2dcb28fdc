"""When the maintenance window is open, and what does not wait for it."""

from datetime import UTC, datetime

import pytest

from common.api.spec import Maintenance
from common.etcd.members import Alarm
from controllers.cluster.observe.spec import read_window
from controllers.cluster.plan import actions
from controllers.cluster.plan.desired import Window
from tests.support.states import MINUTE, NOW, decide, running, wanting, with_part


def test_a_full_cluster_gets_its_new_quota_at_once():
    desired = wanting(config="a larger quota", window=Window(opening=NOW + MINUTE))
    assert decide(desired, running()).reason == "AwaitingWindow"
    full = with_part(running(), "state", 0, 1, 2, alarms=frozenset({Alarm(1, "NOSPACE")}))
    assert isinstance(decide(desired, full), actions.RestartPods)


@pytest.mark.parametrize(
    ("moment", "is_open", "day"),
    [("00:59:59", False, 4), ("01:00:00", True, 11), ("03:59:59", True, 11), ("04:00:00", False, 11)],
)
def test_the_window_follows_its_time_zone(moment, is_open, day):
    spec = Maintenance(schedule="0 2 * * SAT", duration="3h", time_zone="Europe/Berlin")
    found = read_window(spec, datetime.fromisoformat(f"2031-01-04T{moment}Z"))
    assert found == Window(is_open, datetime(2031, 1, day, 1, tzinfo=UTC))
