"""A task for each cluster and loop: one pass at a time, bursts coalesced, and no cluster waits for another."""

import asyncio
import contextvars
import logging
from contextlib import suppress
from itertools import chain
from typing import Any

from common import metrics
from common.api.cluster import Cluster
from common.backoff import Backoff
from common.errors import OperatorError
from common.etcd.client import Clients
from common.kube.client import Kube
from common.kube.errors import Conflict
from common.kube.lease import Lease, LeaseBusy, LeaseLost
from controllers.runtime import health
from controllers.runtime.context import UNTIL_CHANGED, ClusterGone, Context, Controller, Loop
from controllers.runtime.periods import RELIST, RESYNC, Period, offsets
from controllers.runtime.ports import Ports
from controllers.runtime.settings import Settings
from controllers.runtime.slots import Limit, Slot

Key = tuple[str, str]
_GRACE = 120
_BURST = 0.05
_LEAST_PAUSE = 5
_REPORT_AFTER = 6  # failures in a row, which take six seconds or more
_SPEC_READS = Limit("first reads of a changed spec", 4)
_OTHER_READS = Limit("other first reads", 2)
"""How many passes may make their first read at once; those for a changed spec have a queue of their own. The others
wait before they have read anything, and so take no memory. A pass that waits for its members holds no slot."""

log = logging.getLogger("etcd-operator")
failures = metrics.ClusterCounter("pass_failures", "Passes that ended in an error.", "loop")


class Worker:
    def __init__(self, loop: Loop, ctx: Context) -> None:
        self.loop, self.ctx = loop, ctx
        self._changed_kinds = set[str]()
        self.pass_started: float | None = None
        self._reads = Period(ctx.clock, RESYNC, ctx.offset)
        self._lists = Period(ctx.clock, RELIST, ctx.offset)
        self._backoff = Backoff(0.2, 15)
        self._ending = False
        self._dormant = loop.starts_dormant and ctx.cluster.is_new
        self._generation_passed = 0
        self._latest: Cluster | None = None
        # The caller's context holds kopf's whole event, which the task would keep for as long as the cluster lives.
        self.task = asyncio.create_task(self._work(), context=contextvars.Context())

    async def _work(self) -> None:
        try:
            with suppress(ClusterGone):
                while True:
                    delay = await self._attempt()
                    if self._ending:  # gather() loses a cancellation when one of its calls fails just then
                        return
                    self._dormant = delay == UNTIL_CHANGED
                    # A failing pass may be woken by its own writes, which must not undo the backoff.
                    rest = 0 if self._dormant else self.loop.rest
                    pause = min(delay, _LEAST_PAUSE if self._backoff.failures else rest)
                    await asyncio.sleep(pause)
                    # Not wait_for, which in Python 3.11 can swallow a cancellation.
                    with suppress(TimeoutError):
                        async with asyncio.timeout(delay - pause):
                            await self.ctx.woken.wait()
                    await asyncio.sleep(_BURST)
        finally:
            self._ending, self.pass_started = True, self.ctx.clock.monotonic()
            await self.ctx.lease.leave_queue()
            if self.loop.cleanup:
                await self.loop.cleanup(self.ctx)

    def wake(self, kind: str, latest: Cluster | None = None) -> None:
        if kind == "EtcdCluster" or not self._dormant:
            self._latest = latest or self._latest
            self._changed_kinds.add(kind)
            self.ctx.woken.set()

    def stop(self) -> None:
        if not self._ending:  # a second cancellation would cut the cleanup short
            self._ending = True
            self.task.cancel()

    async def _attempt(self) -> float:
        self.pass_started = started = self.ctx.clock.monotonic()
        try:
            async with asyncio.timeout(self.loop.deadline):
                await self._refresh()
                delay = await self.loop.reconcile(self.ctx)
                await health.clear_failure(self.loop, self.ctx)
        except ClusterGone:
            raise
        except Exception as error:
            self._reads.end()
            self._lists.end()
            delay = self._back_off(error)
            if self._backoff.failures >= _REPORT_AFTER:
                await health.report_failure(self.loop, self.ctx, error)
            return delay
        finally:
            self.pass_started = None
        self._backoff.reset()
        failures.add(self.ctx.cluster, 0, self.loop.owner.name)  # increase() misses a failure unless it has seen the 0
        # A pass that no longer asks for the Lease must not hold up those behind it.
        await self.ctx.lease.leave_queue(unless_asked_since=started)
        if delay == UNTIL_CHANGED:
            self.ctx.cluster, self.ctx.reads = self.ctx.cluster.stub, {}
            return delay
        self.ctx.cluster = Cluster(self.ctx.cluster.raw)  # parsed, it takes more than three times the memory
        return min(RESYNC if delay is None else delay, self._reads.left)

    async def _refresh(self) -> None:
        latest = self._latest
        self.ctx.woken.clear()
        # Most loops of most clusters have no work, and learn that from the watch's own copy.
        if self._dormant and latest and latest.resource_version >= self.ctx.cluster.resource_version:
            self._take_changes()
            self.ctx.cluster = latest
            self._reads.begin()
        elif self._changed_kinds or not self._reads.left:
            limit = _SPEC_READS if latest and latest.generation > self._generation_passed else _OTHER_READS
            async with Slot(self.ctx, limit).hold():
                await self._read_again(self._take_changes())
        self._generation_passed = self.ctx.cluster.generation

    def _take_changes(self) -> set[str]:
        kinds, self._changed_kinds, self._latest, self._dormant = self._changed_kinds, set(), None, False
        self.ctx.woken.clear()
        return kinds

    async def _read_again(self, kinds: set[str]) -> None:
        self.ctx.forget(*kinds)
        if not self._lists.left:
            self.ctx.forget(*self.ctx.watched)
            self._lists.begin()
        if ("EtcdCluster" in kinds and self.loop.rereads_on_status) or not self._reads.left:
            self._reads.begin()
            await self.ctx.refresh(keep=self.ctx.watched)
        else:  # a child may change because the cluster was deleted, and that watch may be the slower one
            await self.ctx.refresh(keep=self.ctx.reads)

    def _back_off(self, error: Exception) -> float:
        if isinstance(error, LeaseBusy):
            self._backoff.reset()
            return self.ctx.settings.lease_seconds / 15
        delay = self._backoff.fail(self.ctx.clock)
        if not (isinstance(error, Conflict) and self._backoff.failures < 5):
            cluster = self.ctx.cluster
            failures.add(cluster, 1, self.loop.owner.name)
            log.warning(
                f"The pass failed: {str(error) or type(error).__name__}",
                exc_info=not isinstance(error, OperatorError | LeaseLost | TimeoutError),
                extra={"cluster": f"{cluster.namespace}/{cluster.name}", "controller": self.loop.owner.name}
                | ({"code": error.code, "operation": error.operation} if isinstance(error, OperatorError) else {}),
            )
        return delay

    @property
    def stuck(self) -> bool:
        """The pass was cancelled at its deadline, and has still not ended."""
        limit = self.loop.deadline + min(self.loop.deadline, _GRACE)
        return self.pass_started is not None and self.ctx.clock.monotonic() - self.pass_started > limit


class Queue:
    """A controller's workers, for as long as this process leads it."""

    def __init__(self, controller: Controller, settings: Settings, ports: Ports, lease_kube: Kube) -> None:
        self._controller = controller
        self._settings = settings
        self._ports = ports
        self._lease_kube = lease_kube
        self._clients = Clients(ports.etcd, ports.clock)
        self._shared: dict[Any, Any] = {}
        self._ending: list[Worker] = []
        self._offsets = offsets(ports.randomness)
        self._closed = False
        self.workers: dict[Key, list[Worker]] = {}

    def track(self, cluster: Cluster) -> None:
        key = (cluster.namespace, cluster.name)
        if any(worker.ctx.cluster.uid != cluster.uid or worker.task.done() for worker in self.workers.get(key, [])):
            self.drop(key)
        if key not in self.workers and not self._closed:
            offset = next(self._offsets)
            self.workers[key] = [Worker(loop, self._context(loop, cluster, offset)) for loop in self._controller.loops]
        self.wake(key, "EtcdCluster", cluster)

    def _context(self, loop: Loop, cluster: Cluster, offset: float) -> Context:
        lease = Lease(self._lease_kube, f"{self._settings.identity}/{loop.owner.name}", self._settings.lease_seconds)
        return Context(
            cluster,
            loop.owner,
            self._settings,
            self._ports,
            self._clients,
            lease,
            self._shared,
            watched=self._controller.children,
            offset=offset,
        )

    def wake(self, key: Key, kind: str, latest: Cluster | None = None) -> None:
        for worker in self.workers.get(key, []):
            worker.wake(kind, latest)

    def drop(self, key: Key) -> None:
        for worker in self.workers.pop(key, []):
            self._end(key, worker)

    def _end(self, key: Key, worker: Worker) -> None:
        self._ending.append(worker)
        worker.task.add_done_callback(lambda _: self._ending.remove(worker))
        worker.task.add_done_callback(lambda _: metrics.forget(*key))
        worker.stop()

    def problem(self) -> str:
        stuck = (worker.ctx.cluster for worker in chain(self._ending, *self.workers.values()) if worker.stuck)
        return next((f"a pass over {cluster.namespace}/{cluster.name} does not end" for cluster in stuck), "")

    async def close(self) -> None:
        """Cancelled passes hand their Leases back."""
        self._closed = True
        for key in list(self.workers):
            self.drop(key)
        await asyncio.gather(*(worker.task for worker in self._ending), return_exceptions=True)
