"""What waits for the maintenance window, and what never does."""

import pytest

from tests.sim.changes import CLOSED_WINDOW as CLOSED
from tests.sim.stories.verbs import (
    CRASHING,
    MENDED,
    NEW_OPTIONS,
    events,
    named,
    next_event,
    pods,
    record,
    says,
    start,
    versions,
    voters,
)

OPEN = {"schedule": "* * * * *", "duration": "1h"}
OTHER_CLASS = {"storageClass": "other"}
CHANGES = {
    "the restart of main-0, main-1, main-2": {"options": NEW_OPTIONS},
    "the change of etcd to v3.7.5": {"version": "v3.7.5"},
    "the move of main-0, main-1, main-2 to a new volume": {"storage": OTHER_CLASS},
}


def disturbances(sim):
    return sorted(event["reason"] for event in events(sim, "Restart", "Remove", "Join", "Downgrade"))


def pending(sim):
    sim.run(1)  # for the operator to take a request
    sim.reaches("Synchronized", "AwaitingWindow")
    return sim.user.status.maintenance.pending


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_waits_and_is_named_and_stops_with_every_member_in_service(sim, change):
    first_step = ["Join", "Remove"] if "move" in change else ["Restart"]
    start(sim, maintenance=CLOSED)
    version = record(sim).version
    sim.user.edit(**CHANGES[change])
    assert pending(sim) == [change]
    assert "2030-01-12T03:00:00Z" in sim.user.condition("Synchronized").message
    assert not disturbances(sim) and record(sim).version == version

    sim.user.edit(maintenance=OPEN)
    next_event(sim, first_step[-1])
    sim.user.edit(maintenance=CLOSED)
    assert pending(sim) and disturbances(sim) == first_step
    assert sim.user.status.ready_replicas == 3
    sim.user.edit(maintenance=OPEN)
    sim.settle()


def test_a_lone_member_borrows_no_second_before_the_window_and_is_not_left_with_one(sim):
    start(sim, replicas=1, maintenance=CLOSED)
    sim.user.edit(storage=OTHER_CLASS)
    assert pending(sim) and not disturbances(sim)
    sim.user.edit(maintenance=OPEN)
    next_event(sim, "Promote")
    sim.user.edit(maintenance=CLOSED)
    sim.settle()
    assert voters(sim) == named(0)
    assert sim.world.api.get("PersistentVolumeClaim", "team", "data-main-0")["spec"]["storageClassName"] == "other"


def test_scaling_healing_and_requests_do_not_wait(sim):
    start(sim, maintenance=CLOSED)
    sim.user.edit(options=NEW_OPTIONS, replicas=4)
    assert pending(sim) == ["the restart of main-0, main-1, main-2"] and len(voters(sim)) == 4
    sim.user.request("replace-member", "main-1")
    next_event(sim, "Promote")
    assert pending(sim) == ["the restart of main-0, main-2"]
    sim.user.edit(version="v3.7.5")
    sim.user.request("restart", "now")
    sim.settle()
    assert versions(sim) == {"v3.7.5"}
    before = pods(sim)
    sim.user.edit(options=None)
    assert pending(sim) and pods(sim) == before


def test_a_change_that_mends_an_ill_member_does_not_wait(sim):
    start(sim, maintenance=OPEN)
    sim.user.edit(options=CRASHING)
    says(sim, "URL scheme must be")
    sim.user.edit(options=MENDED | NEW_OPTIONS, maintenance=CLOSED)
    assert pending(sim) and sim.user.status.ready_replicas == 3
    assert sim.user.status.updated_replicas == 1


def test_a_wrong_window_stays_closed_and_stops_nothing_else(sim):
    start(sim, replicas=1)
    for field, value in (("schedule", "sometime"), ("duration", "0s"), ("timeZone", "Mars")):
        sim.user.edit(maintenance=OPEN | {field: value}, options=NEW_OPTIONS, replicas=2)
        assert f"spec.maintenance.{field}" in says(sim, "The window stays closed").message
        assert sim.user.condition("Synchronized").reason == "InvalidSpec"
    assert disturbances(sim) == ["Join"]


def test_shrinking_to_one_does_not_open_the_window(sim):
    start(sim, maintenance=CLOSED)
    sim.user.edit(storage=OTHER_CLASS, replicas=1)
    assert pending(sim) and disturbances(sim) == ["Remove", "Remove"]


def test_an_old_request_does_not_open_the_window(sim):
    start(sim, replicas=1, maintenance=CLOSED, version="v3.5.37")
    sim.user.edit(version="v3.7.5")
    sim.user.request("restart", "now")
    next_event(sim, "Restart")
    sim.reaches("Synchronized", "UnsafeVersion")
    sim.user.edit(version="v3.6.18")
    assert pending(sim) and versions(sim) == {"v3.5.37"}
