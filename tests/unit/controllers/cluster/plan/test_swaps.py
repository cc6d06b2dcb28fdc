"""Bootstraps and restores, in states that the simulation does not reach."""

from dataclasses import replace

import pytest

from common.api.record import FORMAT, Record, Restore
from common.api.status import Prepared
from common.gate import Permit
from controllers.cluster import status
from controllers.cluster.plan import actions, gates
from controllers.cluster.plan.member import Node
from controllers.cluster.plan.state import Blocker
from tests.support.states import (
    MINUTE,
    NOW,
    at_gate,
    decide,
    noted,
    restoring,
    running,
    silent,
    wanting,
    with_member,
    with_part,
    with_pod,
    with_record,
    without_quorum,
)

RESTORE = wanting(backs_up=True, requests={"restore": "latest"})
PERMIT = Permit("2-b", "backup")
SURVIVOR = wanting(requests={"restore": "survivor"})


def requested(desired, observed):
    return replace(observed, record=decide(desired, observed).record)


def with_swap(observed, **changes):
    return with_record(observed, swap=observed.record.swap.model_copy(update=changes))


def taken(observed, desired=RESTORE):
    """The record knows that the request has been acted on."""
    return with_record(observed, handled=observed.record.requests.add("restore", desired.requests["restore"]))


def test_a_restore_waits_for_a_pvc_that_cannot_be_told_of_it():
    observed = replace(requested(RESTORE, running()), blockers=(Blocker("ObjectRefused", "No.", "restores"),))
    action = decide(RESTORE, observed)
    assert (type(action), action.why) == (actions.Wait, "No. The restore waits until that is resolved.")


def test_a_serving_cluster_waits_for_a_safety_backup_and_names_the_way_around_it():
    observed = requested(RESTORE, running())
    answer = Prepared(id=observed.record.restore.id, epoch=observed.record.epoch, backup="b", checksum="c")
    action = decide(RESTORE, replace(observed, prepared=answer))
    assert action.reason == "AwaitingSafetyBackup" and "latest --skip-safety-backup" in action.why


def test_a_minority_that_answers_does_not_make_the_hidden_quorum_a_lost_one():
    observed = with_part(silent(without_quorum(running()), 0, 1), "state", 2, leader_id=0)
    observed = with_pod(observed, 2, ready=False)
    assert "Only the operator" in decide(SURVIVOR, requested(SURVIVOR, observed)).record.restore.message
    ready = status.ready_condition(SURVIVOR, observed)
    assert (ready.holds, ready.reason) == (None, "Unreachable")


def test_gates_that_built_from_a_lost_plan_start_again_if_its_successor_differs():
    observed = replace(taken(restoring()), prepared=Prepared(id="1", checksum="other"))
    record = decide(RESTORE, observed).record
    assert record.restore.checksum == "other" and record.swap.epoch != observed.record.swap.epoch


def test_a_build_that_keeps_failing_beside_a_silent_gate_gives_the_old_data_back():
    observed = with_member(at_gate(taken(restoring()), 0, building=True, error="no space"), 1, gate=None)
    assert decide(RESTORE, replace(observed, now=NOW + 11 * MINUTE)).reason == "RestoreFailed"


def test_a_long_build_does_not_time_out_for_the_member_that_was_passed_over():
    observed = at_gate(with_swap(taken(restoring()), initial_members=[0, 1], progress=99), 0, 1, building=True)
    observed = with_pod(observed, 0, 1, permit=PERMIT)
    observed = with_pod(
        with_member(observed, 2, gate=None, volume_node=Node("dead", ready=False)), 2, stage="unscheduled"
    )
    assert "to build the new data" in decide(RESTORE, replace(observed, now=NOW + 30 * MINUTE)).why


def test_a_restore_waits_quietly_for_an_unused_pvc_that_is_slow_to_go():
    observed = with_member(at_gate(taken(restoring()), 1, 2, building=True), 0, pod=None, gate=None)
    observed = with_part(observed, "pvc", 0, mounted_before=False, deleting=True, capacity=0)
    observed = with_pod(observed, 1, 2, permit=PERMIT)
    assert isinstance(decide(RESTORE, observed), actions.Wait)


def test_a_learner_that_cannot_bootstrap_a_cluster_is_passed_over_and_its_volume_kept():
    restore = Restore(id="1", request="survivor", point="survivor", phase="Restoring")
    observed = with_record(
        with_swap(taken(restoring(), SURVIVOR), source="survivor", initial_members=[0]), restore=restore
    )
    observed = at_gate(observed, 0, log_index=9, damaged=True, no_vote=True, error="removed all voters")
    record = decide(SURVIVOR, at_gate(observed, 1, log_index=3)).record
    assert (record.swap.initial_members, record.kept) == ([1], [0])


@pytest.mark.parametrize(("staged", "is_blank"), [("1-a", False), ("", True)])
def test_an_empty_dir_with_staged_data_is_not_given_up_for_its_old_gate(staged, is_blank):
    observed = at_gate(running(persistent=False), 0, disk="empty", staged=staged)
    observed = with_record(observed, gate_image="new")
    assert bool(gates.renew(wanting(persistent=False), observed)) == is_blank


def test_members_that_serve_from_empty_dirs_are_left_alone_when_their_record_is_lost():
    action = decide(wanting(persistent=False), replace(running(persistent=False), record=Record(format=FORMAT)))
    assert isinstance(action, actions.Wait) and "leaves them alone" in action.why


@pytest.mark.parametrize(("ours", "initial_members"), [(True, [0, 1]), (False, [0, 1, 2])])
def test_no_bootstrap_passes_over_a_volume_that_may_hold_an_earlier_cluster(ours, initial_members):
    observed = noted(wanting(), replace(without_quorum(running()), record=Record(format=FORMAT)))
    observed = at_gate(observed, 0, 1, 2, disk="empty", lineage="")
    observed = with_pod(with_member(observed, 2, gate=None), 2, stage="unscheduled")
    observed = replace(with_part(observed, "pvc", 2, ours=ours), now=NOW + 60 * MINUTE)
    assert decide(wanting(), observed).record.swap.initial_members == initial_members
