"""What waits for the maintenance window, and what never does."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from common.api.spec import Maintenance
from common.etcd.members import Alarm
from common.etcd.versions import Version
from controllers.cluster.observe.spec import read_window
from controllers.cluster.plan import actions, plan
from controllers.cluster.plan.desired import Window
from controllers.cluster.plan.rollout import window
from tests.support.model import BROKEN
from tests.support.stories import ask, passes, reaches, running

CLOSED = Window(opening=datetime(2031, 1, 4, 2, tzinfo=UTC))
OPEN = replace(CLOSED, is_open=True)
CHANGES = {
    "the restart of m-0, m-1, m-2": {"config": "new"},
    "the change of etcd to v3.7.5": {"version": Version.parse("v3.7.5")},
    "the move of m-0, m-1, m-2 to a new volume": {"storage_class": "growing"},
}


def disturbances(world):
    kinds = actions.RestartPods | actions.RemoveMember | actions.AddLearner | actions.Downgrade
    return [action for action in passes(world, 150) if isinstance(action, kinds)]


def waiting(world):
    assert world.reconcile().reason == "AwaitingWindow"
    return window.pending(world.desired, world.observe())


@pytest.mark.parametrize("pending", CHANGES)
def test_a_change_waits_and_is_named_and_stops_with_every_member_in_service(pending):
    world = running(window=CLOSED)
    version = world.record.version
    ask(world, **CHANGES[pending])
    assert not disturbances(world) and waiting(world) == [pending] and world.record.version == version
    assert "2031-01-04T02:00:00Z" in world.reconcile().why

    ask(world, window=OPEN)
    reaches(world, "Remove" if "move" in pending else "Restart")
    ask(world, window=CLOSED)
    assert [type(action) for action in disturbances(world)] == [actions.AddLearner] * ("move" in pending)
    assert waiting(world) and [voter.in_service for voter in world.observe().voters] == [True] * 3
    ask(world, window=OPEN)
    world.run()


def test_a_lone_member_borrows_no_second_before_the_window_and_is_not_left_with_one():
    world = running(replicas=1, window=CLOSED)
    ask(world, storage_class="growing")
    assert not disturbances(world)
    ask(world, window=OPEN)
    reaches(world, "Promote")
    ask(world, window=CLOSED)
    world.run()
    assert [voter.pvc.storage_class for voter in world.observe().voters] == ["growing"]


def test_scaling_healing_and_requests_do_not_wait():
    world = running(window=CLOSED)
    ask(world, config="new", replicas=5)
    assert len(disturbances(world)) == 2 and waiting(world) == ["the restart of m-0, m-1, m-2"]
    ask(world, requests={"replace-member": "m-1"})
    assert len(disturbances(world)) == 2 and waiting(world) == ["the restart of m-0, m-2"]
    ask(world, requests={"restart": "now"}, version=Version.parse("v3.7.5"))
    world.run()
    assert world.record.running == "v3.7.5"
    ask(world, config="newer")
    assert not disturbances(world)


def test_a_change_that_mends_an_ill_member_does_not_wait():
    world = running(window=OPEN)
    ask(world, config=BROKEN)
    reaches(world, "Restart")
    passes(world)
    ask(world, config="mended", window=CLOSED)
    assert len(disturbances(world)) == 1 and all(voter.in_service for voter in world.observe().voters)


def test_a_full_cluster_gets_its_new_quota_at_once():
    world = running(window=CLOSED)
    ask(world, config="a larger quota")
    passes(world)
    observed, alarms = world.observe(), frozenset({Alarm(1, "NOSPACE")})
    members = [replace(m, state=m.state and replace(m.state, alarms=alarms)) for m in observed.members]
    assert isinstance(plan(world.desired, replace(observed, members=tuple(members))), actions.RestartPods)


@pytest.mark.parametrize(
    ("moment", "is_open", "day"),
    [("00:59:59", False, 4), ("01:00:00", True, 11), ("03:59:59", True, 11), ("04:00:00", False, 11)],
)
def test_the_window_follows_its_time_zone(moment, is_open, day):
    spec = Maintenance(schedule="0 2 * * SAT", duration="3h", time_zone="Europe/Berlin")
    found = read_window(spec, datetime.fromisoformat(f"2031-01-04T{moment}Z"))
    assert found == Window(is_open, datetime(2031, 1, day, 1, tzinfo=UTC))


@pytest.mark.parametrize(("field", "value"), [("schedule", "sometime"), ("duration", "0s"), ("timeZone", "Mars")])
def test_a_wrong_window_stays_closed_and_stops_nothing_else(field, value):
    spec = Maintenance.model_validate({"schedule": "* * * * *", "duration": "1h", field: value})
    world = running()
    ask(world, window=read_window(spec, world.now), config="new", replicas=5)
    assert len(disturbances(world)) == 2
    assert world.reconcile().reason == "InvalidSpec" and f"spec.maintenance.{field}" in world.reconcile().why


def test_neither_shrinking_to_one_nor_an_old_request_opens_the_window():
    world = running(window=CLOSED)
    ask(world, storage_class="growing", replicas=1)
    assert [type(action) for action in disturbances(world)] == [actions.RemoveMember] * 2
    world = running(window=CLOSED, version=Version.parse("v3.5.37"))
    ask(world, version=Version.parse("v3.7.5"), requests={"restart": "now"})
    assert len(disturbances(world)) == 3 and world.reconcile().reason == "UnsafeVersion"
    ask(world, version=Version.parse("v3.6.18"))
    assert not disturbances(world)
