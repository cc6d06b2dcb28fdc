"""The main stories, each played again and again with a controller that dies at another of its calls to a port."""

import json
from dataclasses import dataclass

from aetcd import rpc

from tests.sim import recovery, sources
from tests.sim.changes import AUTH, OPEN, USERS
from tests.sim.promises.violation import Violation
from tests.sim.simulation import simulation
from tests.sim.user import S3

_BACKUP = {"s3": S3, "continuous": {}}
STORIES = {}
"""Each prepares a cluster and yields. Then it begins its work, and yields the condition on which that is done."""


def _story(*controllers):
    def register(function):
        STORIES[function.__name__] = (function, controllers)

    return register


def _running(sim, **spec):
    sim.user.apply(**spec)
    sim.settle()
    sim.until(lambda: sim.client.is_served)


def _members(sim):
    return {member.id for member in sim.user.status.members if member.status == "Ready"}


@_story("cluster")
def bootstrap(sim):
    yield
    sim.user.apply()
    yield lambda: sim.client.is_served


@_story("cluster")
def healing(sim):
    _running(sim)
    before = _members(sim)
    yield
    sim.faults.lose_disk(sim.faults.pod(1))
    yield lambda: len(_members(sim) - before) == 1


@_story("cluster")
def shrinking(sim):
    _running(sim)
    yield
    sim.user.edit(replicas=1)
    yield lambda: len(sim.world.disks) == 1


@_story("cluster")
def upgrade(sim):
    _running(sim, version="v3.5.37")
    yield
    sim.user.edit(version="v3.6.18")
    yield lambda: sim.user.status.version == "v3.6.18"


@_story("cluster", "backup")
def restore(sim):
    _running(sim, backup=_BACKUP)
    yield
    sim.user.request("restore", sim.user.status.backup.last_name)
    yield lambda: sim.user.status.restore and sim.user.status.restore.phase == "Succeeded"


@_story("cluster")
def survivor(sim):
    _running(sim)
    sim.faults.lose_disk(sim.faults.pod(0))
    sim.faults.lose_disk(sim.faults.pod(1))
    sim.reaches("Ready", "QuorumLost")
    yield
    sim.user.request("restore", "survivor")
    yield lambda: sim.client.is_served


@_story("backup")
def key_restore(sim):
    _running(sim, backup=_BACKUP)
    yield
    sim.user.request("restore-keys", json.dumps({"point": sim.user.status.backup.last_name, "prefixes": ["/app/"]}))
    yield lambda: sim.user.status.restore_keys and sim.user.status.restore_keys.phase == "Succeeded"


@_story("cluster", "backup")
def hibernation(sim):
    _running(sim, backup=_BACKUP)
    yield
    sim.user.edit(replicas=0)
    yield lambda: not sim.world.raft.servers


@_story("defrag")
def rescue(sim):
    _running(sim)
    yield
    sim.faults.exhaust_quota()
    yield lambda: sim.client.is_served and not sim.world.raft.servers[0].state.alarms


@_story("cluster")
def growth(sim):
    _running(sim, replicas=1, storage={"size": "1Gi", "maxSize": "4Gi"})
    yield
    assert sim.client.add_live_data(190 * 2**20)
    yield lambda: [server.quota for server in sim.world.raft.servers] == [512 * 2**20]


@_story("cluster")
def adoption(sim):
    sources.aenix(sim.world, sim.user, options={"quota-backend-bytes": 2**30})
    sim.until(lambda: "adopt=yes" in sim.user.condition("Synchronized").message)
    yield
    sim.user.request("adopt", "yes")
    yield lambda: sim.user.is_content


@_story("cluster")
def join(sim):
    pods = sources.plain(sim.world, sim.user)
    sim.run(10)
    yield
    sim.user.apply(bootstrap={"join": pods})
    sim.user.request("cutover", "yes")
    yield lambda: sim.user.is_content


@_story("cluster")
def login(sim):
    _running(sim, replicas=1, security=OPEN)
    before = set(sim.world.raft.servers)
    yield
    sim.user.edit(security=AUTH)
    sim.until(lambda: any(server.state.auth for server in sim.world.raft.servers))
    sim.user.put_secret("root", {"password": "the-next-password"})
    sim.user.edit(labels={"password": "next"})
    sim.settle()
    assert not before & set(sim.world.raft.servers)
    yield lambda: sim.client.call(rpc.AuthenticateRequest(name="root", password="the-next-password"))


@_story("cluster")
def revocation(sim):
    _running(sim, replicas=1, security=AUTH | {"users": USERS})
    before = set(sim.world.raft.servers)
    yield
    sim.user.edit(security={"users": [USERS[0] | {"permissions": []}]})
    sim.until(lambda: sim.user.cluster.condition("UsersReady").observed_generation == 2 and sim.user.is_content)
    yield lambda: not before & set(sim.world.raft.servers)


@_story("cluster")
def rotation(sim):
    _running(sim, replicas=1)
    before = sim.user.secret("main-client")["tls.crt"]
    yield
    sim.user.request("rotate-ca", "now")
    sim.settle(1200)
    assert not sim.client.refusals
    yield lambda: not sim.world.raft.servers[0].admits_client(before)


@dataclass(frozen=True)
class Kill:
    story: str
    controller: str
    call: int
    """Counted from the story's beginning. 0 kills nobody."""

    def play(self, trace=None):
        """Returns the calls that the controller made until the story was done. Raises Violation."""
        with simulation() as sim:
            sim.world.trace = [] if trace is None else trace
            deployment = sim.world.operator[self.controller]
            steps = STORIES[self.story][0](sim)
            next(steps)
            deployment.calls = []
            deployment.dies_at = self.call
            is_done = next(steps)
            sim.until(is_done)
            calls = list(deployment.calls)
            if recovery.recover(sim):
                raise Violation("liveness", "the user had to act")
            return calls

    def __str__(self):
        return f"{self.story}:{self.controller}:{self.call}"


def kills(story, only_effects=False):
    """Dying before a read differs from dying before the next effect only in its timing."""
    for controller in STORIES[story][1]:
        for number, call in enumerate(Kill(story, controller, 0).play(), 1):
            if call.has_effect or not only_effects:
                yield Kill(story, controller, number)
