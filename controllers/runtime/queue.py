"""A task for each cluster and loop: one pass at a time, bursts coalesced, and no cluster waits for another."""

import asyncio
import logging
import time
from contextlib import suppress

from common import metrics
from common.cluster import Cluster
from common.errors import CallError, SpecError
from common.etcd import Clients
from common.kube import Kube, KubeError
from common.lease import Lease, LeaseBusy, LeaseLost
from controllers.runtime.context import ClusterGone, Context, Controller, Loop, Settings

Key = tuple[str, str]
RESYNC = 60
_GRACE = 120
_BURST = 0.05

log = logging.getLogger("etcd-operator")
failures = metrics.ClusterCounter("pass_failures", "Passes that ended in an error.", "loop")


class Worker:
    def __init__(self, loop: Loop, context: Context) -> None:
        self.loop, self.context = loop, context
        self.changed = asyncio.Event()
        self.passing_since: float | None = None
        self._read_at = -float("inf")
        self._failures = 0
        self.task = asyncio.create_task(self._work())

    async def _work(self) -> None:
        try:
            with suppress(ClusterGone):
                while True:
                    delay = await self._attempt()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.changed.wait(), min(delay, RESYNC))
                    await asyncio.sleep(_BURST)
        finally:
            if self.loop.cleanup:
                await self.loop.cleanup(self.context)

    async def _attempt(self) -> float:
        self.passing_since = time.monotonic()
        try:
            async with asyncio.timeout(self.loop.deadline):
                if self.changed.is_set() or time.monotonic() - self._read_at >= RESYNC:
                    self.changed.clear()
                    await self.context.look_again()
                    self._read_at = time.monotonic()
                delay = await self.loop.reconcile(self.context)
        except ClusterGone:
            raise
        except Exception as error:
            self._read_at = -float("inf")
            return self._back_off(error)
        finally:
            self.passing_since = None
        self._failures = 0
        return RESYNC if delay is None else delay

    def _back_off(self, error: Exception) -> float:
        if isinstance(error, LeaseBusy):
            return 1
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
        return self.passing_since is not None and time.monotonic() - self.passing_since > self.loop.deadline + _GRACE


class Queue:
    """A controller's workers, for as long as this process leads it."""

    def __init__(self, controller: Controller, settings: Settings, kube: Kube, lease_kube: Kube) -> None:
        self._controller, self._settings, self._kube, self._lease_kube = controller, settings, kube, lease_kube
        self._clients = Clients()
        self._shared: dict[str, object] = {}
        self._ending: set[asyncio.Task[None]] = set()
        self.workers: dict[Key, list[Worker]] = {}

    def track(self, cluster: Cluster) -> None:
        key = (cluster.namespace, cluster.name)
        if any(worker.context.cluster.uid != cluster.uid or worker.task.done() for worker in self.workers.get(key, [])):
            self.drop(key)
        if key not in self.workers:
            self.workers[key] = [Worker(loop, self._context(loop, cluster)) for loop in self._controller.loops]
        self.wake(key)

    def _context(self, loop: Loop, cluster: Cluster) -> Context:
        lease = Lease(self._lease_kube, f"{self._settings.identity}/{loop.owner.name}")
        return Context(cluster, loop.owner, self._settings, self._kube, self._clients, lease, self._shared)

    def wake(self, key: Key) -> None:
        for worker in self.workers.get(key, []):
            worker.changed.set()

    def drop(self, key: Key) -> None:
        for worker in self.workers.pop(key, []):
            worker.task.cancel()
            self._ending.add(worker.task)
            worker.task.add_done_callback(self._ending.discard)
            worker.task.add_done_callback(lambda _: metrics.forget(*key))

    def sweep(self) -> None:
        """Forgets clusters that vanished while the watch was relisting, which sends no event."""
        for key in [key for key, workers in self.workers.items() if all(worker.task.done() for worker in workers)]:
            self.drop(key)

    async def close(self) -> None:
        """Cancelled passes hand their Leases back."""
        for key in list(self.workers):
            self.drop(key)
        await asyncio.gather(*self._ending, return_exceptions=True)
