"""What the controllers rely on, of real etcd processes and of the simulation's members."""

from contextlib import closing

import bcrypt
import pytest
from aetcd import rpc
from aetcd.rpc import auth_pb2
from aetcd.rpc import rpc_pb2 as pb
from cryptography.hazmat.primitives.serialization import Encoding

from backup.format.bolt import Database
from backup.restore import seed
from backup.restore.login import Login, auth_buckets, has_auth
from backup.restore.plan import Download, RestorePlan
from backup.restore.replay import compacted_at, revision_of
from backup.store.port import Link
from common.etcd import ranges
from common.etcd.client import Client
from common.etcd.errors import AuthNotEnabled, Compacted, EtcdError, LoginRefused, UserHasNoPassword
from common.etcd.logs import corruption_in
from common.etcd.members import FENCE, Alarm
from common.etcd.versions import NEWEST
from common.system import CLOCK
from defrag import calls
from tests.contract.etcds import RealEtcds, SimulatedEtcds
from tests.sim.world.store import FIRST, Stores
from tests.support import pki

KINDS = {"real": RealEtcds, "simulated": SimulatedEtcds}
MIB = 2**20
COMPACTED = "mvcc: required revision has been compacted"
FUTURE = "mvcc: required revision is a future revision"
NO_SPACE = "mvcc: database space exceeded"
CORRUPT = "corrupt cluster"
UNHEALTHY = "unhealthy cluster"
UNKNOWN_ID = 1234

both_series = pytest.mark.parametrize("series", ["3.5", "3.6"])


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture
def series():
    return "3.6"


@pytest.fixture
def etcds(kind, series, tmp_path):
    with closing(kind(series, tmp_path)) as etcds:
        yield etcds


@pytest.fixture(scope="module", params=["3.5", "3.6"])
def shared(request, kind, tmp_path_factory):
    with closing(kind(request.param, tmp_path_factory.mktemp("etcd"))) as etcds:
        yield etcds.lone({"quota-backend-bytes": str(4 * MIB)})


@pytest.fixture
def member(shared):
    """A lone member without keys, history, leases or alarms."""
    yield shared
    for alarm in (*shared.state().alarms, FENCE):
        shared.run(Client.disarm, alarm)
    for lease in shared.call(pb.LeaseLeasesRequest()).leases:
        shared.call(pb.LeaseRevokeRequest(ID=lease.ID))
    revision = shared.call(pb.DeleteRangeRequest(key=b"\0", range_end=b"\0")).header.revision
    shared.run(calls.defragment, revision, None, lambda: None)


def get(member, key, revision=0):
    found = member.call(pb.RangeRequest(key=key, revision=revision)).kvs
    return found[0] if found else None


def delete(member, key):
    return member.call(pb.DeleteRangeRequest(key=key)).header.revision


def put_op(key, value=b"", lease=0):
    return {"request_put": {"key": key, "value": value, "lease": lease}}


def unchanged_since(key, revision):
    return [{"key": key, "target": "MOD", "mod_revision": revision}]


def events(responses):
    found = (event for response in responses for event in response.events)
    return [(rpc.Event.EventType.Name(event.type), event.kv.key, event.kv.mod_revision) for event in found]


def has_revision(revision):
    return lambda response: any(event.kv.mod_revision == revision for event in response.events)


# Keys


def test_a_member_says_what_it_is(member):
    state = member.state()
    (peer,) = member.run(Client.peers)
    assert (peer.id, peer.name, peer.url) == (state.id, member.name, member.peer_url)
    assert (state.version, state.is_leader, state.learner) == (NEWEST[member.series], True, False)
    assert state.quota == {"3.5": 0, "3.6": 4 * MIB}[member.series]
    member.run(Client.add_idle_entry)
    assert member.state().raft_index > state.raft_index
    assert member.state().revision == state.revision


def test_each_change_has_the_next_revision(member):
    first = member.put(b"a", b"1")
    assert [member.put(b"a", b"1"), delete(member, b"missing")] == [first + 1, first + 1]
    assert get(member, b"a") == rpc.KeyValue(
        key=b"a", value=b"1", create_revision=first, mod_revision=first + 1, version=2
    )
    assert [delete(member, b"a"), member.put(b"a", b"2")] == [first + 2, first + 3]
    assert (get(member, b"a").create_revision, get(member, b"a").version) == (first + 3, 1)
    assert (get(member, b"a", first).value, get(member, b"a", first + 2)) == (b"1", None)
    assert member.refusal(pb.RangeRequest(key=b"a", revision=first + 4)) == FUTURE


def test_a_range_is_counted_and_read_in_pages(member):
    for key in (b"b/3", b"b/1", b"c", b"b/2", b"a"):
        member.put(key)
    assert [member.run(ranges.count, prefix) for prefix in (b"", b"b/", b"d")] == [5, 3, 0]
    page = member.call(pb.RangeRequest(key=b"b/", range_end=b"b0", limit=2))
    assert ([kv.key for kv in page.kvs], page.more, page.count) == ([b"b/1", b"b/2"], True, 3)


def test_a_transaction_has_one_revision_and_happens_whole_or_not_at_all(member):
    start = member.put(b"a")
    both = [put_op(b"a", b"1"), put_op(b"b", b"1")]
    assert not member.call(pb.TxnRequest(compare=unchanged_since(b"a", 0), success=both)).succeeded
    leased = [put_op(b"a", b"1"), put_op(b"b", lease=UNKNOWN_ID)]
    assert member.refusal(pb.TxnRequest(success=leased)) == "requested lease not found"
    assert member.state().revision == start
    compare = unchanged_since(b"a", start) + unchanged_since(b"b", 0)
    assert member.call(pb.TxnRequest(compare=compare, success=both)).succeeded
    assert get(member, b"a").mod_revision == get(member, b"b").mod_revision == start + 1


def test_nested_transactions_succeed_and_fail_each_by_itself(member):
    start = member.put(b"a", b"theirs")
    nested = [
        {"compare": unchanged_since(key, 0), "success": [put_op(key)], "failure": [{"request_range": {"key": key}}]}
        for key in (b"a", b"b")
    ]
    reply = member.call(pb.TxnRequest(success=[{"request_txn": request} for request in nested]))
    first, second = (response.response_txn for response in reply.responses)
    assert (first.succeeded, second.succeeded, reply.header.revision) == (False, True, start + 1)
    assert first.responses[0].response_range.kvs[0].value == b"theirs"


def test_a_compaction_keeps_its_own_revision_readable(member):
    member.put(b"old", b"1")
    revision = member.put(b"a", b"1")
    member.put(b"a", b"2")
    member.run(calls.compact, revision)
    assert (get(member, b"old", revision).value, get(member, b"a", revision).value) == (b"1", b"1")
    member.run(Client.check_revision, revision)
    with pytest.raises(Compacted):
        member.run(Client.check_revision, revision - 1)
    refusals = [member.refusal(pb.CompactionRequest(revision=at)) for at in (revision - 1, revision, revision + 2)]
    assert refusals == [COMPACTED, COMPACTED, FUTURE]


def test_a_watch_has_every_event_from_its_revision(member):
    member.put(b"before")
    start = member.put(b"a")
    member.call(pb.TxnRequest(success=[put_op(b"c"), {"request_delete_range": {"key": b"a"}}, put_op(b"b")]))
    created, *rest = member.watch(start, has_revision(start + 1))
    assert (created.created, created.header.revision, events([created])) == (True, start + 1, [])
    assert created.header.cluster_id == member.state().cluster_id
    expected = [("PUT", b"a", start), ("PUT", b"c", start + 1), ("DELETE", b"a", start + 1), ("PUT", b"b", start + 1)]
    assert events(rest) == expected


def test_a_watch_may_start_at_the_compacted_revision_and_not_before(member):
    member.put(b"a")
    revision = delete(member, b"a")
    member.put(b"b")
    member.run(calls.compact, revision)
    found = events(member.watch(revision, has_revision(revision + 1)))
    assert found == [("DELETE", b"a", revision), ("PUT", b"b", revision + 1)]
    created, ended = member.watch(revision - 1, lambda response: response.compact_revision)
    assert (created.created, ended.canceled, ended.compact_revision, events([ended])) == (True, True, revision, [])


def test_a_hash_covers_the_history_between_the_compaction_and_its_revision(member):
    first = member.put(b"a", b"1")
    second = member.put(b"a", b"2")
    third = member.put(b"a", b"3")
    before = member.run(Client.hash_kv, third)
    last = member.put(b"a", b"4")
    assert member.run(Client.hash_kv, third).hash == before.hash
    assert member.run(Client.hash_kv, 0).hash == member.run(Client.hash_kv, last).hash != before.hash
    member.run(calls.compact, second)
    after = member.run(Client.hash_kv, third)
    assert (after.compact_revision, after.hash == before.hash) == (second, False)
    refusals = [member.refusal(pb.HashKVRequest(revision=at)) for at in (first, second, last + 1)]
    assert refusals == [COMPACTED, "", FUTURE]


def test_a_lease_takes_its_keys_along_in_one_revision(member):
    start = member.state().revision
    lease = member.call(pb.LeaseGrantRequest(TTL=600)).ID
    assert member.state().revision == start
    assert member.refusal(pb.LeaseGrantRequest(TTL=600, ID=lease)) == "lease already exists"
    assert [found.ID for found in member.call(pb.LeaseLeasesRequest()).leases] == [lease]
    alive = member.call(pb.LeaseTimeToLiveRequest(ID=lease))
    assert 0 < alive.TTL <= alive.grantedTTL == 600
    for key in (b"b", b"a", b"freed"):
        member.put(key, lease=lease)
    end = member.put(b"freed") + 1
    member.call(pb.LeaseRevokeRequest(ID=lease))
    assert events(member.watch(end, has_revision(end))) == [("DELETE", b"a", end), ("DELETE", b"b", end)]
    assert member.call(pb.LeaseTimeToLiveRequest(ID=lease)).TTL == -1
    for request in (pb.LeaseRevokeRequest(ID=lease), pb.PutRequest(key=b"a", lease=lease)):
        assert member.refusal(request) == "requested lease not found"


# Alarms and space


def raise_alarm(member, kind):
    alarm = Alarm(member.state().id, kind)
    member.call(pb.AlarmRequest(action="ACTIVATE", memberID=alarm.member_id, alarm=kind))
    return alarm


@pytest.mark.parametrize("alarm", ["NOSPACE", "CORRUPT"])
def test_what_an_alarm_refuses(member, alarm):
    lease = member.call(pb.LeaseGrantRequest(TTL=600)).ID
    revision = member.put(b"a")
    adding = {
        "put": pb.PutRequest(key=b"a"),
        "transaction": pb.TxnRequest(success=[put_op(b"a")]),
        "nested put": pb.TxnRequest(success=[{"request_txn": {"success": [put_op(b"a")]}}]),
        "grant": pb.LeaseGrantRequest(TTL=600),
    }
    changing = {
        "delete": pb.DeleteRangeRequest(key=b"a"),
        "deleting transaction": pb.TxnRequest(success=[{"request_delete_range": {"key": b"a"}}]),
        "revoke": pb.LeaseRevokeRequest(ID=lease),
        "compact": pb.CompactionRequest(revision=revision),
    }
    others = {
        "read": pb.RangeRequest(key=b"a"),
        "hash": pb.HashKVRequest(),
        "members": pb.MemberListRequest(linearizable=True),
        "authentication": pb.AuthStatusRequest(),
        "defragment": pb.DefragmentRequest(),
    }
    raised = raise_alarm(member, alarm)
    assert member.state().alarms == {raised}
    assert member.is_ready() == (alarm == "NOSPACE")
    found = {name: member.refusal(request) for name, request in (adding | changing | others).items()}
    expected = dict.fromkeys(adding, NO_SPACE) if alarm == "NOSPACE" else dict.fromkeys(adding | changing, CORRUPT)
    assert {name: refusal for name, refusal in found.items() if refusal} == expected
    assert member.snapshot()
    member.run(Client.disarm, raised)
    assert (member.state().alarms, member.is_ready(), member.refusal(adding["put"])) == (set(), True, "")


def test_the_fence_stops_writes_and_blames_nobody(member):
    member.run(Client.fence)
    state = member.state()
    assert (state.fenced, state.corrupt, member.is_ready()) == (True, False, False)
    assert member.refusal(pb.PutRequest(key=b"a")) == CORRUPT


def test_the_fence_holds_when_the_database_fills_or_is_rescued(member):
    put, remove = pb.PutRequest(key=b"a"), pb.DeleteRangeRequest(key=b"a")
    member.run(Client.fence)
    full = raise_alarm(member, "NOSPACE")
    found = [member.refusal(put), member.refusal(remove)]
    member.run(Client.disarm, full)
    found += [member.refusal(put), member.refusal(remove)]
    assert found == [CORRUPT] * 4
    member.run(Client.disarm, FENCE)
    assert (member.refusal(put), member.state().fenced, member.state().alarms) == ("", False, set())


def test_on_3_5_the_start_or_end_of_another_alarm_takes_the_place_of_corrupt(member):
    put, remove = pb.PutRequest(key=b"a"), pb.DeleteRangeRequest(key=b"a")
    raise_alarm(member, "CORRUPT")
    full = raise_alarm(member, "NOSPACE")
    found = [member.refusal(put), member.refusal(remove)]
    member.run(Client.disarm, full)
    found += [member.refusal(put), member.refusal(remove)]
    assert found == {"3.5": [NO_SPACE, "", "", ""], "3.6": [CORRUPT] * 4}[member.series]


def test_on_3_5_the_end_of_corrupt_lets_writes_past_nospace(member):
    full = raise_alarm(member, "NOSPACE")
    corrupt = raise_alarm(member, "CORRUPT")
    member.call(pb.AlarmRequest(action="DEACTIVATE", memberID=corrupt.member_id, alarm=corrupt.kind))
    assert member.state().alarms == {full}
    assert member.refusal(pb.PutRequest(key=b"a")) == {"3.5": "", "3.6": NO_SPACE}[member.series]


def fill(member):
    for _ in range(20):
        if member.refusal(pb.PutRequest(key=b"large", value=bytes(MIB // 2))):
            return
        member.snapshot()  # the size counts only what has been committed, and this commits


def test_a_full_database_needs_a_compaction_a_defragmentation_and_the_end_of_its_alarm(member):
    large = pb.PutRequest(key=b"large", value=bytes(MIB))
    fill(member)
    full = member.state()
    assert full.alarms == {Alarm(full.id, "NOSPACE")}
    assert full.db_size > 3 * MIB

    member.run(calls.compact, full.revision)
    compacted = member.state()
    assert compacted.db_size_in_use < MIB < full.db_size_in_use <= full.db_size <= compacted.db_size
    member.run(calls.disarm)
    assert (member.refusal(large), member.state().alarms) == (NO_SPACE, full.alarms)

    assert member.run(calls.defragment, 0, None, lambda: None) > 2 * MIB
    assert member.refusal(large) == NO_SPACE
    member.run(calls.disarm)
    assert (member.refusal(large), member.state().revision) == ("", full.revision + 1)


def test_a_write_to_a_full_database_raises_nospace_behind_the_fence_too(member):
    fill(member)
    member.run(calls.disarm)
    member.run(Client.fence)
    assert member.refusal(pb.PutRequest(key=b"large", value=bytes(MIB))) == NO_SPACE
    assert [alarm.kind for alarm in member.state().alarms] == ["NOSPACE"]


def test_the_log_on_disk_is_trimmed_by_entries_and_not_by_bytes(etcds):
    """A real member looks for files to delete when it starts, and then only twice a minute."""
    member = etcds.lone({"snapshot-count": "200", "max-wals": "1"})
    empty = member.log_bytes()
    for _ in range(7):
        for _ in range(10):
            revision = member.put(b"large", bytes(MIB))
        member.call(pb.CompactionRequest(revision=revision, physical=True))
    member.run(calls.defragment, 0, None, lambda: None)
    member.restart()
    assert member.state().db_size < 2 * MIB
    assert member.log_bytes() > empty + 50 * MIB
    for _ in range(200):
        member.run(Client.add_idle_entry)
    member.restart()
    etcds.until(lambda: member.log_bytes() < empty + 10 * MIB)


# Membership


def add_learner(url):
    return pb.MemberAddRequest(peerURLs=[url], isLearner=True)


def test_what_a_change_of_membership_is_refused_for(member):
    own = member.state().id
    url, other_url = "http://127.0.0.1:1", "http://127.0.0.1:2"
    learner = member.call(add_learner(url)).member.ID
    refusals = [
        (add_learner(member.peer_url), "Peer URLs already exists"),
        (add_learner(other_url), "too many learner members in cluster"),
        (pb.MemberPromoteRequest(ID=learner), "can only promote a learner member which is in sync with leader"),
        (pb.MemberPromoteRequest(ID=own), "can only promote a learner member"),
        (pb.MemberPromoteRequest(ID=UNKNOWN_ID), "member not found"),
        (pb.MemberRemoveRequest(ID=UNKNOWN_ID), "member not found"),
        (pb.MemberRemoveRequest(ID=own), "re-configuration failed due to not enough started members"),
        (pb.MemberUpdateRequest(ID=UNKNOWN_ID, peerURLs=[other_url]), "member not found"),
        (pb.MemberUpdateRequest(ID=learner, peerURLs=[member.peer_url]), "Peer URLs already exists"),
        (pb.MoveLeaderRequest(targetID=learner), "bad leader transferee"),
        (pb.MoveLeaderRequest(targetID=UNKNOWN_ID), "bad leader transferee"),
        (pb.MoveLeaderRequest(targetID=own), ""),
        (pb.MemberUpdateRequest(ID=learner, peerURLs=[url, other_url]), ""),
    ]
    found = []
    for request, _ in refusals:
        member.put(b"a")  # 3.5 answers before Raft knows that a change is applied, and until then drops the next
        found.append(member.refusal(request))
    added = next(peer for peer in member.run(Client.peers) if peer.id == learner)
    member.put(b"a")
    member.call(pb.MemberRemoveRequest(ID=learner))
    assert found == [refusal for _, refusal in refusals]
    assert (added.name, added.client_url, added.learner, added.urls) == ("", "", True, (url, other_url))
    assert member.refusal(pb.MemberRemoveRequest(ID=learner)) == "member not found"


@both_series
def test_a_learner_serves_little_until_it_is_promoted_and_then_the_quorum_needs_it(etcds):
    (first,) = etcds.cluster(1)
    revision = first.put(b"a")
    second = etcds.new_member()
    id = first.call(add_learner(second.peer_url)).member.ID
    second.join([first])
    etcds.until(lambda: not second.refusal(pb.StatusRequest()))
    assert (second.state().learner, second.state().revision, second.is_ready()) == (True, revision, False)
    assert second.call(pb.RangeRequest(key=b"a", serializable=True)).count == 1
    assert second.snapshot()
    for request in (pb.RangeRequest(key=b"a"), pb.PutRequest(key=b"a"), pb.MemberListRequest(), pb.HashKVRequest()):
        assert second.refusal(request) == "rpc not supported for learner", type(request)
    with pytest.raises(EtcdError):
        second.watch(revision, has_revision(revision))

    etcds.until(lambda: not first.refusal(pb.MemberPromoteRequest(ID=id)))
    etcds.until(second.is_ready)
    hashes = [member.run(Client.hash_kv, revision) for member in (first, second)]
    assert (hashes[0].hash, hashes[0].compact_revision) == (hashes[1].hash, -1)
    assert second.refusal(pb.MoveLeaderRequest(targetID=id)) == "not leader"
    first.run(Client.move_leader, id)
    assert first.state().leader_id == id

    second.kill()
    etcds.until(lambda: not first.state().leader_id)
    local = [pb.RangeRequest(key=b"a", serializable=True), pb.MemberListRequest(), pb.LeaseLeasesRequest()]
    local += [pb.HashKVRequest(), pb.DefragmentRequest()]
    assert [first.refusal(request) for request in local] == [""] * len(local)
    assert first.snapshot()
    assert events(first.watch(revision, has_revision(revision))) == [("PUT", b"a", revision)]
    agreed = [pb.RangeRequest(key=b"a"), pb.MemberListRequest(linearizable=True), pb.PutRequest(key=b"a")]
    agreed += [pb.AlarmRequest(), pb.AuthStatusRequest(), pb.AuthenticateRequest(), pb.MemberRemoveRequest(ID=id)]
    for request in agreed:
        assert first.refusal(request, timeout=0.1), type(request)
    assert first.refusal(add_learner("http://127.0.0.1:1")) == UNHEALTHY


def test_a_change_of_membership_needs_a_quorum_that_has_been_connected_for_5_seconds(etcds):
    """A new member counts as a voter that is down, and so does one that is up and about to be removed."""
    started = etcds.loop.time()
    leader, second, third, fourth = etcds.cluster(4)
    ids = {member: member.state().id for member in (second, third, fourth)}
    add = add_learner("http://127.0.0.1:1")
    fourth.kill()
    etcds.until(lambda: not leader.refusal(add))
    assert etcds.loop.time() > started + 5

    leader.call(pb.MemberRemoveRequest(ID=ids[fourth]))
    fourth.start()
    _, log = etcds.until(fourth.exit)  # with 0 or 1, by how far its start has come
    assert ("permanently removed" in log, corruption_in(log)) == (True, "")

    third.kill()
    etcds.until(lambda: leader.refusal(add) == UNHEALTHY)
    assert leader.refusal(pb.MemberRemoveRequest(ID=ids[second])) == UNHEALTHY
    started = etcds.loop.time()
    third.start()
    etcds.until(third.is_ready)
    etcds.until(lambda: not leader.refusal(pb.MemberRemoveRequest(ID=ids[third])))
    assert etcds.loop.time() > started + 5
    assert etcds.until(third.exit)[0] == 0


# Logins


def enable_auth(member, password="secret"):
    member.call(pb.AuthUserAddRequest(name="root", password=password, options={"no_password": not password}))
    member.call(pb.AuthUserGrantRoleRequest(user="root", role="root"))
    member.call(pb.AuthEnableRequest())


@both_series
def test_which_calls_need_a_login_and_when_a_token_goes_stale(etcds):
    member = etcds.lone()
    with pytest.raises(AuthNotEnabled):
        member.log_in("root", "secret")
    assert member.refusal(pb.AuthEnableRequest()) == "root user does not exist"
    member.call(pb.AuthUserAddRequest(name="app", password="app"))
    revision = member.put(b"a")
    enable_auth(member)
    for wrong in (("root", "wrong"), ("nobody", "secret")):
        with pytest.raises(LoginRefused):
            member.log_in(*wrong)
    app, root = member.log_in("app", "app"), member.log_in("root", "secret")

    for_users = [pb.StatusRequest(), pb.MemberListRequest(), pb.AlarmRequest(), pb.LeaseTimeToLiveRequest(ID=1)]
    for_users += [pb.LeaseLeasesRequest()]
    for_root = [pb.RangeRequest(key=b"a"), pb.PutRequest(key=b"a"), pb.HashKVRequest(), pb.DefragmentRequest()]
    for_root += [pb.CompactionRequest(revision=revision), pb.AuthUserListRequest(), add_learner("http://127.0.0.1:1")]
    for_root += [pb.AlarmRequest(action="DEACTIVATE", memberID=1, alarm="NOSPACE"), pb.AuthStatusRequest()]
    found = [[member.refusal(request, login) for login in ((), app, root)] for request in for_users + for_root]
    expected = [["user name is empty", "", ""]] * len(for_users)
    expected += [["user name is empty", "permission denied", ""]] * len(for_root)
    assert found == expected
    assert member.is_ready()
    assert member.snapshot(root)
    for login in ((), app):
        with pytest.raises(LoginRefused):
            member.snapshot(login)
        (ended,) = member.watch(revision, lambda response: True, login)
        assert ended.canceled

    def is_stale(login):
        return member.refusal(pb.StatusRequest(), login) == "invalid auth token"

    member.run(Client.state, password="secret")
    member.call(pb.AuthUserChangePasswordRequest(name="app", password="app"), root)
    assert (is_stale(app), is_stale(root)) == (True, False)
    member.call(pb.AuthDisableRequest(), root)
    assert not is_stale(root)
    member.call(pb.AuthEnableRequest())
    assert is_stale(root)
    assert member.run(Client.auth_status, password="secret").enabled  # it logs in again
    root = member.log_in("root", "secret")
    member.call(pb.PutRequest(key=b"a"), root)
    member.restart()
    assert is_stale(root)


def test_root_without_a_password_cannot_log_in_with_one(etcds):
    member = etcds.lone()
    enable_auth(member, password="")
    with pytest.raises(UserHasNoPassword):
        member.run(Client.state, password="secret")


def test_users_and_roles(etcds):
    member = etcds.lone()
    enable_auth(member)
    root = member.log_in("root", "secret")
    read, write = (auth_pb2.Permission(permType=type, key=b"a", range_end=b"b") for type in ("READ", "WRITE"))
    steps = [
        (pb.AuthUserAddRequest(name="app", password="app"), ""),
        (pb.AuthUserAddRequest(name="app", password="app"), "user name already exists"),
        (pb.AuthUserGrantRoleRequest(user="app", role="app"), "role name not found"),
        (pb.AuthRoleAddRequest(name="app"), ""),
        (pb.AuthRoleAddRequest(name="app"), "role name already exists"),
        (pb.AuthUserRevokeRoleRequest(name="app", role="app"), "role is not granted to the user"),
        (pb.AuthUserGrantRoleRequest(user="app", role="app"), ""),
        (pb.AuthRoleGrantPermissionRequest(name="app", perm=read), ""),
        (pb.AuthRoleGrantPermissionRequest(name="app", perm=write), ""),
        (pb.AuthRoleRevokePermissionRequest(role="app", key=b"a"), "permission is not granted to the role"),
        (pb.AuthUserDeleteRequest(name="nobody"), "user name not found"),
        (pb.AuthUserDeleteRequest(name="root"), "invalid auth management"),
        (pb.AuthUserRevokeRoleRequest(name="root", role="root"), "invalid auth management"),
    ]
    before = member.call(pb.AuthStatusRequest(), root).authRevision
    assert [member.refusal(request, root) for request, _ in steps] == [refusal for _, refusal in steps]
    member.call(pb.AuthUserGrantRoleRequest(user="app", role="app"), root)
    assert member.call(pb.AuthStatusRequest(), root).authRevision == before + 5
    assert list(member.call(pb.AuthUserListRequest(), root).users) == ["app", "root"]
    assert list(member.call(pb.AuthRoleGetRequest(role="app"), root).perm) == [write]
    member.call(pb.AuthRoleDeleteRequest(role="app"), root)
    assert list(member.call(pb.AuthUserGetRequest(name="app"), root).roles) == []


# Versions and snapshots


def test_an_older_etcd_starts_on_the_data_only_after_a_downgrade(etcds):
    member = etcds.lone()
    etcds.until(lambda: not member.refusal(pb.DowngradeRequest(action="VALIDATE", version="3.5")))
    member.put(b"a")
    member.stop()
    member.series = "3.5"
    member.start()
    code, log = etcds.until(member.exit)
    assert (bool(code), "invalid downgrade" in log, corruption_in(log)) == (True, True, "")
    member.series = "3.6"
    member.start()
    etcds.until(member.is_ready)

    enable, cancel = pb.DowngradeRequest(action="ENABLE", version="3.5"), pb.DowngradeRequest(action="CANCEL")
    member.call(cancel)  # although there is none
    assert member.refusal(pb.DowngradeRequest(action="ENABLE", version="3.4")) == "invalid downgrade target version"
    # The format follows each request some time later, so each is awaited before the next.
    for request, series in (enable, "3.5"), (cancel, "3.6"), (enable, "3.5"):
        member.call(request)
        assert member.state().downgrading == (request is enable)
        etcds.until(lambda series=series: member.state().storage_series == series)
    assert member.refusal(enable) == "invalid downgrade target version"
    member.series = "3.5"
    member.restart()
    assert (member.state().version, member.state().storage_series) == (NEWEST["3.5"], "")
    assert get(member, b"a")


@both_series
def test_a_snapshot_is_read_and_built_into_a_seed(etcds, tmp_path):
    member = etcds.lone()
    lease = member.call(pb.LeaseGrantRequest(TTL=600)).ID
    member.put(b"a", b"old")
    compacted = member.put(b"a", b"new", lease)
    member.put(b"gone")
    revision = delete(member, b"gone")
    member.run(calls.compact, compacted)
    kept = get(member, b"a")
    raise_alarm(member, "NOSPACE")
    enable_auth(member)
    stores = Stores(CLOCK)
    stores[FIRST].put("snapshot.db", member.snapshot(member.log_in("root", "secret")))

    stores.fetch(Link("snapshot.db", f"{FIRST}#snapshot.db"), tmp_path / "snapshot", 10 * MIB)
    with (tmp_path / "snapshot").open("rb") as file:
        database = Database(file)
        assert (revision_of(database), compacted_at(database)) == (revision, compacted)
        assert has_auth(auth_buckets(database))
        assert [len(list(database.records(name))) for name in (b"key", b"lease", b"alarm")] == [3, 1, 1]

    source = Download(key="snapshot.db", url=f"{FIRST}#snapshot.db")
    plan = RestorePlan(id="one", minor=etcds.series, snapshot=source, login=Login(password="today"))
    assert seed.build(plan, tmp_path / "seed", stores).caveat == ""
    with (tmp_path / "seed").open("rb") as file:
        database = Database(file)
        assert (revision_of(database), list(database.records(b"alarm"))) == (revision, [])
        assert rpc.KeyValue.FromString(next(iter(database.records(b"key")))[1]) == kept
        assert [int.from_bytes(id) for id, _ in database.records(b"lease")] == [lease]
        root = auth_pb2.User.FromString(dict(database.records(b"authUsers"))[b"root"])
        assert bcrypt.checkpw(b"today", root.password)


@both_series
def test_a_member_shows_its_newest_certificate_to_a_caller_that_has_none(etcds):
    ca = pki.authority("ca")
    first, renewed = ca.issue("first", ["etcd"]), ca.issue("renewed", ["etcd"])
    member = etcds.new_member()
    assert member.served_certificate() is None

    def install(pair):
        return {"cert-file": member.write("tls.crt", pair.crt), "key-file": member.write("tls.key", pair.key)}

    member.flags = install(first) | {"initial-cluster": f"{member.name}={member.peer_url}"}
    member.flags |= {"trusted-ca-file": member.write("ca.crt", ca.crt), "client-cert-auth": "true"}
    member.flags |= dict.fromkeys(("listen-client-urls", "advertise-client-urls"), f"https://{member.address}")
    member.start()
    assert etcds.until(member.served_certificate) == first.certificate.public_bytes(Encoding.DER)
    install(renewed)
    assert member.served_certificate() == renewed.certificate.public_bytes(Encoding.DER)


def test_a_plain_member_shows_no_certificate(member):
    assert member.served_certificate() is None
