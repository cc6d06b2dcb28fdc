"""The operator's three processes. Each runs its real controller on the simulated ports, and comes back when killed."""

import asyncio

import orjson

from common.kube.client import Kube
from common.kube.errors import KubeError
from controllers import backup_schedule, cluster, defrag_schedule
from controllers.runtime.host import Host
from controllers.runtime.ports import Ports
from controllers.runtime.settings import Settings
from tests.sim.world.etcd.channels import Dialer
from tests.sim.world.kubernetes.api import matches
from tests.sim.world.loop import SeededRandomness, VirtualClock

ACTOR = "operator"
NAMESPACE = "etcd-operator"
_CONTROLLERS = {module.CONTROLLER.name: module.CONTROLLER for module in (cluster, backup_schedule, defrag_schedule)}
_NO_ANSWER = "the Kubernetes API does not answer: timeout"
_READS = (
    "GET",
    "ask",
    "list",
    "read",
    "scrape",
    "Status",
    "MemberList",
    "Range",
    "Hash",
    "Watch",
    "Snapshot",
    "AuthStatus",
    "Lease",
)


class Call(str):
    @property
    def has_effect(self):
        return not self.startswith(_READS)


class Deployment:
    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.controller = _CONTROLLERS[name]
        self.image = "operator:1"
        self.process = None
        self.calls = None
        """If this is a list, it gets every call of its processes to a port."""
        self.dies_at = None
        """The number of the call in place of which the process dies."""
        self.is_wanted = False

    @classmethod
    def all(cls, world):
        return {name: cls(world, name) for name in _CONTROLLERS}

    def start(self):
        self.is_wanted = True
        if not self.process:
            self.process = Process(self)

    def stop(self):
        self.is_wanted = False
        self.kill()

    def kill(self, away=1):
        process, self.process = self.process, None
        if process:
            process.die()
            self.world.loop.call_later(away, self._restart)

    def _restart(self):
        if self.is_wanted:
            self.start()


class Process:
    def __init__(self, deployment):
        self._deployment = deployment
        self.world = deployment.world
        self._is_dead = False
        self._watcher = None
        self._selectors = {}
        self._delivered = 0.0
        self.failure_rate = 0.0
        """How often a call to Kubernetes fails, or an answer of anyone is lost."""
        self.event_lag = 0.0
        self.misses_events = False
        world = self.world
        clock = VirtualClock(world.loop, world.random.uniform(-world.skew, world.skew))
        ports = Ports(
            clock=clock,
            randomness=SeededRandomness(world.random),
            kube=Kube(self, clock),
            events=self,
            etcd=Dialer(world, process=self),
            gates=self,
            metrics=self,
            stores=lambda settings, within, _: world.stores.open(clock, settings, within, self),
        )
        settings = Settings(deployment.name, deployment.image, own_namespace=NAMESPACE)
        world.loop.spawn(self, Host([deployment.controller], settings, ports).run())

    def die(self):
        """Its tasks unwind, but none reaches a port again."""
        self._is_dead = True
        if self._watcher:
            self.world.api.listeners.remove(self._on_change)
        self.world.loop.cancel(self)

    def on_call(self, what):
        deployment = self._deployment
        if deployment.calls is not None and not self._is_dead:
            deployment.calls.append(Call(what))
            if len(deployment.calls) == deployment.dies_at:
                self.world.note(f"the {deployment.name} controller dies before: {what}")
                deployment.kill()
        if self._is_dead:
            raise asyncio.CancelledError

    def loses_reply(self):
        return self.failure_rate and self.world.random.random() < self.failure_rate

    # Kubernetes

    async def request(self, method, path, query, body, content_type, before_sending):
        before_sending()
        self.on_call(f"{method} {path}")
        await asyncio.sleep(self.world.latency())
        if self.world.api_is_down or self.loses_reply():
            raise KubeError(_NO_ANSWER, 0, method)
        if method != "GET":
            self.world.promises.on_request(method, path, body)
        answer = self.world.api.request(method, path, query, body, content_type, ACTOR)
        if self.loses_reply():
            raise KubeError(_NO_ANSWER, 0, method)
        return answer

    async def close(self):
        pass

    async def watch(self, selectors, watcher):
        await watcher.start()
        self._watcher = watcher
        for kind, text in selectors.items():
            self._selectors[kind] = dict(pair.split("=") for pair in text.split(",") if pair)
        self.world.api.listeners.append(self._on_change)
        self.relist()
        await asyncio.Future()

    def relist(self):
        """A watch that starts over tells of what exists, and not of what went meanwhile."""
        self.misses_events = False
        for kind in self._selectors:
            for body in self.world.api.list(kind):
                self._on_change(None, body, "")

    def _on_change(self, type, body, _):
        labels = self._selectors.get(body["kind"])
        if labels is not None and matches(body, labels) and not self.misses_events:
            loop = self.world.loop
            self._delivered = max(self._delivered + 1e-6, loop.time() + 0.01 + self.event_lag)
            loop.call_at(self._delivered, self._deliver, type, body)

    def _deliver(self, type, body):
        if self._is_dead:
            return
        if body["kind"] == "EtcdCluster":
            body = orjson.loads(orjson.dumps(body))
        with self.world.loop.owned_by(self):
            self._watcher.deliver(body["kind"], type, body)

    # Gates

    async def ask(self, address):
        self.on_call("ask a gate")
        pod = self.world.network.resolve(address)
        reached = self.world.network.reaches(None, pod)
        await asyncio.sleep(self.world.latency() if reached else 3)
        return pod.gate_status if reached else None

    # The members' metrics

    async def scrape(self, address):
        self.on_call("scrape a member")
        pod = self.world.network.resolve(address)
        reached = self.world.network.reaches(None, pod) and not (pod.server and pod.server.is_frozen)
        await asyncio.sleep(self.world.latency() if reached else 3)
        return pod.server.metrics if reached and pod.server and pod.server.listens else ""
