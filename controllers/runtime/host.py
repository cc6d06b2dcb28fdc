"""The process. kopf watches, logs in and handles signals; its handlers only wake workers."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import kopf

from common.cluster import Cluster
from common.kube import Kube, KubeError, api_version, plural, selector_text
from common.lease import Lease, LeaseBusy, LeaseLost
from common.model import Json
from common.names import INSTANCE, MANAGED
from controllers.runtime.context import Controller, Settings
from controllers.runtime.probes import serve_probes
from controllers.runtime.queue import Key, Queue

log = logging.getLogger("etcd-operator")
_WATCH_PATIENCE = 180


class Host:
    def __init__(self, controllers: Sequence[Controller], settings: Settings, kube: Kube) -> None:
        self._controllers, self._settings, self._kube = controllers, settings, kube
        self._lease_kube = kube.ahead_of_the_crowd()
        self._clusters: dict[Key, Cluster] = {}
        self._queues: dict[str, Queue] = {}
        self._watching = asyncio.Event()
        self._api_answers = False
        self._unseen: dict[Key, tuple[int, float]] = {}

    async def run(self) -> None:
        probes = await serve_probes(
            self._settings.port, self.trouble, lambda: self._watching.is_set() and self._api_answers
        )
        leaders = [asyncio.create_task(self._lead(controller)) for controller in self._controllers]
        try:
            await kopf.operator(
                registry=self._registry(),
                settings=self._kopf_settings(),
                standalone=True,
                clusterwide=not self._settings.namespaces,
                namespaces=self._settings.namespaces,
                ready_flag=self._watching,
            )
        finally:
            for leader in leaders:
                leader.cancel()
            await asyncio.gather(*leaders, return_exceptions=True)
            await probes.cleanup()

    async def _lead(self, controller: Controller) -> None:
        lease = Lease(self._lease_kube, self._settings.identity)
        name = f"{self._settings.leader_lease}-{controller.name}"
        while True:
            try:
                async with lease.hold({"name": name, "namespace": self._settings.own_namespace}, "leading"):
                    self._api_answers = True
                    log.info("Leading.", extra={"controller": controller.name})
                    await self._work(controller, lease)
            except LeaseBusy:
                self._api_answers = True
            except (LeaseLost, KubeError) as error:
                self._api_answers = False
                log.warning(f"Not leading: {error}", extra={"controller": controller.name})
            await asyncio.sleep(1)

    async def _work(self, controller: Controller, lease: Lease) -> None:
        queue = Queue(controller, self._settings, self._kube.guarded(lease.check), self._lease_kube)
        self._queues[controller.name] = queue
        try:
            for cluster in self._clusters.values():
                queue.track(cluster)
            while True:
                await asyncio.sleep(10)
                queue.sweep()
        finally:
            del self._queues[controller.name]
            await queue.close()

    def _registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        @kopf.on.login(registry=registry)
        def login(**arguments: Any) -> kopf.ConnectionInfo | None:
            return kopf.login_via_client(**arguments)

        @kopf.on.event(api_version("EtcdCluster"), "etcdclusters", registry=registry)
        async def on_cluster(event: Any, **_: Any) -> None:
            self._on_cluster(event["type"], event["object"])

        async def on_child(body: Any, **_: Any) -> None:
            key = (body["metadata"]["namespace"], body["metadata"].get("labels", {}).get(INSTANCE, ""))
            for controller in self._controllers:
                if body["kind"] in controller.children and controller.name in self._queues:
                    self._queues[controller.name].wake(key)

        for kind in self._children():
            kopf.on.event(api_version(kind), plural(kind), registry=registry, id=kind)(on_child)
        return registry

    def _on_cluster(self, type: str | None, body: Json) -> None:
        # Workers read the cluster for themselves, so only its identity is kept.
        kept = ("name", "namespace", "uid", "generation")
        cluster = Cluster({"metadata": {field: body["metadata"][field] for field in kept}})
        key = (cluster.namespace, cluster.name)
        if type == "DELETED" or "deletionTimestamp" in body["metadata"]:
            self._clusters.pop(key, None)
            for queue in self._queues.values():
                queue.drop(key)
        else:
            self._clusters[key] = cluster
            for queue in self._queues.values():
                queue.track(cluster)

    def _children(self) -> set[str]:
        return {kind for controller in self._controllers for kind in controller.children}

    def _kopf_settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        # kopf removes the finalizer named here, so it must be nobody's.
        settings.persistence.finalizer = "etcd.aenix.io/never-set"
        settings.watching.connect_timeout = 10
        settings.watching.server_timeout = 60
        settings.watching.client_timeout = 70
        settings.networking.request_timeout = 60
        if self._settings.selector:
            settings.watching.label_selectors[api_version("EtcdCluster"), "etcdclusters"] = self._settings.selector
        for kind in self._children():
            settings.watching.label_selectors[api_version(kind), plural(kind)] = selector_text(MANAGED)
        return settings

    def trouble(self) -> str:
        """Why this process should be restarted, if it should."""
        unseen, self._unseen = self._unseen, {}
        for queue in self._queues.values():
            for key, workers in queue.workers.items():
                if any(worker.stuck for worker in workers):
                    return f"a pass over {'/'.join(key)} does not end"
                # A worker's own reads show a spec that the watch has not delivered.
                watched = self._clusters[key].generation if key in self._clusters else None
                if watched is not None and workers[0].context.cluster.generation > watched:
                    generation, since = unseen.get(key, (watched, time.monotonic()))
                    self._unseen[key] = (watched, since if generation == watched else time.monotonic())
        late = [key for key, (_, since) in self._unseen.items() if time.monotonic() - since > _WATCH_PATIENCE]
        return f"the watch has not delivered a change of {'/'.join(late[0])}" if late else ""


async def run(controllers: Sequence[Controller], settings: Settings) -> None:
    kube = await Kube.connect()
    try:
        with suppress(asyncio.CancelledError):
            await Host(controllers, settings, kube).run()
    finally:
        await kube.close()
