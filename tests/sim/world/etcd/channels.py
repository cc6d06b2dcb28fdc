"""The port to etcd: the way from a caller to a member, with its delays and failures."""

import asyncio
from concurrent.futures import Future

from aetcd import rpc

from common.api.names import PEER_PORT
from common.etcd.endpoint import Endpoint
from common.etcd.errors import LoginRefused, etcd_error
from tests.sim.world.etcd import files, tls
from tests.sim.world.etcd.calls import NOT_FOR_A_LEARNER
from tests.sim.world.etcd.raft import NoLeader
from tests.sim.world.etcd.state import Rejected

_DEADLINE = ("Deadline Exceeded", "DEADLINE_EXCEEDED")


class _Silence(Exception):
    """No answer comes, not even a refusal."""


class Dialer:
    def __init__(self, world, caller=None, process=None):
        """`caller` is a Pod, and `process` one of the operator's."""
        self.world = world
        self.caller = caller
        self.process = process

    def dial(self, endpoint, streams, limit):
        return Channel(self, endpoint)

    def dial_blocking(self, endpoint):
        return BlockingChannel(self, endpoint)

    async def served_certificate(self, address):
        if self.process:
            self.process.on_call("ask for a certificate")
        pod = self.world.network.resolve(address)
        await asyncio.sleep(self.world.latency())
        if not (self.world.network.reaches(self.caller, pod) and pod.server and pod.server.listens):
            return None
        served = pod.server.peer_certificate if address.endswith(f":{PEER_PORT}") else pod.server.certificate
        return served and tls.der(served)


def shakes_hands(endpoint, server):
    access = endpoint.access
    is_trusted = tls.accepts(access.ca, server.certificate, tls.SERVER, server.pod.world.clock.now(), endpoint.name)
    return is_trusted and server.admits_client(access.certificate)


class _Connection:
    def __init__(self, dialer, endpoint: Endpoint):
        self._world = dialer.world
        self._dialer = dialer
        self._endpoint = endpoint

    def _enter(self, what):
        if self._dialer.process:
            self._dialer.process.on_call(what)

    def _server(self, operation):
        pod = self._world.network.resolve(self._endpoint.address)
        if not self._world.network.reaches(self._dialer.caller, pod) or (pod.server and pod.server.is_frozen):
            raise _Silence
        if not (pod.server and pod.server.listens):
            raise etcd_error(operation, "failed to connect to all addresses: Connection refused", "UNAVAILABLE")
        access = self._endpoint.access
        flags = pod.server.flags
        scheme = "https:" if access.ca else "http:"
        if scheme not in flags["listen-client-urls"] or (access.ca and not shakes_hands(self._endpoint, pod.server)):
            cause = "Ssl handshake failed" if access.ca else "Socket closed"
            raise etcd_error(operation, f"failed to connect to all addresses: {cause}", "UNAVAILABLE")
        return pod.server

    def _answer(self, request, reply, login):
        operation = request.DESCRIPTOR.name.removesuffix("Request")
        server = self._server(operation)
        calls = self._world.calls
        try:
            user = calls.user_of(server, self._endpoint, login)
            with self._world.promises.watching(server, request, self._dialer.process):
                answer = calls.answer(server, request, user)
        except Rejected as error:
            raise etcd_error(operation, str(error), error.code) from None
        return answer if type(answer) is reply else reply.FromString(answer.SerializeToString())


class Channel(_Connection):
    async def call(self, request, reply, timeout, login):
        name = request.DESCRIPTOR.name
        self._enter(name)
        await asyncio.sleep(self._world.latency())
        deadline = self._world.loop.time() + timeout
        while (left := deadline - self._world.loop.time()) > 0:
            try:
                if name == "DefragmentRequest":
                    await self._stall()
                answer = self._answer(request, reply, login)
                if not (self._dialer.process and self._dialer.process.loses_reply()):
                    return answer
                await asyncio.sleep(left)
                break
            except _Silence:
                await asyncio.sleep(left)
                break
            except NoLeader:
                if not await _happens(self._world.raft.changed, left):
                    break
        raise etcd_error(name.removesuffix("Request"), *_DEADLINE)

    async def _stall(self):
        server = self._server("Defragment")
        self._world.promises.on_defragment(server)
        seconds = 0.2 + server.state.in_use / 200e6
        server.is_defragmenting = True
        self._world.loop.call_later(seconds, server.end_defragmentation)
        await asyncio.sleep(seconds)

    async def watch(self, request, login):
        self._enter("Watch")
        await asyncio.sleep(self._world.latency())
        try:
            server = self._server("Watch")
            if not server.is_voter:
                raise etcd_error("Watch", f"etcdserver: {NOT_FOR_A_LEARNER}", "UNAVAILABLE")
            try:
                header = self._answer(rpc.RangeRequest(serializable=True), rpc.RangeResponse, login).header
            except LoginRefused as error:
                yield rpc.WatchResponse(created=True, canceled=True, cancel_reason=str(error)).SerializeToString()
                return
            yield rpc.WatchResponse(header=header, created=True).SerializeToString()
            wanted = request.create_request.start_revision
            while self._server("Watch") is server:
                state = server.state
                header.revision = state.revision
                if wanted < state.compacted:
                    ended = rpc.WatchResponse(header=header, canceled=True, compact_revision=state.compacted)
                    yield ended.SerializeToString()
                    return
                if events := _events(state, wanted):
                    wanted = state.revision + 1
                    yield rpc.WatchResponse(header=header, events=events).SerializeToString()
                else:
                    await server.advanced.wait()
        except _Silence:
            await asyncio.Future()

    async def close(self):
        pass


def _events(state, first):
    changes = [change for change in state.history if change.revision >= first]
    return [rpc.Event(type="DELETE" if change.deleted else "PUT", kv=change.kv) for change in changes]


async def _happens(event, seconds):
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False


class BlockingChannel(_Connection):
    """Its calls take no time."""

    def start(self, request, reply, timeout, login):
        self._enter(request.DESCRIPTOR.name)
        future = Future()
        try:
            future.set_result(self._at_once(request, reply, login))
        except Exception as error:
            future.set_exception(error)
        return future

    def snapshot(self, timeout, login):
        self._enter("Snapshot")
        self._at_once(rpc.SnapshotRequest(), rpc.PutResponse, login)
        file = self._world.directory / "snapshot"
        files.write(self._server("Snapshot").state, file)
        yield file.read_bytes()

    def close(self):
        pass

    def _at_once(self, request, reply, login):
        try:
            return self._answer(request, reply, login)
        except (_Silence, NoLeader):
            raise etcd_error(request.DESCRIPTOR.name.removesuffix("Request"), *_DEADLINE) from None
