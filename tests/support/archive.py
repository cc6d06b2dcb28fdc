"""What each restore point of a cluster in the sandbox must hold, as its members showed it at the time."""

import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from aetcd import rpc

from backup.restore.login import login_for
from common.etcd.endpoint import Access
from common.system import CLOCK
from tests.support.backups import plan, restored, sandbox_location
from tests.support.node import wait
from tests.support.plugin import plugin_json

_EVERYTHING = rpc.RangeRequest(key=b"\0", range_end=b"\0")
_STDOUT = threading.Lock()  # the plugin runs in this process, and borrows it


class Contents(NamedTuple):
    revision: int
    keys: list
    """Each with its value, version, revisions and lease."""


def contents(cluster):
    reply = cluster.call(rpc.KVStub, "Range", _EVERYTHING)
    return Contents(reply.header.revision, list(reply.kvs))


def backups(cluster, *reasons):
    """As `kubectl etcd backups` lists them: all, or those taken for these reasons."""
    with _STDOUT:
        items = plugin_json("backups", cluster.name, "-n", cluster.namespace)["items"]
    return [item for item in items if not reasons or item["reason"] in reasons]


class Archive:
    def __init__(self, cluster, keys=None):
        self._cluster, self._states = cluster, {}
        self._location = replace(sandbox_location(cluster), keys=keys) if keys else sandbox_location(cluster)
        self.points = {}
        if cluster.get()["spec"]["backup"].get("continuous"):
            self._wait_for(self.note())  # the backup that the log starts from

    def note(self):
        """Remembers what the cluster holds now, and returns the revision."""
        revision, keys = contents(self._cluster)
        self._states[revision] = keys
        return revision

    def note_backups(self, *reasons):
        """Each backup in the bucket is a point, also one that nobody asked for."""
        self.points |= {item["name"]: self._states[item["revision"]] for item in backups(self._cluster, *reasons)}

    def back_up(self):
        state = self._states[self.note()]
        name = self._cluster.finished("backup", "old")["lastName"]
        self.points |= {name: state, "latest": state}
        return name

    def log(self, revision):
        """Makes the write that has just been made a point, by revision and by time. Returns the first."""
        assert self.note() == revision
        self._wait_for(revision)  # a change has the time at which the log saw it
        self.points |= dict.fromkeys((f"rev:{revision}", CLOCK.now().isoformat(), "latest"), self._states[revision])
        return f"rev:{revision}"

    def restore(self, point):
        """In the cluster, by annotation."""
        served = self.note()
        done = self._cluster.finished("restore", point)
        assert done["phase"] == "Succeeded", done
        self._cluster.settled()
        revision = self.note()
        assert revision > served and self._states[revision] == self.points[point]
        self._wait_for(revision)
        self.points["latest"] = self._states[revision]

    def assert_restores(self, *points):
        """Outside the cluster, with the code that its Jobs and gates run. That takes a fraction of the time."""
        locked = self._cluster.get()["spec"].get("security", {}).get("enableAuth")
        login = login_for(Access(password="secret"), "seed") if locked else None
        for point in points:
            wanted = plan(self._location, point, login=login)
            with tempfile.TemporaryDirectory() as scratch, restored(wanted, Path(scratch, "copy")) as copy:
                request = rpc.AuthenticateRequest(name="root", password="secret")
                token = [("token", copy.auth.Authenticate(request).token)] if locked else []
                found = list(copy.kv.Range(_EVERYTHING, metadata=token).kvs)
            assert found == self.points[point], f"{point} of {self._cluster.name} holds {found}"

    def _wait_for(self, revision):
        def is_archived():
            return any(item.get("logUntilRevision", item["revision"]) >= revision for item in backups(self._cluster))

        wait(is_archived)
