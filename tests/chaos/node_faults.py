"""The faults of whole nodes. They hit every run in the sandbox, so only one of them lasts at a time."""

import math
import threading
import time
from contextlib import contextmanager
from typing import ClassVar

from sandbox import workers
from sandbox.layout import WORKERS
from tests.chaos.faults import NotNow
from tests.support.node import kubectl, patiently
from tests.support.workers import repair, retire

_turn = threading.Lock()
_AFTERMATH = 10
"""Status, and Kubernetes' own evictions, may follow a fault by this many seconds."""


class Retirement:
    """A node that is declared gone loses its Pods, and the operator gives up its volumes."""

    node, until = "", 0.0
    consents: ClassVar = set()
    """A function for each run, which says whether it can spare its members on a node."""

    @classmethod
    def current(cls):
        return cls.node if time.monotonic() < cls.until else ""


class NodeFaults:
    """Every public method is a fault, as in `Faults`."""

    def __init__(self, cluster, faults):
        self._cluster, self._faults = cluster, faults

    @contextmanager
    def _node(self, pick):
        nodes = sorted({node for node in self._cluster.nodes().values() if node in WORKERS})
        if not (nodes and _turn.acquire(blocking=False)):
            raise NotNow
        try:
            yield nodes[pick % len(nodes)]
        finally:
            try:
                patiently(lambda: repair(nodes[pick % len(nodes)]))
            finally:
                _turn.release()

    @contextmanager
    def cut_power(self, pick):
        with self._node(pick) as node:
            workers.stop(node)
            yield

    @contextmanager
    def isolate_node(self, pick):
        with self._node(pick) as node:
            workers.isolate(node, list(workers.CUTS)[pick // 10 % len(workers.CUTS)])
            yield

    @contextmanager
    def drain_node(self, pick):
        with self._node(pick) as node:
            kubectl("cordon", node)
            for pod in self._cluster.pods().values():
                if pod["spec"].get("nodeName") == node:
                    self._faults.evict(pod)
            yield

    @contextmanager
    def retire_node(self, pick):
        """It loses power, and is deleted or taken out of service. Later it comes back all the same."""
        with self._node(pick) as node:
            if not all(consent(node) for consent in tuple(Retirement.consents)):
                raise NotNow
            Retirement.node, Retirement.until = node, math.inf
            try:
                workers.stop(node)
                retire(node, ("delete", "taint")[pick // 10 % 2])
                yield
            finally:
                patiently(lambda: repair(node))
                Retirement.until = time.monotonic() + _AFTERMATH


NODE_FAULTS = sorted(name for name in vars(NodeFaults) if not name.startswith("_"))
