"""What the state of its node means for a member."""

from dataclasses import replace

import pytest

from controllers.cluster import status
from controllers.cluster.plan import actions
from controllers.cluster.plan.member import Node
from tests.support.states import HOUR_AGO, MINUTE, decide, running, silent, wanting, with_member, with_pod

DEAD = Node("node-2", ready=False)
IMPATIENT = wanting(replace_after=MINUTE)


def test_a_member_whose_node_dies_while_it_loads_its_data_is_replaced():
    loading = with_pod(silent(running(), 2), 2, started=False, ready=False)
    assert isinstance(decide(IMPATIENT, loading), actions.Wait)
    assert isinstance(decide(IMPATIENT, with_member(loading, 2, node=DEAD)), actions.RemoveMember)


def test_an_evicted_member_that_still_serves_on_a_node_without_the_api_server_is_not_replaced():
    observed = with_pod(running(), 2, terminating=True, stuck_terminating=True, ready=False)
    action = decide(IMPATIENT, with_member(observed, 2, node=DEAD, healthy=False, unhealthy_since=HOUR_AGO))
    assert isinstance(action, actions.Wait) and "etcd still runs" in action.why


def test_a_member_that_only_refuses_the_login_is_not_replaced_for_its_node():
    observed = with_member(silent(running(), 2), 2, node=DEAD, login_refused=True)
    assert isinstance(decide(IMPATIENT, observed), actions.Wait)


def test_a_member_whose_volume_is_on_a_deleted_node_is_replaced_without_a_wait():
    observed = with_pod(silent(running(), 2), 2, stage="unscheduled", ready=False)
    action = decide(
        wanting(), with_member(observed, 2, node=None, volume_node=replace(DEAD, retired="has been deleted"))
    )
    assert isinstance(action, actions.RemoveMember) and "node-2, which has been deleted" in action.why


@pytest.mark.parametrize(
    ("places", "reason", "named"),
    [
        ("1a 2b 3c", "Spread", ""),
        ("1 2 3", "Spread", ""),
        ("1a 1a 3c", "QuorumOnOneNode", "main-0, main-1 are on the node 1"),
        ("1a 2b 3b", "QuorumInOneZone", "main-1, main-2 are in the zone b"),
        ("1a 1a 2b 2b 3c", "Spread", ""),
        ("1a 2a 3b 4c", "QuorumInOneZone", "main-0, main-1 are in the zone a"),
    ],
)
def test_status_warns_when_losing_one_node_or_zone_would_cost_the_quorum(places, reason, named):
    replicas = len(places.split())
    observed = running(replicas=replicas)
    for ordinal, place in enumerate(places.split()):
        observed = with_member(observed, ordinal, node=Node(place[0], place[1:]))
    (condition,) = status.spread_condition(wanting(replicas=replicas), observed)
    assert (condition.reason, condition.holds, condition.warning) == (reason, not named, bool(named))
    assert named in condition.message


def test_a_zone_that_could_not_be_read_does_not_count_as_spread():
    assert not status.spread_condition(wanting(), with_member(running(), 2, node=Node("2", known=False)))
