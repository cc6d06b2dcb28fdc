"""What a member's turn takes in Kubernetes."""

from dataclasses import replace

import pytest

from controllers.defrag_schedule import plan
from controllers.defrag_schedule.plan import FailTurn, Surroundings, TakeTurn, Wait
from defrag.policy import Defragment, current_run
from defrag.space import Member
from tests.unit.defrag.test_policy import state, three

ALL = frozenset("abc")
WELL = Surroundings(pods=ALL, serving=ALL, may_restart=True)
REQUESTED = state(three(), request="now")
RESCUE = state(three(size=85))
B = Defragment("b")


def action(observed, failures=0, **changes):
    run = current_run(observed).model_copy(update={"failures": failures})
    return plan.plan(observed, replace(WELL, **changes), run)


@pytest.mark.parametrize(
    ("observed", "changes", "leaves_service", "restarts"),
    [
        (REQUESTED, {}, True, True),
        (REQUESTED, {"serving": frozenset("ac")}, True, True),
        (REQUESTED, {"serving": frozenset("ab")}, True, False),
        (REQUESTED, {"serving": frozenset("b")}, False, False),
        (REQUESTED, {"pods": frozenset(), "serving": frozenset()}, False, False),
        (REQUESTED, {"may_restart": False}, True, False),
        (REQUESTED, {"failures": 1}, True, False),
        (RESCUE, {}, True, False),
    ],
)
def test_clients_are_moved_only_if_others_serve_them(observed, changes, leaves_service, restarts):
    assert action(observed, **changes) == TakeTurn(B, leaves_service, restarts)


def test_a_rescue_waits_for_a_slot_but_not_for_the_budget():
    assert isinstance(action(RESCUE, has_slot=False), Wait)
    assert isinstance(action(REQUESTED, protected=ALL), Wait)
    assert action(RESCUE, protected=ALL).step == B


def test_a_turn_is_dropped_if_its_request_is_withdrawn_or_a_drain_came_first():
    run = current_run(REQUESTED)
    turn = action(REQUESTED)
    assert plan.still_holds(REQUESTED, WELL, run, turn)
    assert not plan.still_holds(replace(REQUESTED, request=""), WELL, run, turn)
    assert not plan.still_holds(REQUESTED, replace(WELL, protected=ALL), run, turn)


def test_a_restarted_member_is_defragmented_only_if_all_is_still_well():
    one_down = state((*three()[:2], Member("c", healthy=False)))
    assert plan.after_restart(REQUESTED, WELL, Defragment("a", transferee="b")) == Defragment("a")
    assert isinstance(plan.after_restart(one_down, WELL, B), FailTurn)
    assert isinstance(plan.after_restart(REQUESTED, replace(WELL, protected=ALL), B), FailTurn)
