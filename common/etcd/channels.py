"""The real channels to etcd, over gRPC. aetcd's own cannot do TLS."""

import asyncio
import ssl
import threading
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import grpc
from aetcd import rpc
from aetcd.rpc import rpc_pb2
from google.protobuf.message import DecodeError, Message

from common.etcd.client import MAX_REPLY
from common.etcd.endpoint import Endpoint, Metadata
from common.etcd.errors import EtcdError, etcd_error
from common.ports import Reply

_OPTIONS = {
    "grpc.enable_http_proxy": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 200,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.max_receive_message_length": -1,
    "grpc.max_send_message_length": -1,
}
_METHODS = {m.input_type.name: m for service in rpc_pb2.DESCRIPTOR.services_by_name.values() for m in service.methods}
_CHUNK = 2**20
_HANDSHAKE = 3
_STALL = 60  # seconds without a byte of a snapshot


class GrpcDialer:
    def dial(self, endpoint: Endpoint, streams: bool, limit: int) -> "GrpcChannel":
        # gRPC pings after replies to gauge the bandwidth, which only a stream gains from.
        options = {"grpc.http2.bdp_probe": int(streams), "grpc.max_receive_message_length": limit}
        return GrpcChannel(_open(grpc.aio, endpoint, options))

    def dial_blocking(self, endpoint: Endpoint) -> "BlockingGrpcChannel":
        # The first option reads a stream on the calling thread, which saves a hand-over for each 32 KiB.
        options = {"SingleThreadedUnaryStream": 1, "grpc.max_receive_message_length": MAX_REPLY}
        return BlockingGrpcChannel(_open(grpc, endpoint, options))

    async def served_certificate(self, address: str) -> bytes | None:
        """Nothing is sent or believed, so nothing is verified. TLS 1.3 shows it before etcd asks for ours."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        host, _, port = address.rpartition(":")
        with suppress(OSError):
            async with asyncio.timeout(_HANDSHAKE):
                _, writer = await asyncio.open_connection(host.strip("[]"), int(port), ssl=context)
            connection = writer.get_extra_info("ssl_object")
            writer.transport.abort()
            return bytes(connection.getpeercert(binary_form=True)) if connection else None
        return None


GRPC = GrpcDialer()


def sync_channel(endpoint: Endpoint) -> Any:
    """For aetcd's stubs."""
    return _open(grpc, endpoint, {})


def _open(flavour: Any, endpoint: Endpoint, options: dict[str, Any]) -> Any:
    options = _OPTIONS | options
    access = endpoint.access
    if access.ca is None:
        return flavour.insecure_channel(endpoint.address, tuple(options.items()))
    if endpoint.name:
        options["grpc.ssl_target_name_override"] = endpoint.name
    credentials = grpc.ssl_channel_credentials(access.ca, access.key, access.certificate)
    return flavour.secure_channel(endpoint.address, credentials, tuple(options.items()))


def _path(request: Message) -> str:
    method = _METHODS[request.DESCRIPTOR.name]
    return f"/{method.containing_service.full_name}/{method.name}"


@contextmanager
def _explained(request: Message) -> Iterator[None]:
    operation = _METHODS[request.DESCRIPTOR.name].name
    try:
        yield
    except grpc.RpcError as error:
        raise etcd_error(operation, error.details() or "", error.code().name) from None
    except DecodeError:
        raise EtcdError(f"{operation}: the reply cannot be read", "INTERNAL", operation) from None
    except (ValueError, grpc.FutureCancelledError):  # that is how gRPC says so
        raise EtcdError(f"{operation}: the channel is closed", "CANCELLED", operation) from None


class GrpcChannel:
    def __init__(self, channel: Any) -> None:
        self._channel = channel

    async def call(self, request: Message, reply: type[Reply], timeout: float, login: Metadata) -> Reply:
        stub = self._channel.unary_unary(_path(request))
        with _explained(request):
            return reply.FromString(await stub(request.SerializeToString(), timeout=timeout, metadata=login))

    async def watch(self, request: Message, login: Metadata) -> AsyncGenerator[bytes, None]:
        call = self._channel.stream_stream(_path(request))(metadata=login)
        try:
            with _explained(request):
                with suppress(asyncio.InvalidStateError):  # the call has failed already, and reading says why
                    await call.write(request.SerializeToString())
                while (message := await call.read()) is not grpc.aio.EOF:
                    yield message
        finally:
            call.cancel()

    async def close(self) -> None:
        await self._channel.close()


class BlockingGrpcChannel:
    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._calls = ThreadPoolExecutor()
        self._received = 0
        self._stalled = False

    def start(self, request: Message, reply: type[Reply], timeout: float, login: Metadata) -> Future[Reply]:
        def call() -> Reply:
            with _explained(request):
                stub = self._channel.unary_unary(_path(request))
                return reply.FromString(stub(request.SerializeToString(), timeout=timeout, metadata=login))

        return self._calls.submit(call)

    def snapshot(self, timeout: float, login: Metadata) -> Generator[bytes, None, None]:
        request = rpc.SnapshotRequest()
        ended = threading.Event()
        threading.Thread(target=self._close_on_stall, args=(ended,), daemon=True).start()
        try:
            with _explained(request):
                stream = rpc.MaintenanceStub(self._channel).Snapshot(request, timeout=timeout, metadata=login)
                try:
                    yield from self._prefetched(self._chunks(stream))
                finally:
                    stream.cancel()
        except EtcdError as error:
            raise EtcdError(f"no data moved for {_STALL} s") if self._stalled else error from None
        finally:
            ended.set()

    def close(self) -> None:
        self._channel.close()

    def _chunks(self, replies: Iterable[Any]) -> Iterator[bytes]:
        blobs = []
        size = _CHUNK  # the first is passed on at once
        for reply in replies:
            blob = reply.blob
            blobs.append(blob)
            size += len(blob)
            self._received += 1
            if size >= _CHUNK:
                yield b"".join(blobs)
                blobs = []
                size = 0
        if blobs:
            yield b"".join(blobs)

    def _prefetched(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Fetches the next chunk on another thread while the caller works on this one."""
        coming = self._calls.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = self._calls.submit(next, chunks, None)
            yield chunk

    def _close_on_stall(self, ended: threading.Event) -> None:
        seen = -1
        while not ended.wait(_STALL):
            if seen == self._received:
                self._stalled = True
                self.close()
            seen = self._received
