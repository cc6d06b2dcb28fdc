"""A task for each cluster and loop: one pass at a time, bursts coalesced, and no cluster waits for another."""

import asyncio
import logging
import time
from contextlib import suppress
from itertools import chain

from common import metrics
from common.cluster import Cluster
from common.errors import CallError, SpecError
from common.etcd import Clients
from common.kube import Kube, KubeError
from common.lease import Lease, LeaseBusy, LeaseLost
from controllers.runtime import health
from controllers.runtime.context import UNTIL_CHANGED, ClusterGone, Context, Controller, Loop
from controllers.runtime.periods import RELIST, RESYNC, Period, phases
from controllers.runtime.settings import Settings

Key = tuple[str, str]
_GRACE = 120
_BURST = 0.05
_LEAST_PAUSE = 5
_LASTING = 6  # failures in a row, which take six seconds or more
_DOORS = {"spec": 4, "other": 2}
"""So many passes make their first call at a time, those for a new spec apart from the rest. A crowd then waits before
it has read anything, and takes no memory. A pass that waits for its members is long through, and holds nobody up."""

log = logging.getLogger("etcd-operator")
failures = metrics.ClusterCounter("pass_failures", "Passes that ended in an error.", "loop")


class Worker:
    def __init__(self, loop: Loop, context: Context) -> None:
        self.loop, self.context = loop, context
        self._changed, self._changed_kinds = asyncio.Event(), set[str]()
        self.passing_since: float | None = None
        self._reads, self._lists = Period(RESYNC, context.phase), Period(RELIST, context.phase)
        self._failures = 0
        self._ending = False
        self._dormant = loop.starts_dormant and context.cluster.is_new
        self._generation_passed = 0
        self._news: Cluster | None = None
        self.task = asyncio.create_task(self._work())

    async def _work(self) -> None:
        try:
            with suppress(ClusterGone):
                while True:
                    delay = await self._attempt()
                    if self._ending:  # gather() loses a cancellation when one of its calls fails just then
                        return
                    self._dormant = delay == UNTIL_CHANGED
                    # A failing pass may be woken by its own writes, which must not undo the backoff.
                    pause = min(delay, _LEAST_PAUSE) if self._failures else 0
                    await asyncio.sleep(pause)
                    # Not wait_for, which in Python 3.11 can swallow a cancellation.
                    with suppress(TimeoutError):
                        async with asyncio.timeout(delay - pause):
                            await self._changed.wait()
                    await asyncio.sleep(_BURST)
        finally:
            self._ending, self.passing_since = True, time.monotonic()
            await self.context.lease.leave_queue()
            if self.loop.cleanup:
                await self.loop.cleanup(self.context)

    def wake(self, kind: str, news: Cluster | None = None) -> None:
        if kind == "EtcdCluster" or not self._dormant:
            self._news = news or self._news
            self._changed_kinds.add(kind)
            self._changed.set()

    def stop(self) -> None:
        if not self._ending:  # a second cancellation would cut the cleanup short
            self._ending = True
            self.task.cancel()

    async def _attempt(self) -> float:
        self.passing_since = started = time.monotonic()
        try:
            async with asyncio.timeout(self.loop.deadline):
                await self._refresh()
                delay = await self.loop.reconcile(self.context)
                await health.clear_failure(self.loop, self.context)
        except ClusterGone:
            raise
        except Exception as error:
            self._reads.end()
            self._lists.end()
            delay = self._back_off(error)
            if self._failures >= _LASTING:
                await health.report_failure(self.loop, self.context, error)
            return delay
        finally:
            self.passing_since = None
        self._failures = 0
        # A pass that no longer asks for the Lease must not hold up those behind it.
        await self.context.lease.leave_queue(unless_asked_since=started)
        if delay == UNTIL_CHANGED:
            self.context.cluster, self.context.reads = self.context.cluster.identity, {}
            return delay
        return min(RESYNC if delay is None else delay, self._reads.left)

    async def _refresh(self) -> None:
        news = self._news
        # Most loops of most clusters have no work, and learn that from the watch's own copy.
        if self._dormant and news and news.resource_version >= self.context.cluster.resource_version:
            self._take_changes()
            self.context.cluster = news
            self._reads.begin()
        elif self._changed_kinds or not self._reads.left:
            door = "spec" if news and news.generation > self._generation_passed else "other"
            async with self.context.slots(f"door/{door}", _DOORS[door]):
                await self._read_again(self._take_changes())
        self._generation_passed = self.context.cluster.generation

    def _take_changes(self) -> set[str]:
        kinds, self._changed_kinds, self._news, self._dormant = self._changed_kinds, set(), None, False
        self._changed.clear()
        return kinds

    async def _read_again(self, kinds: set[str]) -> None:
        self.context.forget(*kinds)
        if not self._lists.left:
            self.context.forget(*self.context.watched)
            self._lists.begin()
        if "EtcdCluster" in kinds or not self._reads.left:
            self._reads.begin()
            await self.context.look_again(keep=self.context.watched)
        else:  # a child may change because the cluster was deleted, and that watch may be the slower one
            await self.context.look_again(keep=self.context.reads)

    def _back_off(self, error: Exception) -> float:
        if isinstance(error, LeaseBusy):
            self._failures = 0
            return self.context.settings.lease_seconds / 15
        self._failures += 1
        if not (isinstance(error, KubeError) and error.status == 409 and self._failures < 5):
            cluster = self.context.cluster
            failures.add(cluster, 1, self.loop.owner.name)
            log.warning(
                f"The pass failed: {str(error) or type(error).__name__}",
                exc_info=not isinstance(error, CallError | SpecError | LeaseLost | TimeoutError),
                extra={"cluster": f"{cluster.namespace}/{cluster.name}", "controller": self.loop.owner.name},
            )
        return min(0.1 * float(2 ** min(self._failures, 10)), 15)

    @property
    def stuck(self) -> bool:
        """Cancelled at its deadline, and still there."""
        limit = self.loop.deadline + min(self.loop.deadline, _GRACE)
        return self.passing_since is not None and time.monotonic() - self.passing_since > limit


class Queue:
    """A controller's workers, for as long as this process leads it."""

    def __init__(self, controller: Controller, settings: Settings, kube: Kube, lease_kube: Kube) -> None:
        self._controller, self._settings, self._kube, self._lease_kube = controller, settings, kube, lease_kube
        self._clients = Clients()
        self._shared: dict[str, object] = {}
        self._ending: set[Worker] = set()
        self._phases = phases()
        self._closed = False
        self.workers: dict[Key, list[Worker]] = {}

    def track(self, cluster: Cluster) -> None:
        key = (cluster.namespace, cluster.name)
        if any(worker.context.cluster.uid != cluster.uid or worker.task.done() for worker in self.workers.get(key, [])):
            self.drop(key)
        if key not in self.workers and not self._closed:
            phase = next(self._phases)
            self.workers[key] = [Worker(loop, self._context(loop, cluster, phase)) for loop in self._controller.loops]
        self.wake(key, "EtcdCluster", cluster)

    def _context(self, loop: Loop, cluster: Cluster, phase: float) -> Context:
        lease = Lease(self._lease_kube, f"{self._settings.identity}/{loop.owner.name}", self._settings.lease_seconds)
        settings, watched = self._settings, self._controller.children
        return Context(cluster, loop.owner, settings, self._kube, self._clients, lease, self._shared, watched, phase)

    def wake(self, key: Key, kind: str, news: Cluster | None = None) -> None:
        for worker in self.workers.get(key, []):
            worker.wake(kind, news)

    def drop(self, key: Key) -> None:
        for worker in self.workers.pop(key, []):
            self._end(key, worker)

    def _end(self, key: Key, worker: Worker) -> None:
        self._ending.add(worker)
        worker.task.add_done_callback(lambda _: self._ending.discard(worker))
        worker.task.add_done_callback(lambda _: metrics.forget(*key))
        worker.stop()

    def trouble(self) -> str:
        stuck = (worker.context.cluster for worker in chain(self._ending, *self.workers.values()) if worker.stuck)
        return next((f"a pass over {cluster.namespace}/{cluster.name} does not end" for cluster in stuck), "")

    async def close(self) -> None:
        """Cancelled passes hand their Leases back."""
        self._closed = True
        for key in list(self.workers):
            self.drop(key)
        await asyncio.gather(*(worker.task for worker in self._ending), return_exceptions=True)
