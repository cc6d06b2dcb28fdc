from contextlib import nullcontext
from unittest.mock import AsyncMock, Mock, call

import pytest

from common.api.record import MemberIdentity
from common.etcd.errors import EtcdError, UnhealthyCluster
from common.etcd.members import Peer
from common.units import now
from controllers.cluster.act import act
from controllers.cluster.act.etcd import nudge_starting_member
from controllers.cluster.plan import actions
from controllers.cluster.plan.state import Member, Pod


async def test_leadership_is_asked_of_a_leader_whose_pod_is_being_deleted():
    follower, leader = (
        Mock(healthy=not is_leader, is_leader=is_leader, client=AsyncMock()) for is_leader in (False, True)
    )
    seen = Mock(probes={"main-0": follower, "main-1": leader})
    seen.state.member(0).peer.id = 7
    await act(Mock(), seen, actions.MoveLeader("", 0))
    leader.client.move_leader.assert_awaited_once_with(7)


@pytest.mark.parametrize(
    ("refusal", "asks_on"), [(UnhealthyCluster("unhealthy"), True), (EtcdError("timed out"), False)]
)
async def test_a_leader_that_takes_a_live_peer_for_down_does_not_block_the_membership(refusal, asks_on):
    follower, leader = (Mock(healthy=True, is_leader=is_leader, client=AsyncMock()) for is_leader in (False, True))
    leader.client.call.side_effect = refusal
    seen = Mock(probes={"main-0": follower, "main-1": leader})
    seen.state.member(2).peer.id = 7
    with nullcontext() if asks_on else pytest.raises(EtcdError):
        await act(Mock(), seen, actions.RemoveMember("", 2))
    assert (leader.client.call.await_count, follower.client.call.await_count) == (1, asks_on)


@pytest.mark.parametrize(
    ("stage", "name", "listens", "paused", "sends"),
    [
        ("running", "main-2", False, False, True),
        ("running", "main-2", False, True, False),
        ("running", "main-2", True, False, False),
        ("running", "", False, False, False),
        ("down", "main-2", False, False, False),
    ],
)
async def test_a_started_member_that_keeps_its_port_shut_is_sent_an_entry(stage, name, listens, paused, sends):
    learner = Member(
        2, MemberIdentity(name="main-2"), Pod(stage, "", now()), peer=Peer(7, name, "", True), listens=listens
    )
    leader = Mock(healthy=True, is_leader=True, client=AsyncMock())
    leader.client.add_idle_entry.side_effect = EtcdError("timed out")  # which must not fail the pass
    observed = Mock(quorum=True, members=[learner])
    await nudge_starting_member(Mock(probes={"main-0": leader}, desired=Mock(paused=paused), state=observed))
    assert leader.client.add_idle_entry.await_count == sends


@pytest.mark.parametrize(("stuck", "grace"), [(True, 0), (False, None)])
async def test_only_a_pod_whose_node_does_not_answer_is_deleted_by_force_and_after_its_pvc(stuck, grace):
    ctx, seen, pvc = Mock(kube=AsyncMock()), Mock(), {"metadata": {"uid": "u", "resourceVersion": "7"}}
    seen.inventory.pvc.return_value = pvc
    seen.state.member(2).pod = Pod("running", "", now(), terminating=stuck, stuck_terminating=stuck)
    await act(ctx, seen, actions.DeletePVC("", 2))
    assert ctx.kube.delete.await_args_list == [
        call(pvc, preconditions=pvc["metadata"]),
        call(seen.inventory.pod(2), gracePeriodSeconds=grace),
    ]
