"""A volume. It is a real directory, so that the gate's own code marks, renames and deletes what is in it.

Only etcd's files are not real: the place of its log holds the number of a `Data`.
"""

import shutil

from agent.volume import Volume
from common.etcd.versions import Version

_LOG = "member/wal/0.wal"


class Disk(Volume):
    def __init__(self, world, name, claim, capacity, node=None):
        super().__init__(world.directory / name)
        self.root.mkdir()
        self._world = world
        self.name = name
        self.claim = claim
        """The name of its PVC, or of the Pod whose emptyDir it is."""
        self.capacity = capacity
        self.node = node
        """The only node that can mount it."""
        self.clutter = 0
        """The bytes that something other than etcd has put there."""
        self.user = None
        """The Pod that has it mounted."""
        self.doomed_by = ""
        """Who has asked for its deletion."""
        self.is_released = False
        self.attaches = True
        self.is_slow = False
        """Each fsync takes longer than a heartbeat."""

    @property
    def held(self):
        """The data that etcd would start on."""
        return self.data_in(self.data)

    @property
    def free(self):
        return self.free_beside(self.held)

    def free_beside(self, data):
        return self.capacity - self.clutter - (data.bytes if data else 0)

    def data_in(self, directory):
        try:
            return self._world.datas[int((directory / _LOG).read_text())]
        except FileNotFoundError:
            return None

    def write(self, directory, data):
        (directory / _LOG).parent.mkdir(parents=True, exist_ok=True)
        (directory / _LOG).write_text(str(len(self._world.datas)))
        self._world.datas.append(data)

    def wipe(self):
        for entry in self.root.iterdir():
            shutil.rmtree(entry)

    def release(self):
        self._world.promises.on_destroying(self, self.doomed_by)
        self.is_released = True
        del self._world.disks[self.name]

    def swap(self):
        self._world.promises.on_swap(self)
        super().swap()

    def start_empty(self, marker):
        self._world.promises.on_destroying(self, "operator")
        super().start_empty(marker)

    @property
    def has_own_certificate(self):
        return self.held.is_self_signed

    def peer_urls(self):
        data = self.held
        return [url for peer in data.state.peers.values() for url in peer.urls] if data and not data.corrupt else []

    def series(self):
        return Version(3, self.held.state.minor, 0).series
