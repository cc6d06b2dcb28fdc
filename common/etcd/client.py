"""Calls to one etcd member: aetcd's messages, and root's login."""

import re
from contextlib import suppress

from aetcd import rpc
from aetcd.rpc import rpc_pb2
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from common.etcd.endpoint import Endpoint, Metadata
from common.etcd.errors import AuthNotEnabled, LoginRefused
from common.etcd.members import FENCE, FENCE_POST, Alarm, MemberState, Peer
from common.etcd.messages_pb2 import StatusAdditions
from common.etcd.versions import Version
from common.ports import Clock, Dialer, Reply

TIMEOUT = 5.0
MAX_REPLY = 16 * 2**20
_IDLE_SECONDS = 120


class Client:
    def __init__(self, endpoint: Endpoint, dialer: Dialer, streams: bool = False, limit: int = MAX_REPLY) -> None:
        self.endpoint = endpoint
        self.dialer = dialer
        self.channel = dialer.dial(endpoint, streams, limit)
        self._login: Metadata = ()

    async def call(self, request: Message, reply: type[Reply], timeout: float = TIMEOUT) -> Reply:
        """The unary RPC that takes this request. It logs in only when etcd asks for that."""
        access, logins = self.endpoint.access, [self._login]
        if self._login and access.certificate:  # if the token is stale, try the certificate: a new one needs a quorum
            logins.append(())
        for login in logins:
            try:
                return await self.channel.call(request, reply, timeout, login)
            except LoginRefused:
                if not access.password:
                    raise
            self._login = ()
        return await self.channel.call(request, reply, timeout, await self.root_metadata())

    async def send(self, request: Message, timeout: float = TIMEOUT) -> None:
        """Like `call`, where the reply does not matter."""
        await self.call(request, Empty, timeout)

    async def root_metadata(self) -> Metadata:
        """A fresh login for a stream; empty where the certificate is the login, or none is needed."""
        self._login = ()
        with suppress(AuthNotEnabled):
            token = await self._root_token()
            self._login = (("token", token),) if token else ()
        return self._login

    async def _root_token(self) -> str:
        access = self.endpoint.access
        for password in access.passwords:
            try:
                return await self.log_in("root", password)
            except LoginRefused:
                if password == access.passwords[-1] and access.common_name != "root":
                    raise
        return ""

    async def log_in(self, user: str, password: str) -> str:
        """Returns a token, and leaves this client's own login as it is."""
        request = rpc.AuthenticateRequest(name=user, password=password)
        return (await self.channel.call(request, rpc.AuthenticateResponse, TIMEOUT, ())).token

    async def state(self, timeout: float = TIMEOUT) -> MemberState:
        reply = await self.call(rpc.StatusRequest(), rpc.StatusResponse, timeout)
        added = StatusAdditions.FromString(reply.SerializeToString())
        listed = re.findall(r"(?:memberID:\s*(\d+)\s+)?alarm:\s*(\w+)", "\n".join(reply.errors))
        alarms = frozenset(Alarm(int(member or 0), kind) for member, kind in listed)
        return MemberState(
            id=reply.header.member_id,
            cluster_id=reply.header.cluster_id,
            version=Version.parse(reply.version),
            leader_id=reply.leader,
            revision=reply.header.revision,
            raft_index=reply.raftAppliedIndex,
            db_size=reply.dbSize,
            db_size_in_use=reply.dbSizeInUse,
            learner=reply.isLearner,
            alarms=alarms - {FENCE, FENCE_POST},
            storage_series=added.storage_version.rpartition(".")[0],
            quota=added.db_size_quota,
            downgrading=added.downgrade_info.enabled,
            fenced=bool(alarms & {FENCE, FENCE_POST}),
        )

    async def peers(self, timeout: float = TIMEOUT) -> tuple[Peer, ...]:
        """The membership, read through a quorum. So an answer also shows that this member is healthy and caught up."""
        reply = await self.call(rpc.MemberListRequest(linearizable=True), rpc.MemberListResponse, timeout)
        return tuple(
            Peer(m.ID, m.name, m.peerURLs[0], m.isLearner, next(iter(m.clientURLs), ""), tuple(m.peerURLs[1:]))
            for m in reply.members
        )

    async def auth_status(self) -> rpc_pb2.AuthStatusResponse:
        return await self.call(rpc_pb2.AuthStatusRequest(), rpc_pb2.AuthStatusResponse)

    async def hash_kv(self, revision: int, timeout: float = TIMEOUT) -> rpc.HashKVResponse:
        return await self.call(rpc.HashKVRequest(revision=revision), rpc.HashKVResponse, timeout)

    async def check_revision(self, revision: int) -> None:
        """Raises Compacted unless this member can still read at that revision."""
        await self.send(rpc.RangeRequest(key=b"\0", count_only=True, serializable=True, revision=revision))

    async def move_leader(self, member_id: int) -> None:
        await self.send(rpc.MoveLeaderRequest(targetID=member_id))

    async def add_idle_entry(self, timeout: float = TIMEOUT) -> None:
        """Listing the alarms goes through the Raft log, and changes nothing."""
        await self.send(rpc.AlarmRequest(action="GET"), timeout)

    async def fence(self) -> None:
        """Once this has returned, this member has applied the last write that any member will acknowledge."""
        if not any(alarm.kind == "CORRUPT" for alarm in (await self.state()).alarms):  # the post would displace that
            await self._set_alarm("ACTIVATE", FENCE_POST)
        await self._set_alarm("ACTIVATE", FENCE)

    async def disarm(self, alarm: Alarm) -> None:
        """On 3.5 the end of CORRUPT ends NOSPACE too, but only until a member restarts, and then the members diverge.

        So NOSPACE is cleared first. etcd raises it again if it still holds.
        """
        if alarm.kind == "CORRUPT":
            full = [other for other in (await self.state()).alarms if other.kind == "NOSPACE"]
            for other in sorted(full, key=lambda other: other.member_id):
                await self._set_alarm("DEACTIVATE", other)
        if alarm == FENCE:
            await self._set_alarm("DEACTIVATE", FENCE_POST)
        await self._set_alarm("DEACTIVATE", alarm)

    async def _set_alarm(self, action: str, alarm: Alarm) -> None:
        await self.send(rpc.AlarmRequest(action=action, memberID=alarm.member_id, alarm=alarm.kind))


class Clients:
    """Keeps connections open between passes, and forgets those that nobody asks for."""

    def __init__(self, dialer: Dialer, clock: Clock) -> None:
        self._dialer = dialer
        self._clock = clock
        self._open: dict[Endpoint, tuple[Client, float]] = {}

    def to(self, endpoint: Endpoint) -> Client:
        now = self._clock.monotonic()
        client = self._open.pop(endpoint)[0] if endpoint in self._open else Client(endpoint, self._dialer)
        self._open[endpoint] = (client, now)
        # Dropped, not closed: a long call may still hold the channel, which closes with its last reference.
        while self._open[oldest := next(iter(self._open))][1] < now - _IDLE_SECONDS:
            del self._open[oldest]
        return client
