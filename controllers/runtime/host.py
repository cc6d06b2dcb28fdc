"""Elects a leader for each controller, and hands the watches' events to those that it leads."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace

from prometheus_client import Gauge

from common.api.cluster import Cluster
from common.kube.errors import KubeError
from common.kube.lease import Lease, LeaseBusy, LeaseLost
from controllers.runtime.context import Controller
from controllers.runtime.ports import Ports
from controllers.runtime.queue import Key, Queue
from controllers.runtime.settings import Settings
from controllers.runtime.watch import Watch

log = logging.getLogger("etcd-operator")
leading = Gauge("etcd_operator_leader", "1 while this process leads the controller.", ["controller"])


class Host:
    def __init__(self, controllers: Sequence[Controller], settings: Settings, ports: Ports) -> None:
        self._controllers = controllers
        self._settings = settings
        self._ports = ports
        self._lease_kube = ports.kube.with_own_connections()
        children = sorted({kind for controller in controllers for kind in controller.children})
        self._watch = Watch(
            settings, ports.kube, ports.events, children, self._on_cluster, self._on_child, self._resign
        )
        self._queues: dict[str, Queue] = {}
        self._elections: list[asyncio.Task[None]] = []
        self._api_answers = False

    async def run(self) -> None:
        self._elections = [asyncio.create_task(self._lead(controller)) for controller in self._controllers]
        try:
            await self._watch.run()
        finally:
            await self._resign()

    def ready(self) -> bool:
        """A standby is ready too, or a rolling update of the operator could never finish."""
        return self._watch.started and self._api_answers

    def problem(self) -> str:
        """Why this process should be restarted, if it should."""
        if any(election.done() for election in self._elections):
            return "leader election has ended"
        return next(filter(None, (queue.problem() for queue in self._queues.values())), self._watch.problem())

    async def _resign(self) -> None:
        """Ends every pass, hands back their Leases and then the leader's, so that a standby need not wait."""
        elections, self._elections = self._elections, []
        for election in elections:
            election.cancel()
        await asyncio.gather(*elections, return_exceptions=True)

    async def _lead(self, controller: Controller) -> None:
        settings, log_fields = self._settings, {"controller": controller.name}
        lease = Lease(self._lease_kube, settings.identity, settings.lease_seconds)
        metadata = {"name": settings.lease_of(controller.name), "namespace": settings.own_namespace}
        leading.labels(controller.name).set_function(lambda: controller.name in self._queues)
        while True:
            try:
                async with lease.hold(metadata, "leading"):
                    self._api_answers = True
                    log.info("Leading.", extra=log_fields)
                    await self._work(controller, lease)
            except LeaseBusy:
                self._api_answers = True
            except (LeaseLost, KubeError) as error:
                self._api_answers = False
                log.warning(f"Not leading: {error}", extra=log_fields)
            await asyncio.sleep(settings.lease_seconds / 15)

    async def _work(self, controller: Controller, lease: Lease) -> None:
        ports = replace(self._ports, kube=self._ports.kube.guarded(lease.check))
        queue = Queue(controller, self._settings, ports, self._lease_kube)
        self._queues[controller.name] = queue
        try:
            for cluster in self._watch.clusters.values():
                queue.track(cluster)
            await asyncio.Future()
        finally:
            try:
                await queue.close()
            finally:
                del self._queues[controller.name]

    def _on_cluster(self, key: Key, cluster: Cluster | None) -> None:
        for queue in self._queues.values():
            if cluster:
                queue.track(cluster)
            else:
                queue.drop(key)

    def _on_child(self, key: Key, kind: str) -> None:
        for controller in self._controllers:
            if kind in controller.children and controller.name in self._queues:
                self._queues[controller.name].wake(key, kind)
