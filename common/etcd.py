"""Calls to one etcd member: aetcd's stubs on channels of our own, which can do TLS."""

import asyncio
import re
from dataclasses import dataclass, field
from typing import Any

import grpc
from aetcd import rpc
from aetcd.rpc import rpc_pb2, rpc_pb2_grpc
from google.protobuf.unknown_fields import UnknownFieldSet

from common.errors import CallError
from common.versions import Version

TIMEOUT = 5.0
MAX_REPLY = 16 * 2**20
_IDLE_SECONDS = 120
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
)
_LOGIN_NEEDED = re.compile(
    "user name is empty|invalid auth token|permission denied|revision of auth store|user name not found"
)

Metadata = tuple[tuple[str, str], ...]


class EtcdError(CallError):
    @property
    def refused_login(self) -> bool:
        return bool(_LOGIN_NEEDED.search(str(self))) or "authentication failed" in str(self)

    @property
    def unanswered_login(self) -> bool:
        """The member asked for a password and then did not judge it, as happens without a quorum."""
        return str(self).startswith("Authenticate:") and not self.refused_login


@dataclass(frozen=True)
class Access:
    """How the operator gets into a cluster. Without a CA the connection is plain."""

    ca: bytes | None = field(default=None, repr=False)
    certificate: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    password: str = field(default="", repr=False)


@dataclass(frozen=True)
class Endpoint:
    address: str
    """The host and port to connect to."""
    name: str = ""
    """The name that the certificate must have, if not that host."""
    access: Access = Access()

    def sync_channel(self, options: tuple[tuple[str, Any], ...] = ()) -> Any:
        return self._channel(grpc, options)

    def aio_channel(self, options: tuple[tuple[str, Any], ...] = ()) -> Any:
        return self._channel(grpc.aio, options)

    def _channel(self, flavour: Any, options: tuple[tuple[str, Any], ...]) -> Any:
        options = tuple(dict(_OPTIONS + options).items())
        if self.access.ca is None:
            return flavour.insecure_channel(self.address, options)
        if self.name:
            options += (("grpc.ssl_target_name_override", self.name),)
        credentials = grpc.ssl_channel_credentials(self.access.ca, self.access.key, self.access.certificate)
        return flavour.secure_channel(self.address, credentials, options)


@dataclass(frozen=True)
class Peer:
    """An entry of the membership. It has no name until its member has started."""

    id: int
    name: str
    url: str
    learner: bool


@dataclass(frozen=True)
class Alarm:
    member_id: int
    kind: str


@dataclass(frozen=True)
class MemberState:
    """What a member says of itself."""

    id: int
    cluster_id: int
    version: Version
    leader_id: int = 0
    revision: int = 0
    raft_index: int = 0
    db_size: int = 0
    db_size_in_use: int = 0
    learner: bool = False
    alarms: frozenset[Alarm] = frozenset()
    storage_series: str = ""
    """The minor version whose format the data has. 3.5 does not say."""
    quota: int = 0
    """3.5 does not say."""
    downgrading: bool = False

    @property
    def leads(self) -> bool:
        return self.leader_id == self.id

    @property
    def corrupt(self) -> bool:
        """An alarm without a member blames everyone."""
        return any(alarm.kind == "CORRUPT" and alarm.member_id in (0, self.id) for alarm in self.alarms)


class Client:
    def __init__(self, endpoint: Endpoint, streams: bool = False, limit: int = MAX_REPLY) -> None:
        """gRPC refuses a reply of more than `limit` bytes before it holds it."""
        self.endpoint = endpoint
        # gRPC pings after replies to gauge the bandwidth, which only a stream gains from.
        options = (("grpc.http2.bdp_probe", int(streams)), ("grpc.max_receive_message_length", limit))
        self.channel = endpoint.aio_channel(options)
        self._login: Metadata = ()

    async def call(self, service: str, method: str, request: Any, timeout: float = TIMEOUT) -> Any:
        """Any unary RPC, such as ("KV", "Range"). It logs in only when etcd asks for that."""
        access, logins = self.endpoint.access, [self._login]
        if self._login and access.certificate:  # in place of a stale token: a new one would need a quorum
            logins.append(())
        for login in logins:
            try:
                return await self._call(service, method, request, timeout, login)
            except EtcdError as error:
                if not (access.password and error.refused_login):
                    raise
            self._login = ()
        return await self._call(service, method, request, timeout, await self.root_metadata())

    async def _call(self, service: str, method: str, request: Any, timeout: float, login: Metadata) -> Any:
        stub = getattr(rpc_pb2_grpc, f"{service}Stub")(self.channel)
        try:
            return await getattr(stub, method)(request, timeout=timeout, metadata=login)
        except grpc.RpcError as error:
            raise EtcdError(f"{method}: {error.details()}") from None

    async def root_metadata(self) -> Metadata:
        """A fresh login for a stream; empty where the certificate is the login, or none is needed."""
        self._login = ()
        if password := self.endpoint.access.password:
            request = rpc.AuthenticateRequest(name="root", password=password)
            try:
                self._login = (("token", (await self._call("Auth", "Authenticate", request, TIMEOUT, ())).token),)
            except EtcdError as error:
                if "authentication is not enabled" not in str(error):
                    raise
        return self._login

    async def state(self, timeout: float = TIMEOUT) -> MemberState:
        reply = await self.call("Maintenance", "Status", rpc.StatusRequest(), timeout)
        # aetcd's messages end at 3.5: storageVersion, dbSizeQuota and downgradeInfo come as unknown fields.
        newer = {unknown.field_number: unknown.data for unknown in UnknownFieldSet(reply)}
        alarms = re.findall(r"(?:memberID:\s*(\d+)\s+)?alarm:\s*(\w+)", "\n".join(reply.errors))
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
            alarms=frozenset(Alarm(int(member or 0), kind) for member, kind in alarms),
            storage_series=newer.get(11, b"").decode().rpartition(".")[0],
            quota=newer.get(12, 0),
            downgrading=newer.get(13, b"").startswith(b"\x08\x01"),
        )

    async def peers(self, timeout: float = TIMEOUT) -> tuple[Peer, ...]:
        """The membership, read through a quorum. So an answer also proves this member healthy and caught up."""
        reply = await self.call("Cluster", "MemberList", rpc.MemberListRequest(linearizable=True), timeout)
        return tuple(Peer(m.ID, m.name, m.peerURLs[0], m.isLearner) for m in reply.members)

    async def move_leader(self, member_id: int) -> None:
        await self.call("Maintenance", "MoveLeader", rpc.MoveLeaderRequest(targetID=member_id))

    async def add_idle_entry(self, timeout: float = TIMEOUT) -> None:
        """Listing the alarms goes through the Raft log, and changes nothing."""
        await self.call("Maintenance", "Alarm", rpc_pb2.AlarmRequest(action="GET"), timeout)

    async def disarm(self, alarm: Alarm) -> None:
        request = rpc_pb2.AlarmRequest(action="DEACTIVATE", memberID=alarm.member_id, alarm=alarm.kind)
        await self.call("Maintenance", "Alarm", request)


class Clients:
    """Keeps connections open between passes, and forgets those that nobody asks for."""

    def __init__(self) -> None:
        self._open: dict[Endpoint, tuple[Client, float]] = {}

    def to(self, endpoint: Endpoint) -> Client:
        now = asyncio.get_running_loop().time()
        client = self._open.pop(endpoint)[0] if endpoint in self._open else Client(endpoint)
        self._open[endpoint] = (client, now)
        # Dropped, not closed: a long call may still hold the channel, which closes with its last reference.
        while self._open[oldest := next(iter(self._open))][1] < now - _IDLE_SECONDS:
            del self._open[oldest]
        return client
