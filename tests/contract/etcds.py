"""etcd members behind one interface: real processes, and the simulation's on virtual time. Every method blocks."""

import asyncio
import re
from contextlib import aclosing, closing, nullcontext, suppress
from http.client import HTTPConnection
from itertools import count
from types import SimpleNamespace

from aetcd import rpc
from aetcd.rpc import rpc_pb2

from backup.restore.scratch import free_ports
from common.etcd.channels import GRPC
from common.etcd.client import TIMEOUT, Client
from common.etcd.endpoint import Access, Endpoint
from common.etcd.errors import EtcdError
from common.etcd.versions import NEWEST
from sandbox import tools
from tests.sim.world import World
from tests.sim.world.disk import Disk
from tests.sim.world.etcd.channels import Dialer
from tests.sim.world.etcd.server import Fatal, Server
from tests.sim.world.loop import VirtualLoop
from tests.support import etcd

_SPARE_LOG_FILE = 64 * 10**6
_REPLIES = {
    method.input_type.name: getattr(rpc_pb2, method.output_type.name)
    for service in rpc_pb2.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class _Etcds:
    """Makes members of one series, and ends them."""

    def __init__(self, series, loop, dialer):
        self.series = series
        self.loop = loop
        self.dialer = dialer
        self.members = []
        self._numbers = count()

    def new_member(self):
        """It has not started."""
        self.members.append(self._member(f"m{next(self._numbers)}"))
        return self.members[-1]

    def cluster(self, size, flags=None):
        """The leader is the first."""
        members = [self.new_member() for _ in range(size)]
        for member in members:
            member.flags = {"initial-cluster": _initial(members)} | (flags or {})
            member.start()
        for member in members:
            self.until(member.is_ready)
        return sorted(members, key=lambda member: not member.state().is_leader)

    def lone(self, flags=None):
        """It cannot lose an election, so it need not be patient."""
        return self.cluster(1, {"heartbeat-interval": "10", "election-timeout": "100"} | (flags or {}))[0]

    def until(self, check):
        deadline = self.loop.time() + 60
        while not (result := check()):
            assert self.loop.time() < deadline, f"{check} did not come true"
            self.loop.run_until_complete(asyncio.sleep(0.02))
        return result

    def close(self):
        for member in self.members:
            member.close()
        self.loop.close()


def _initial(members):
    return ",".join(f"{member.name}={member.peer_url}" for member in members)


class _Member:
    def __init__(self, etcds, name, address, peer_url):
        self._etcds = etcds
        self.name = name
        self.address = address
        self.peer_url = peer_url
        self.series = etcds.series
        self.flags = {}
        self._clients = {}

    def join(self, others):
        self.flags = {"initial-cluster": _initial([*others, self]), "initial-cluster-state": "existing"}
        self.start()

    def restart(self):
        self.stop()
        self.start()
        self._etcds.until(self.is_ready)

    def run(self, function, *arguments, password=""):
        """Awaits the function, with a Client as its first argument."""

        async def run():
            if password not in self._clients:
                self._clients[password] = Client(Endpoint(self.address, "", Access(password=password)), dialer)
            return await function(self._clients[password], *arguments)

        dialer = self._etcds.dialer
        return self._etcds.loop.run_until_complete(run())

    def call(self, request, login=(), timeout=TIMEOUT):
        reply = _REPLIES[request.DESCRIPTOR.name]
        return self.run(lambda client: client.channel.call(request, reply, timeout, login))

    def refusal(self, request, login=(), timeout=TIMEOUT):
        """etcd's words, or gRPC's code if there are none. It is empty if the call succeeds."""
        try:
            self.call(request, login, timeout)
        except EtcdError as error:
            words = re.search("(?:etcdserver|auth): (.*)", str(error))
            return words[1] if words else error.code
        return ""

    def state(self):
        return self.run(Client.state)

    def put(self, key, value=b"", lease=0):
        return self.call(rpc.PutRequest(key=key, value=value, lease=lease)).header.revision

    def log_in(self, user, password):
        return (("token", self.run(Client.log_in, user, password)),)

    def watch(self, start, is_last, login=()):
        """The responses of a watch of every key, up to the one that `is_last` accepts."""

        async def watch(client):
            request = rpc.WatchRequest(create_request={"key": b"\0", "range_end": b"\0", "start_revision": start})
            async with asyncio.timeout(TIMEOUT), aclosing(client.channel.watch(request, login)) as messages:
                responses = []
                while not (responses and is_last(responses[-1])):
                    responses.append(rpc.WatchResponse.FromString(await anext(messages)))
                return responses

        return self.run(watch)

    def served_certificate(self):
        return self._etcds.loop.run_until_complete(self._etcds.dialer.served_certificate(self.address))

    def snapshot(self, login=()):
        with closing(self._etcds.dialer.dial_blocking(Endpoint(self.address))) as channel:
            return b"".join(channel.snapshot(TIMEOUT, login))

    def close(self):
        self.kill()
        self._hang_up()

    def _hang_up(self):
        while self._clients:
            self._etcds.loop.run_until_complete(self._clients.popitem()[1].channel.close())


class RealEtcds(_Etcds):
    def __init__(self, series, directory):
        super().__init__(series, asyncio.new_event_loop(), GRPC)
        self._directory = directory

    def _member(self, name):
        return _RealMember(self, etcd.Member(self._directory, name, self.series, free_ports(2)))


class _RealMember(_Member):
    def __init__(self, etcds, real):
        super().__init__(etcds, real.name, real.address, real.peer_url)
        self._real = real
        real.channel.close()

    def start(self):
        self._hang_up()
        self._real.binaries = tools.etcd(tools.ETCD_VERSIONS[self.series])
        self._real.flags = [f"--{name}={value}" for name, value in self.flags.items()]
        self._real.start()

    def write(self, name, text):
        """Returns the file's path, for a flag."""
        path = self._real.log.with_name(name)
        path.write_text(text)
        return path

    def stop(self):
        self._hang_up()
        self._real.process.terminate()
        self._real.process.wait()

    def kill(self):
        if self._real.process:
            self._real.kill()

    def exit(self):
        """The exit code and the log, once it has ended."""
        code = self._real.process.poll()
        return code is not None and (code, self._real.log.read_text())

    def is_ready(self):
        with closing(HTTPConnection(self.address, timeout=TIMEOUT)) as connection:
            try:
                connection.request("GET", "/readyz")
                return connection.getresponse().status == 200
            except OSError:
                return False

    def log_bytes(self):
        """Without the spare file that etcd keeps ready."""
        size = 0
        for file in self._real.data_dir.glob("member/wal/*.wal"):
            with suppress(FileNotFoundError):
                size += file.stat().st_size
        return size


class SimulatedEtcds(_Etcds):
    def __init__(self, series, directory):
        self.world = World(VirtualLoop(), 0, directory)
        self.world.promises = _NoPromises()
        super().__init__(series, self.world.loop, Dialer(self.world))

    def _member(self, name):
        pod = SimpleNamespace(body={"spec": {}}, server=None, on_health_change=lambda: None)
        pod.world = self.world
        pod.files = {}
        pod.linked_certificate = None
        pod.node = self.world.nodes["node-0"]
        pod.disk = Disk(self.world, name, name, 100 * 2**30)
        return _SimulatedMember(self, name, pod, self.world.network.attach(pod))


class _NoPromises:
    def __getattr__(self, _):
        return lambda *_: nullcontext()


class _SimulatedMember(_Member):
    def __init__(self, etcds, name, pod, host):
        super().__init__(etcds, name, f"{host}:2379", f"http://{host}:2380")
        self._world = etcds.world
        self._pod = pod
        self._fatal = None

    def start(self):
        flags = {"name": self.name}
        flags |= dict.fromkeys(("listen-client-urls", "advertise-client-urls"), f"http://{self.address}")
        flags |= dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), self.peer_url)
        self._fatal = None
        try:
            self._pod.server = Server(self._world, self._pod, flags | self.flags, NEWEST[self.series])
        except Fatal as fatal:
            self._fatal = (1, str(fatal))
        self._world.raft.update()

    def write(self, name, text):
        self._pod.files[name] = text.encode()
        return name

    def stop(self):
        self._pod.server.stop()

    def kill(self):
        if self._pod.server:
            self._pod.server.exit(137)

    def exit(self):
        ended = self._pod.server.ended
        return self._fatal or (ended.done() and ended.result())

    def is_ready(self):
        return self._pod.server.is_ready

    def log_bytes(self):
        return self._pod.disk.held.bytes - self._pod.disk.held.size - _SPARE_LOG_FILE
