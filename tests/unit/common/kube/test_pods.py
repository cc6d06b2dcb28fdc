"""A tenant can edit the record, so it has no say in where the operator connects or whom it believes."""

from unittest.mock import AsyncMock, Mock

import pytest

from common.api.cluster import Cluster
from common.api.record import MemberIdentity, Record
from common.etcd.client import Access, Endpoint
from common.etcd.members import MemberState, Peer
from common.etcd.versions import DEFAULT
from common.kube.pods import target_of

TLS = Access(ca=b"ca", password="secret")
EDITED = MemberIdentity(name="main-0", id="7", peer_url="http://other:2380", client_url="http://other:2379")
GATE_PASSED = {"podIP": "127.0.0.1", "initContainerStatuses": [{"name": "gate", "state": {"terminated": {}}}]}


async def probe(peer_url):
    """The endpoints that were tried, and the result, where the member with ID 7 answers."""
    spec, record = {"security": {"tls": {"serverSecret": "server"}}}, Record(members=[EDITED]).dump()
    cluster = Cluster({"metadata": {"name": "main", "namespace": "team"}, "spec": spec, "status": {"record": record}})
    state, peers = MemberState(7, 1, DEFAULT, leader_id=7), (Peer(7, "main-0", peer_url, False),)
    clients = Mock(**{"to.return_value": AsyncMock(**{"state.return_value": state, "peers.return_value": peers})})
    (found,) = await target_of(cluster, [{"metadata": {"name": "main-0"}, "status": GATE_PASSED}], TLS).probe(clients)
    return [call.args[0] for call in clients.to.mock_calls if call.args and call[0] == ""], found


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_member_is_ours_with_either_scheme(scheme):
    assert (await probe(f"{scheme}://main-0.main-headless.team.svc:2380"))[1].healthy


async def test_another_etcd_is_not_believed_and_gets_no_password_in_the_clear():
    tried, found = await probe(EDITED.peer_url)
    assert tried == [Endpoint("127.0.0.1:2379", "main-0.main-headless.team.svc", TLS)]
    assert not found.healthy and "another etcd answers" in str(found.error)
