from contextlib import nullcontext
from unittest.mock import AsyncMock, Mock

import pytest

from common.etcd import EtcdError, Peer
from common.units import now
from controllers.cluster import steps
from controllers.cluster.act import act, unstick
from controllers.cluster.picture import Member, Pod


async def test_leadership_is_asked_of_a_leader_whose_pod_is_being_deleted():
    follower, leader = (Mock(healthy=not leads, leads=leads, client=AsyncMock()) for leads in (False, True))
    seen = Mock(probes={"main-0": follower, "main-1": leader})
    seen.picture.member(0).peer.id = 7
    await act(Mock(), seen, steps.Lead("", 0))
    leader.client.move_leader.assert_awaited_once_with(7)


@pytest.mark.parametrize(("refusal", "asks_on"), [("etcdserver: unhealthy cluster", True), ("timed out", False)])
async def test_a_leader_that_takes_a_live_peer_for_down_does_not_block_the_membership(refusal, asks_on):
    follower, leader = (Mock(healthy=True, leads=leads, client=AsyncMock()) for leads in (False, True))
    leader.client.call.side_effect = EtcdError(refusal)
    seen = Mock(probes={"main-0": follower, "main-1": leader})
    seen.picture.member(2).peer.id = 7
    with nullcontext() if asks_on else pytest.raises(EtcdError):
        await act(Mock(), seen, steps.Remove("", 2))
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
    learner = Member(2, "main-2", Pod(stage, "", now()), peer=Peer(7, name, "", True), listens=listens)
    leader = Mock(healthy=True, leads=True, client=AsyncMock())
    leader.client.add_idle_entry.side_effect = EtcdError("timed out")  # which must not fail the pass
    picture = Mock(quorum=True, members=[learner])
    await unstick(Mock(probes={"main-0": leader}, goal=Mock(paused=paused), picture=picture))
    assert leader.client.add_idle_entry.await_count == sends
