"""Watches the operator from outside: does it cost the quorum, does status tell the truth, what does it restore?"""

import threading
import time
from contextlib import suppress

import grpc
from aetcd import rpc

from common.etcd.channels import sync_channel
from common.etcd.endpoint import Endpoint
from common.etcd.members import quorum
from common.kube.pods import container_status
from tests.chaos.faults import Blindness, has_recovered
from tests.chaos.load import in_threads
from tests.chaos.node_faults import Retirement
from tests.support.node import API_ERRORS

_STATUS_LAG = 30
_NOTICED = 10
"""A member that has been down for this long is one that the operator must know of."""


class Witness:
    def __init__(self, cluster, violation):
        self._cluster, self._violation = cluster, violation
        self._done, self._excused = threading.Event(), set()
        self._pods, self._down, self._looked = {}, {}, 0.0
        self.restores = {}
        """By the record's ID of each restore: its last state, with the first revision of its epoch."""

    def excuse(self, pod):
        """This Pod's end will be a fault's doing and not the operator's. Returns its name."""
        self._excused.add(pod["metadata"]["uid"])
        return pod["metadata"]["name"]

    def watching(self):
        self._honest_at = time.monotonic()  # however long the bootstrap took
        return in_threads(self._repeat, ((self._look, 0.5), (self._probe, 1.5)), self._done)

    def _repeat(self, job):
        look, pause = job
        while not self._done.wait(pause):
            try:
                look()
            except API_ERRORS:
                self._honest_at = time.monotonic()

    def _look(self):
        pods, record, now = self._cluster.pods(), self._cluster.status.get("record", {}), time.monotonic()
        if restore := record.get("restore"):
            first = record.get("swap", {}).get("revision") or self.restores.get(restore["id"], {}).get("first")
            self.restores[restore["id"]] = restore | {"first": first}
        voters = {f"{self._cluster.name}-{ordinal}" for ordinal in record.get("voters", [])}
        # After a gap in which nobody could look, the order of events is not known.
        before, fresh = self._pods, now - self._looked < 3
        self._pods, self._looked = pods, now
        for name in voters | set(pods):
            if _runs(pods.get(name)):
                self._down.pop(name, None)
            else:
                self._down.setdefault(name, now if fresh else float("inf"))
        for pod in before.values() if (retired := Retirement.current()) else ():
            if pod["spec"].get("nodeName") == retired:
                self.excuse(pod)
        stopped = [
            name
            for name, pod in before.items()
            if _ready(pod) and _ended(pod, pods.get(name)) and pod["metadata"]["uid"] not in self._excused
        ]
        for name in stopped if fresh and len(voters) >= 3 and restore_is_idle(record) else ():
            down = {other for other, since in self._down.items() if since < now - _NOTICED} | {name}
            self._down[name] = 0  # the operator knows of its own deeds at once
            if name in voters and len(voters - down) < quorum(len(voters)):
                self._violation(f"the operator stopped {name} while {sorted(down - {name})} were down")

    def _probe(self):
        serves = any(_serves(pod, self._cluster) for pod in self._pods.values() if _runs(pod))
        said, now = self._cluster.status.get("ready", False), time.monotonic()
        if said == serves or Blindness.since(self._honest_at) or not has_recovered("cluster"):
            self._honest_at = now
        elif now - self._honest_at > _STATUS_LAG:
            self._honest_at = now
            self._violation(f"status.ready has been {said} for {_STATUS_LAG} s against the truth")


def restore_is_idle(record):
    return record.get("restore", {}).get("phase") != "Restoring"


def _runs(pod):
    return (
        bool(pod)
        and "deletionTimestamp" not in pod["metadata"]
        and "running" in container_status(pod, "etcd").get("state", {})
    )


def _ready(pod):
    return _runs(pod) and container_status(pod, "etcd")["ready"]


def _ended(pod, later):
    return not later or later["metadata"]["uid"] != pod["metadata"]["uid"] or "deletionTimestamp" in later["metadata"]


def _serves(pod, cluster):
    endpoint = Endpoint(f"{pod['status'].get('podIP')}:2379", f"{cluster.name}.{cluster.namespace}.svc", cluster.access)
    with sync_channel(endpoint) as channel, suppress(grpc.RpcError):
        return bool(rpc.KVStub(channel).Range(rpc.RangeRequest(key=b"truth"), timeout=2))
    return False
