"""All that the operator meets, simulated."""

from itertools import count
from pathlib import Path
from random import Random
from tempfile import mkdtemp

from tests.sim.world.etcd.calls import Calls
from tests.sim.world.etcd.raft import Raft
from tests.sim.world.kubernetes.api import ApiServer
from tests.sim.world.kubernetes.controllers import CLASSES, Controllers
from tests.sim.world.kubernetes.node import Node
from tests.sim.world.loop import VirtualClock
from tests.sim.world.network import Network
from tests.sim.world.operator import Deployment
from tests.sim.world.store import FIRST, Stores

NODES = 6


class World:
    def __init__(self, loop, seed, directory, buckets=None):
        """`buckets` is another world's `stores.buckets`, to share them."""
        self.name = ""
        self.loop = loop
        self.random = Random(seed)
        self.directory = directory
        self.clock = VirtualClock(loop)
        self.numbers = count(1)
        self.trace = []
        self.promises = None
        """It is told of whatever could break one."""
        self.skew = 0.0
        self.api = ApiServer(self.clock)
        self.api_is_down = False
        self.controllers = Controllers(self)
        self.network = Network(self)
        self.raft = Raft(self)
        self.calls = Calls(self)
        self.stores = Stores(self.clock, buckets)
        self.bucket = self.stores[FIRST]
        self.disks = {}
        self.datas = []
        self.lost_images = set()
        self.starved_gates = set()
        """The names of the Pods whose gates run out of memory when they build data."""
        self.nodes = {f"node-{number}": Node(self, f"node-{number}", "abc"[number % 3]) for number in range(NODES)}
        self.operator = Deployment.all(self)
        for name, expands in CLASSES.items():
            self.api.create({"kind": "StorageClass", "metadata": {"name": name}, "allowVolumeExpansion": expands})

    def sibling(self):
        """Another site. It has nothing of this one but the stores."""
        other = World(self.loop, self.random.random(), Path(mkdtemp(dir=self.directory)), self.stores.buckets)
        other.numbers = self.numbers
        other.trace = self.trace
        return other

    def skip(self, time):
        """Every wall clock jumps ahead, as if nothing had happened for that long."""
        self.loop.skipped += time
        self.raft.update()

    def latency(self):
        return 0.001 + 0.01 * self.random.random()

    def note(self, text):
        self.trace.append(f"{self.loop.time():8.2f}  {f'{self.name}: ' if self.name else ''}{text}")
