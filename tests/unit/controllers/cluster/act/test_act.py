from contextlib import nullcontext
from functools import cache
from unittest.mock import AsyncMock, Mock, call

import pytest

from common.api.names import DRAIN_SECONDS, SERVING
from common.api.record import MemberIdentity
from common.errors import OperatorError
from common.etcd.errors import EtcdError, UnhealthyCluster
from common.kube.errors import kube_error
from common.system import CLOCK
from controllers.cluster.act import act
from controllers.cluster.act.chores import do_chore
from controllers.cluster.plan import actions
from controllers.cluster.plan.chores import AddIdleEntry, CancelDowngrade
from controllers.cluster.plan.member import Member, Node, Pod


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
    seen.state.member(2).peer.id, seen.inventory.disruption_budget = 7, None
    with nullcontext() if asks_on else pytest.raises(EtcdError):
        await act(Mock(), seen, actions.RemoveMember("", 2))
    assert (leader.client.call.await_count, follower.client.call.await_count) == (1, asks_on)


@pytest.mark.parametrize("chore", [AddIdleEntry(), CancelDowngrade()])
async def test_a_chore_that_etcd_refuses_does_not_fail_the_pass(chore):
    refusal = AsyncMock(side_effect=EtcdError("timed out"))
    leader = Mock(healthy=True, is_leader=True, client=Mock(add_idle_entry=refusal, send=refusal))
    await do_chore(Mock(), Mock(probes={"main-0": leader}), chore)
    refusal.assert_awaited_once()


@pytest.mark.parametrize(("stuck", "node_ready", "grace"), [(True, True, 0), (False, False, 0), (False, True, None)])
async def test_only_a_pod_whose_node_does_not_answer_is_deleted_by_force_and_after_its_pvc(stuck, node_ready, grace):
    ctx, seen, pvc = Mock(kube=AsyncMock()), Mock(), {"metadata": {"uid": "u", "resourceVersion": "7"}}
    seen.inventory.pvc.return_value = pvc
    pod = Pod("running", "", CLOCK.now(), terminating=stuck, stuck_terminating=stuck)
    seen.state.member.return_value = Member(2, MemberIdentity(name="main-2"), pod, node=Node("n", ready=node_ready))
    await act(ctx, seen, actions.DeletePVC("", 2))
    assert ctx.kube.delete.await_args_list == [
        call(pvc, preconditions=pvc["metadata"]),
        call(seen.inventory.pod(2), gracePeriodSeconds=grace),
    ]


def three_voters(**status):
    leader = Mock(healthy=True, is_leader=True, client=AsyncMock())
    seen = Mock(probes={"main-0": leader})
    seen.state.voters = [Mock()] * 3
    seen.inventory.pod.return_value = {"spec": {"initContainers": [{"name": "gate"}]}}
    seen.state.member(2).peer.id, seen.state.member(2).name = 7, "main-2"
    metadata = {"name": "main", "generation": 2, "resourceVersion": "9"}
    usual = {"observedGeneration": 2, "desiredHealthy": 2, "disruptionsAllowed": 1}
    seen.inventory.disruption_budget = {"metadata": metadata, "status": usual | status}
    return Mock(kube=AsyncMock(), state=cache(lambda kind: kind())), seen, leader.client


@pytest.mark.parametrize("action", [actions.RestartPods("", (2,), rolls=True), actions.RemoveMember("", 2)])
@pytest.mark.parametrize("status", [{"disruptionsAllowed": 0}, {"observedGeneration": 1}, {}])
async def test_no_voter_is_stopped_if_a_drain_may_have_spent_the_budget_first(action, status):
    ctx, seen, etcd = three_voters(**status)
    ctx.kube.patch.side_effect = None if status else kube_error(409, "the object has been modified")
    with pytest.raises(OperatorError):
        await act(ctx, seen, action)
    assert not ctx.kube.delete.await_count and not etcd.call.await_count


@pytest.mark.parametrize(
    ("status", "refusal"),
    [
        ({}, None),
        ({}, kube_error(403, "forbidden")),
        ({"disruptionsAllowed": 0, "desiredHealthy": 3}, None),
        ({"disruptionsAllowed": 0, "disruptedPods": {"main-2": "earlier"}}, None),
    ],
)
async def test_a_budget_that_is_ours_or_that_nobody_can_spend_stops_no_rollout(status, refusal):
    ctx, seen, _ = three_voters(**status)
    ctx.kube.patch.side_effect = refusal
    await act(ctx, seen, actions.RestartPods("", (2,), rolls=True))
    assert (ctx.kube.delete.await_count, ctx.kube.patch.await_count) == (1, not status)


@pytest.mark.parametrize("ours", [True, False])
async def test_the_budget_spent_on_a_member_that_stayed_is_given_back_for_the_next_but_an_evictions_is_not(ours):
    ctx, seen, etcd = three_voters()
    etcd.call.side_effect = UnhealthyCluster("unhealthy")
    with pytest.raises(UnhealthyCluster):
        await act(ctx, seen, actions.RemoveMember("", 2))
    budget, patch, _ = ctx.kube.patch.await_args.args
    budget["status"] |= patch["status"] | ({} if ours else {"disruptedPods": {"main-2": "2020-01-01T00:00:00Z"}})
    ctx.kube.reset_mock()
    seen.state.member(1).name = "main-1"
    with pytest.raises(OperatorError, match="disruption budget"):
        await act(ctx, seen, actions.RestartPods("", (1,), rolls=True))
    given_back = {"metadata": {"resourceVersion": "9"}, "status": {"disruptedPods": {"main-2": None}}}
    assert ctx.kube.mock_calls == [call.patch(budget, given_back, "status")] * ours


@pytest.mark.parametrize("voters", [1, 3])
async def test_an_aenix_pod_leaves_the_service_before_it_stops_unless_it_is_alone(voters, monkeypatch):
    ctx, seen, _ = three_voters(desiredHealthy=3)
    seen.state.voters, seen.inventory.pod.return_value = [Mock()] * voters, (pod := {"spec": {}})
    monkeypatch.setattr("asyncio.sleep", ctx.kube.sleep)
    await act(ctx, seen, actions.RestartPods("", (2,), rolls=True))
    drain = [call.patch(pod, {"metadata": {"labels": {SERVING: "false"}}}), call.sleep(DRAIN_SECONDS)]
    assert ctx.kube.mock_calls == [*drain * (voters > 1), call.delete(pod, gracePeriodSeconds=None)]
