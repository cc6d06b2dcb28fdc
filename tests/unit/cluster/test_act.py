from unittest.mock import AsyncMock, Mock

from controllers.cluster import steps
from controllers.cluster.act import act


async def test_leadership_is_asked_of_a_leader_whose_pod_is_being_deleted():
    follower, leader = (Mock(healthy=not leads, leads=leads, client=AsyncMock()) for leads in (False, True))
    seen = Mock(probes={"main-0": follower, "main-1": leader})
    seen.picture.member(0).peer.id = 7
    await act(Mock(), seen, steps.Lead("", 0))
    leader.client.move_leader.assert_awaited_once_with(7)
