"""After an upgrade of the operator, serving Pods keep their old gates, and no other Pod does."""

import pytest

from tests.sim.faults import FOR_GOOD
from tests.sim.stories.verbs import (
    EMPTY_DIR,
    PERSISTENT,
    STORAGES,
    end_of_restore,
    exactly_until,
    members,
    named,
    next_event,
    pods,
    restore,
    start,
    start_with_backup,
)

OLD = "operator:1"


def gates(sim):
    return ["old" if pod.body["spec"]["initContainers"][-1]["image"] == OLD else "new" for pod in pods(sim)]


def upgrade(sim):
    sim.faults.upgrade_operator()
    sim.until(lambda: sim.user.status.record.gate_image != OLD)


def reboot(sim, *ordinals):
    for ordinal in ordinals:
        sim.faults.switch_off(sim.faults.pod(ordinal).node, 1)
    sim.run(12)  # the operator looks every ten seconds


@pytest.mark.parametrize(**STORAGES)
def test_no_serving_member_restarts_even_after_a_reboot_but_a_pod_that_waits_to_join_does(sim, storage):
    start(sim, storage=storage)
    sim.user.edit(replicas=5)
    next_event(sim, "Join")
    assert gates(sim) == ["old"] * 5
    upgrade(sim)
    sim.settle()
    reboot(sim, 1)
    sim.settle()
    assert gates(sim)[:3] == ["old"] * 3 and gates(sim)[4] == "new"


@pytest.mark.parametrize(**STORAGES)
def test_a_member_comes_back_although_the_old_image_is_gone(sim, storage):
    start(sim, storage=storage)
    old_id = members(sim)["main-1"].id
    upgrade(sim)
    sim.faults.lose_image(OLD, FOR_GOOD)
    reboot(sim, 1)
    sim.until(lambda: "new" in gates(sim))
    assert gates(sim.settle()) == ["old", "new", "old"]
    assert (members(sim)["main-1"].id == old_id) == (storage is PERSISTENT)


@pytest.mark.parametrize(**STORAGES)
def test_without_a_quorum_no_pod_that_holds_data_is_given_up_for_its_gate_but_for_a_restore(sim, storage):
    start_with_backup(sim, storage=storage)
    upgrade(sim)
    before = pods(sim)
    sim.faults.lose_image(OLD, FOR_GOOD)
    for name in named(0, 1, 2):
        sim.user.delete("PersistentVolumeClaim", f"data-{name}")
    reboot(sim, 0, 1, 2)
    sim.run(30)
    assert pods(sim) == before and not any(pod.is_terminating for pod in before)
    if storage is EMPTY_DIR:
        assert restore(sim, "latest --skip-safety-backup").phase == "Succeeded"
        assert gates(sim) == ["new"] * 3


@pytest.mark.parametrize("point", ["latest", "latest --skip-safety-backup"])
def test_a_restore_that_is_under_way_goes_on_with_new_gates(sim, point):
    start_with_backup(sim, replicas=1)
    sim.user.request("restore", point)
    exactly_until(sim, lambda: any("running" in pod.container("gate").get("state", {}) for pod in pods(sim)))
    upgrade(sim)
    assert end_of_restore(sim).phase == "Succeeded"
    assert gates(sim) == ["new"]


def test_a_restore_beside_a_wrong_spec_uses_todays_gate(sim):
    start_with_backup(sim)
    sim.user.edit(options={"data-dir": "/x"})
    sim.reaches("Synchronized", "InvalidSpec")
    upgrade(sim)
    sim.run(30)
    assert gates(sim) == ["old"] * 3
    assert restore(sim, "latest").phase == "Succeeded"
    assert gates(sim) == ["new"] * 3
