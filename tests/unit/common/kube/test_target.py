"""Where the operator connects, and whom it believes. A tenant can edit the record, so that has no say."""

from unittest.mock import AsyncMock, Mock

import pytest

from common.api.cluster import Cluster
from common.api.record import Join, MemberIdentity, Record
from common.errors import SpecError
from common.etcd.endpoint import Access, Endpoint
from common.etcd.members import MemberState, Peer
from common.etcd.versions import DEFAULT
from common.kube.pods import quota_of
from common.kube.target import list_external_pods, target_of

TLS = Access(ca=b"ca", password="secret")
EDITED = MemberIdentity(name="main-0", id="7", peer_url="http://other:2380", client_url="http://other:2379")
GATE_PASSED = {"podIP": "127.0.0.1", "initContainerStatuses": [{"name": "gate", "state": {"terminated": {}}}]}
OURS = {"metadata": {"name": "main-0"}, "spec": {}, "status": GATE_PASSED}
EXTERNAL = {"external": {"podSelector": {"app": "old"}, "port": 12379}}


def cluster_of(spec):
    return Cluster({"metadata": {"name": "main", "namespace": "team"}, "spec": spec})


def theirs(name="old-0", phase="Running", labels=(), **spec):
    metadata = {"name": name, "namespace": "team", "labels": dict(labels)}
    return {"metadata": metadata, "spec": spec, "status": {"phase": phase, "podIP": f"127.0.0.{name[-1]}"}}


def etcd(*args, **variables):
    env = [{"name": name, "value": value} for name, value in variables.items()]
    return {"containers": [{"name": "etcd", "args": list(args), "env": env}]}


async def probe(peer_url):
    """The endpoints that were tried, and the result, where the member with ID 7 answers."""
    cluster, record = cluster_of({"security": {"tls": {"serverSecret": "server"}}}), Record(members=[EDITED])
    state, peers = MemberState(7, 1, DEFAULT, leader_id=7), (Peer(7, "main-0", peer_url, False),)
    clients = Mock(**{"to.return_value": AsyncMock(**{"state.return_value": state, "peers.return_value": peers})})
    (found,) = await target_of(cluster, record, [OURS], TLS).probe(clients)
    return [call.args[0] for call in clients.to.mock_calls if call.args and call[0] == ""], found


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_member_is_ours_with_either_scheme(scheme):
    assert (await probe(f"{scheme}://main-0.main-headless.team.svc:2380"))[1].healthy


async def test_another_etcd_is_not_believed_and_gets_no_password_in_the_clear():
    tried, found = await probe(EDITED.peer_url)
    assert tried == [Endpoint("127.0.0.1:2379", "main-0.main-headless.team.svc", TLS)]
    assert not found.healthy and "another etcd answers" in str(found.error)


@pytest.mark.parametrize(("scheme", "ca"), [("http", None), ("https", b"ca")])
def test_each_member_is_dialled_as_its_own_pod_serves(scheme, ca):
    pod = OURS | {"spec": etcd(f"--advertise-client-urls={scheme}://x:2379")}
    assert target_of(cluster_of({}), Record(), [pod], TLS).members[0].endpoint.access.ca == ca


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ({}, ""),
        ({"hostname": "a", "subdomain": "b", "hostNetwork": True}, ""),
        ({"hostname": "a", "subdomain": "b"}, "a.b.team.svc"),
        (
            {"hostname": "a", "subdomain": "b"} | etcd(ETCD_ADVERTISE_CLIENT_URLS="https://$(P).b.team.svc.my.zone:1"),
            "a.b.team.svc.my.zone",
        ),
    ],
)
def test_an_external_pod_is_dialled_at_its_own_address_whatever_it_advertises(spec, name):
    (member,) = target_of(cluster_of(EXTERNAL), Record(), [theirs(**spec)], TLS).members
    assert member.endpoint == Endpoint("127.0.0.0:12379", name, TLS)


def test_a_pod_that_has_ended_is_not_dialled_because_its_address_may_be_another_tenants():
    assert not target_of(cluster_of(EXTERNAL), Record(), [theirs(phase="Failed")], TLS).members[0].endpoint


@pytest.mark.parametrize(
    ("ids", "joined", "believed"),
    [((1, 1), "", [True, True]), ((1, 2), "", [False, False]), ((1, 2), "2", [False, True])],
)
async def test_pods_of_several_etcds_are_not_believed(ids, joined, believed):
    def client(endpoint):
        state = MemberState(7, ids[int(endpoint.host[-1])], DEFAULT, leader_id=7)
        return AsyncMock(**{"state.return_value": state, "peers.return_value": (Peer(7, "", "http://x", False),)})

    record = Record(epoch="1-a", join=Join(cluster_id=joined) if joined else None)
    target = target_of(cluster_of(EXTERNAL), record, [theirs("old-0"), theirs("old-1")], TLS)
    assert [found.healthy for found in await target.probe(Mock(to=client))] == believed


@pytest.mark.parametrize(("ready", "expected"), [("True", ""), ("False", "abc")])
def test_only_a_ready_pod_may_answer_for_a_new_cluster_id(ready, expected):
    pod = theirs()
    pod["status"]["conditions"] = [{"type": "Ready", "status": ready}]
    cluster = Cluster(cluster_of(EXTERNAL).raw | {"status": {"clusterID": "abc"}})
    assert target_of(cluster, Record(), [pod], TLS).members[0].cluster_id == expected


async def listed(spec, pods):
    async def each(*arguments):
        assert arguments == ("Pod", "team", "app=old")
        for pod in pods:
            yield pod

    return await list_external_pods(Mock(each=each), cluster_of(spec), Record())


async def test_a_selector_is_trimmed_and_leaves_out_our_own_pods():
    own = theirs("main-0", labels=cluster_of({}).selector)
    assert await listed({"bootstrap": {"join": {"podSelector": {" app": "old\n"}}}}, [own, theirs()]) == [theirs()]


@pytest.mark.parametrize(
    ("selector", "count", "cause"), [({"app": "old,tier!=x"}, 1, "not a valid value"), ({"app": "old"}, 21, "than 20")]
)
async def test_a_selector_stays_text_and_is_bounded(selector, count, cause):
    with pytest.raises(SpecError, match=f"spec.external.podSelector: .*{cause}"):
        await listed({"external": {"podSelector": selector}}, [theirs()] * count)


@pytest.mark.parametrize(
    ("spec", "quota"),
    [
        (etcd("--quota-backend-bytes=5", "--x"), 5),
        (etcd("--peer-auto-tls", "--quota-backend-bytes", "5"), 5),
        (etcd(ETCD_QUOTA_BACKEND_BYTES="5"), 5),
        (etcd("--quota-backend-bytes=-1"), 0),
        (etcd(), 2**31),
    ],
)
def test_the_quota_is_found_however_it_is_given(spec, quota):
    assert quota_of(spec, None) == quota
