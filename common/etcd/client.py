"""Calls to one etcd member: aetcd's messages on channels of our own, which can do TLS."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import grpc
from aetcd import rpc
from aetcd.rpc import rpc_pb2
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError, Message

from common.etcd.errors import AuthNotEnabled, EtcdError, LoginRefused, etcd_error
from common.etcd.members import FENCE, Alarm, MemberState, Peer
from common.etcd.messages_pb2 import StatusAdditions
from common.etcd.versions import Version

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

_METHODS = {m.input_type.name: m for service in rpc_pb2.DESCRIPTOR.services_by_name.values() for m in service.methods}

Metadata = tuple[tuple[str, str], ...]
Reply = TypeVar("Reply", bound=Message)


@dataclass(frozen=True)
class Access:
    """The operator's credentials for a cluster. Without a CA the connection does not use TLS."""

    ca: bytes | None = field(default=None, repr=False)
    certificate: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    password: str = field(default="", repr=False)

    @property
    def common_name(self) -> str:
        """The user that the certificate logs in as."""
        if not self.certificate:
            return ""
        from cryptography import x509  # 8 MiB that most backup controllers never need

        subject = x509.load_pem_x509_certificates(self.certificate)[0].subject
        return next((str(name.value) for name in subject.get_attributes_for_oid(x509.OID_COMMON_NAME)), "")


@dataclass(frozen=True)
class Endpoint:
    address: str
    """The host and port to connect to."""
    name: str = ""
    """The name that the certificate must have, if not that host."""
    access: Access = Access()

    @property
    def host(self) -> str:
        """What the certificate is checked against."""
        return self.name or self.address.rpartition(":")[0]

    @property
    def port(self) -> str:
        return self.address.rpartition(":")[2]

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


class Client:
    def __init__(self, endpoint: Endpoint, streams: bool = False, limit: int = MAX_REPLY) -> None:
        """gRPC refuses a reply of more than `limit` bytes before it holds it."""
        self.endpoint = endpoint
        # gRPC pings after replies to gauge the bandwidth, which only a stream gains from.
        options = (("grpc.http2.bdp_probe", int(streams)), ("grpc.max_receive_message_length", limit))
        self.channel = endpoint.aio_channel(options)
        self._login: Metadata = ()

    async def call(self, request: Message, reply: type[Reply], timeout: float = TIMEOUT) -> Reply:
        """The unary RPC that takes this request. It logs in only when etcd asks for that."""
        access, logins = self.endpoint.access, [self._login]
        if self._login and access.certificate:  # if the token is stale, try the certificate: a new one needs a quorum
            logins.append(())
        for login in logins:
            try:
                return await self._call(request, reply, timeout, login)
            except LoginRefused:
                if not access.password:
                    raise
            self._login = ()
        return await self._call(request, reply, timeout, await self.root_metadata())

    async def send(self, request: Message, timeout: float = TIMEOUT) -> None:
        """Like `call`, where the reply does not matter."""
        await self.call(request, Empty, timeout)

    async def _call(self, request: Message, reply: type[Reply], timeout: float, login: Metadata) -> Reply:
        method = _METHODS[request.DESCRIPTOR.name]
        stub = self.channel.unary_unary(f"/{method.containing_service.full_name}/{method.name}")
        try:
            return reply.FromString(await stub(request.SerializeToString(), timeout=timeout, metadata=login))
        except grpc.RpcError as error:
            raise etcd_error(method.name, error) from None
        except DecodeError:
            raise EtcdError(f"{method.name}: the reply cannot be read", "INTERNAL", method.name) from None

    async def root_metadata(self) -> Metadata:
        """A fresh login for a stream; empty where the certificate is the login, or none is needed."""
        self._login = ()
        if password := self.endpoint.access.password:
            with suppress(AuthNotEnabled):
                self._login = (("token", await self.log_in("root", password)),)
        return self._login

    async def log_in(self, user: str, password: str) -> str:
        """Returns a token, and leaves this client's own login as it is."""
        request = rpc.AuthenticateRequest(name=user, password=password)
        return (await self._call(request, rpc.AuthenticateResponse, TIMEOUT, ())).token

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
            alarms=alarms - {FENCE},
            storage_series=added.storage_version.rpartition(".")[0],
            quota=added.db_size_quota,
            downgrading=added.downgrade_info.enabled,
            fenced=FENCE in alarms,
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
        await self.send(rpc.AlarmRequest(action="ACTIVATE", memberID=FENCE.member_id, alarm=FENCE.kind))

    async def disarm(self, alarm: Alarm) -> None:
        """On 3.5 the end of CORRUPT ends NOSPACE too, but only until a member restarts, and then the members diverge.

        So NOSPACE is cleared first. etcd raises it again if it still holds.
        """
        if alarm.kind == "CORRUPT":
            for other in (await self.state()).alarms:
                if other.kind == "NOSPACE":
                    await self.disarm(other)
        await self.send(rpc.AlarmRequest(action="DEACTIVATE", memberID=alarm.member_id, alarm=alarm.kind))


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
