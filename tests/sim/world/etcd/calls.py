"""etcd's gRPC methods, by the name of their request. Each takes the member that was called, and the request."""

from dataclasses import replace

from aetcd import rpc
from aetcd.rpc import rpc_pb2

from common.etcd.members import Alarm, Peer, quorum
from common.etcd.messages_pb2 import StatusAdditions
from tests.sim.world.etcd.auth import AuthCalls
from tests.sim.world.etcd.raft import NoLeader
from tests.sim.world.etcd.state import Rejected

NOT_FOR_A_LEARNER = "rpc not supported for learner"
_FOR_A_LEARNER = ("StatusRequest", "SnapshotRequest")
_CONNECTED_FOR = 5  # seconds, before etcd counts a peer as active


class Calls(AuthCalls):
    def __init__(self, world):
        self._world = world
        self._raft = world.raft

    def answer(self, server, request, user):
        """`user` is the name that the call logs in as, or None to be let in. Raises Rejected or NoLeader."""
        name = request.DESCRIPTOR.name
        if not (server.is_voter or name in _FOR_A_LEARNER or (name == "RangeRequest" and request.serializable)):
            raise Rejected(NOT_FOR_A_LEARNER, "UNAVAILABLE")
        if user is not None:
            self.authorize(server, request, user)
        reply = getattr(self, name)(server, request) or rpc.PutResponse()
        state = server.state
        reply.header.cluster_id = state.cluster_id
        reply.header.member_id = server.id
        reply.header.revision = state.revision
        return reply

    def StatusRequest(self, server, _):
        state = server.state
        errors = [f"memberID:{alarm.member_id} alarm:{alarm.kind} " for alarm in state.alarms]
        reply = rpc.StatusResponse(
            version=str(server.version)[1:],
            dbSize=server.data.size,
            dbSizeInUse=state.in_use,
            leader=server.leader.id if server.leader else 0,
            raftIndex=state.index,
            raftAppliedIndex=state.index,
            isLearner=not server.is_voter,
            errors=errors if server.leader else ["etcdserver: no leader", *errors],
        )
        if server.version.minor >= 6:
            added = StatusAdditions(storage_version=f"3.{state.minor}.0", db_size_quota=server.quota)
            added.downgrade_info.enabled = state.downgrading
            reply.MergeFromString(added.SerializeToString())
        return reply

    # Keys and leases

    def RangeRequest(self, server, request):
        if not (request.serializable or server.leader):
            raise NoLeader
        return _range(server.state, request)

    def PutRequest(self, server, request):
        def put(state):
            state.put(request.key, request.value, request.lease, state.revision + 1)
            if request.value:
                state.bulk += ((state.revision, len(request.value)),)

        self._raft.write(server, put, len(request.value))

    def DeleteRangeRequest(self, server, request):
        self._raft.write(server, lambda state: _delete(state, request, state.revision + 1), deletes=True)

    def TxnRequest(self, server, request):
        deletes = not _puts(request)
        return self._raft.write(server, lambda state: _transact(state, request, state.revision + 1), deletes=deletes)

    def CompactionRequest(self, server, request):
        self._raft.write(server, lambda state: state.compact(request.revision), deletes=True)

    def LeaseGrantRequest(self, server, request):
        def grant(state):
            id = request.ID or state.cluster_id + state.index
            if id in state.leases:
                raise Rejected("lease already exists")
            state.leases = state.leases | {id: request.TTL}
            return rpc.LeaseGrantResponse(ID=id, TTL=request.TTL)

        return self._raft.write(server, grant)

    def LeaseRevokeRequest(self, server, request):
        self._raft.write(server, lambda state: state.revoke(request.ID), deletes=True)

    def LeaseTimeToLiveRequest(self, server, request):
        if not server.leader:
            raise NoLeader
        ttl = server.state.leases.get(request.ID, 0)
        return rpc.LeaseTimeToLiveResponse(ID=request.ID, TTL=ttl or -1, grantedTTL=ttl)

    def LeaseLeasesRequest(self, server, _):
        return rpc_pb2.LeaseLeasesResponse(leases=[{"ID": id} for id in server.state.leases])

    # Maintenance

    def SnapshotRequest(self, server, _):
        """The channel sends the file."""

    def HashKVRequest(self, server, request):
        hash = server.state.hash(request.revision) ^ (server.id % 2**32 if server.data.diverged else 0)
        return rpc.HashKVResponse(hash=hash, compact_revision=server.state.compacted or -1)

    def AlarmRequest(self, server, request):
        alarm = Alarm(request.memberID, rpc_pb2.AlarmType.Name(request.alarm))
        if request.action == request.ACTIVATE:
            self._raft.raise_alarm(server, alarm)
        elif request.action == request.DEACTIVATE:
            self._raft.clear_alarm(server, alarm)
        else:
            self._raft.commit(server, lambda _: None)

    def DefragmentRequest(self, server, _):
        if server.disk.free_beside(server.data) < server.state.in_use:
            raise Rejected("write db.tmp: no space left on device", "UNKNOWN")
        server.data.file_size = 0

    def MoveLeaderRequest(self, server, request):
        if server.leader is not server:
            raise Rejected("not leader")
        if request.targetID not in server.state.voters:
            raise Rejected("bad leader transferee")
        successor = next((other for other in server.followers if other.id == request.targetID), None)
        if not successor:
            raise NoLeader
        self._raft.hand_over(server, successor)

    def DowngradeRequest(self, server, request):
        def enable(state):
            if request.version.split(".")[:2] != ["3", str(state.minor - 1)]:
                raise Rejected("invalid downgrade target version", "INVALID_ARGUMENT")
            if state.downgrading:
                raise Rejected("cluster has a downgrade job in progress")
            if request.action != request.VALIDATE:
                state.downgrading = True
                state.minor -= 1

        def cancel(state):
            state.downgrading = False
            members = server.leader.followers
            if len(members) == len(state.peers):
                state.minor = min(member.version.minor for member in members)

        self._raft.commit(server, cancel if request.action == request.CANCEL else enable)

    # Membership

    def MemberListRequest(self, server, request):
        if request.linearizable and not server.leader:
            raise NoLeader
        return rpc.MemberListResponse(members=map(_member, server.state.peers.values()))

    def MemberAddRequest(self, server, request):
        url = request.peerURLs[0]

        def add(state):
            _check_unused(state, [url])
            if request.isLearner and any(peer.learner for peer in state.peers.values()):
                raise Rejected("too many learner members in cluster")
            peer = Peer(self._world.random.getrandbits(60), "", url, request.isLearner)
            state.peers = state.peers | {peer.id: peer}
            return rpc.MemberAddResponse(member=_member(peer))

        voters = len(server.state.voters)
        if voters > 1 and len(self._active_voters(server)) < quorum(voters + 1):
            raise Rejected("unhealthy cluster", "UNAVAILABLE")
        return self._raft.commit(server, add)

    def MemberRemoveRequest(self, server, request):
        def remove(state):
            _peer(state, request.ID)
            state.peers = {id: peer for id, peer in state.peers.items() if id != request.ID}
            state.removed |= {request.ID}

        voters = server.state.voters
        is_up = any(other.id == request.ID for other in self._raft.reached_by(server))
        if voters == [request.ID]:
            raise Rejected("re-configuration failed due to not enough started members", "UNKNOWN")
        # etcd subtracts one even if the member has not been connected for long enough to be counted.
        if request.ID in voters and is_up and len(self._active_voters(server)) - 1 < quorum(len(voters) - 1):
            raise Rejected("unhealthy cluster", "UNAVAILABLE")
        self._raft.commit(server, remove)

    def MemberPromoteRequest(self, server, request):
        def promote(state):
            if not _peer(state, request.ID).learner:
                raise Rejected("can only promote a learner member")
            if all(other.id != request.ID for other in server.leader.followers):
                raise Rejected("can only promote a learner member which is in sync with leader")
            state.peers = state.peers | {request.ID: replace(state.peers[request.ID], learner=False)}

        self._raft.commit(server, promote)

    def MemberUpdateRequest(self, server, request):
        def update(state):
            peer = replace(_peer(state, request.ID), url=request.peerURLs[0], more_urls=tuple(request.peerURLs[1:]))
            _check_unused(state, request.peerURLs, peer.id)
            state.peers = state.peers | {peer.id: peer}

        self._raft.commit(server, update)

    def _active_voters(self, server):
        settled = self._world.loop.time() - _CONNECTED_FOR
        reached = self._raft.reached_by(server)
        active = (other for other in reached if other is server or max(other.started, server.started) < settled)
        return [other.id for other in active if other.id in server.state.voters]


def _peer(state, id):
    if id not in state.peers:
        raise Rejected("member not found", "NOT_FOUND")
    return state.peers[id]


def _check_unused(state, urls, own=None):
    if any(url in peer.urls for url in urls for peer in state.peers.values() if peer.id != own):
        raise Rejected("Peer URLs already exists")


def _member(peer):
    urls = {"peerURLs": peer.urls, "clientURLs": [peer.client_url] if peer.client_url else []}
    return rpc.Member(ID=peer.id, name=peer.name, isLearner=peer.learner, **urls)


def _chosen(keys, request):
    if not request.range_end:
        return [request.key] if request.key in keys else []
    return sorted(key for key in keys if request.key <= key and (key < request.range_end or request.range_end == b"\0"))


def _range(state, request):
    keys = state.at(request.revision) if request.revision else state.keys
    chosen = _chosen(keys, request)
    if request.count_only:
        return rpc.RangeResponse(count=len(chosen))
    kvs = [keys[key] for key in chosen[: request.limit or None]]
    return rpc.RangeResponse(count=len(chosen), kvs=kvs, more=len(kvs) < len(chosen))


def _delete(state, request, revision):
    for key in _chosen(state.keys, request):
        state.delete(key, revision)


def _puts(request):
    for operation in (*request.success, *request.failure):
        if operation.HasField("request_put") or (operation.HasField("request_txn") and _puts(operation.request_txn)):
            return True
    return False


def _transact(state, request, revision):
    found = ((state.keys.get(compare.key) or rpc.KeyValue(), compare) for compare in request.compare)
    reply = rpc.TxnResponse(succeeded=all(kv.mod_revision == compare.mod_revision for kv, compare in found))
    for operation in request.success if reply.succeeded else request.failure:
        answer = reply.responses.add()
        match operation.WhichOneof("request"):
            case "request_put":
                put = operation.request_put
                state.put(put.key, put.value, put.lease, revision)
            case "request_delete_range":
                _delete(state, operation.request_delete_range, revision)
            case "request_range":
                answer.response_range.CopyFrom(_range(state, operation.request_range))
            case "request_txn":
                answer.response_txn.CopyFrom(_transact(state, operation.request_txn, revision))
    return reply
