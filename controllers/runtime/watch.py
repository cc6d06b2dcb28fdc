"""kopf's watches, and a periodic listing that checks whether they still deliver."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import kopf

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import API_VERSION, INSTANCE, MANAGED
from common.digest import digest
from common.kube.client import PAGE, Kube, api_version, plural, selector_text, slim
from common.kube.config import load
from common.kube.errors import KubeError, NotFound
from controllers.runtime.queue import Key
from controllers.runtime.settings import Settings

log = logging.getLogger("etcd-operator")
_AUDITS_BEHIND = 3  # so that a silent watch has had time to end and come back by itself


@dataclass
class Watch:
    settings: Settings
    kube: Kube
    children: Iterable[str]
    on_cluster: Callable[[Key, Cluster | None], None]
    on_child: Callable[[Key, str], None]
    clusters: dict[Key, Cluster] = field(default_factory=dict)
    """Only the clusters' stubs, to save memory."""
    started: bool = False
    _behind: dict[Key, int] = field(default_factory=dict)

    async def run(self, on_stop: Callable[[], Awaitable[None]]) -> None:
        """Returns after SIGTERM or SIGINT. Raises when the API server keeps refusing a watch."""
        audits = asyncio.create_task(self._audit_forever())
        try:
            await kopf.operator(
                registry=self._registry(on_stop),
                settings=self._kopf_settings(),
                standalone=True,
                clusterwide=not self.settings.namespaces,
                namespaces=self.settings.namespaces,
            )
        finally:
            audits.cancel()

    def problem(self) -> str:
        late = [key for key, audits in self._behind.items() if audits >= _AUDITS_BEHIND]
        return f"the watch has not delivered a change of {'/'.join(late[0])}" if late else ""

    def _registry(self, on_stop: Callable[[], Awaitable[None]]) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        @kopf.on.login(registry=registry)
        async def login(**_: Any) -> kopf.ConnectionInfo:
            """kopf's own login would choose another context, and a proxy. It calls this again when a token expires."""
            settings = await load()
            scheme, _space, token = (await settings.get_api_key_with_prefix("BearerToken") or "").partition(" ")
            return kopf.ConnectionInfo(
                server=settings.host,
                ca_path=settings.ssl_ca_cert,
                insecure=not settings.verify_ssl,
                scheme=scheme or None,
                token=token or None,
                certificate_path=settings.cert_file,
                private_key_path=settings.key_file,
                proxy_url=settings.proxy,
            )

        # kopf looks for the CRD once. Without it, it would watch nothing for ever.
        @kopf.on.startup(registry=registry)
        async def start(**_: Any) -> None:
            while await self._list() is None:
                await asyncio.sleep(self.settings.watch_seconds / 30)
            self.started = True

        # After this handler kopf waits for every task that it finds, and then cancels them in no order.
        @kopf.on.cleanup(registry=registry)
        async def stop(**_: Any) -> None:
            await on_stop()

        @kopf.on.event(API_VERSION, "etcdclusters", registry=registry)
        async def cluster(event: Any, memo: kopf.Memo, **_: Any) -> None:
            before, memo.fingerprint = memo.get("fingerprint"), _fingerprint(event["object"])
            if event["type"] == "MODIFIED" and before == memo.fingerprint:
                return
            self.deliver(event["type"], event["object"])

        async def child(body: Any, param: Any = None, **_: Any) -> None:
            metadata = body["metadata"]
            self.on_child((metadata["namespace"], metadata.get("labels", {}).get(INSTANCE, "")), param)

        for kind in self.children:
            kopf.on.event(api_version(kind), plural(kind), registry=registry, id=kind, param=kind)(child)
        return registry

    def _kopf_settings(self) -> kopf.OperatorSettings:
        settings, seconds = kopf.OperatorSettings(), self.settings.watch_seconds
        settings.posting.enabled = False
        settings.scanning.disabled = True
        # kopf removes the finalizer named here, so it must be nobody's.
        settings.persistence.finalizer = "etcd.aenix.io/never-set"
        settings.persistence.diffbase_storage = _NoDiffs()
        settings.queueing.idle_timeout = 0.1  # each object's idle task holds its last event
        settings.watching.chunk_size = PAGE
        settings.watching.connect_timeout = 10
        settings.watching.server_timeout = seconds
        settings.watching.client_timeout = seconds * 7 / 6
        settings.networking.request_timeout = 60
        settings.networking.error_backoffs = [seconds / 60 * pause for pause in (1, 1, 2, 3, 5, 8, 13, 21)]
        if self.settings.selector:
            settings.watching.label_selectors[API_VERSION, "etcdclusters"] = self.settings.selector
        for kind in self.children:
            settings.watching.label_selectors[api_version(kind), plural(kind)] = selector_text(MANAGED)
        return settings

    def deliver(self, type: str | None, body: Json) -> None:
        found = Cluster(slim("EtcdCluster", body))
        known = self.clusters.get(key := (found.namespace, found.name))
        # kopf keeps order only within one UID, so a deleted cluster's events can come after its successor's.
        if known and known.uid != found.uid and found.resource_version < known.resource_version:
            return
        self._note(key, None if type == "DELETED" or "deletionTimestamp" in body["metadata"] else found)

    def _note(self, key: Key, cluster: Cluster | None) -> None:
        self._behind.pop(key, None)
        if cluster:
            self.clusters[key] = cluster.stub
        else:
            self.clusters.pop(key, None)
        self.on_cluster(key, cluster)

    async def _audit_forever(self) -> None:
        while True:
            await asyncio.sleep(self.settings.watch_seconds)
            before = dict(self.clusters)
            if (listed := await self._list()) is None:
                continue
            # What goes while the watch is relisting sends no event.
            for key in before.keys() - listed.keys():
                if self.clusters.get(key) is before[key]:
                    self._note(key, None)
            delivered = {key: (cluster.uid, cluster.generation) for key, cluster in self.clusters.items()}
            self._behind = {key: self._behind.get(key, 0) + 1 for key, _ in listed.items() - delivered.items()}

    async def _list(self) -> dict[Key, tuple[str, int]] | None:
        """The UID and generation of each cluster."""
        found = {}
        try:
            for namespace in self.settings.namespaces or [""]:
                async for cluster in self.kube.each("EtcdCluster", namespace, self.settings.selector):
                    if "deletionTimestamp" not in (body := cluster["metadata"]):
                        found[body["namespace"], body["name"]] = body["uid"], body["generation"]
        except KubeError as error:
            hint = " Is the CRD installed?" if isinstance(error, NotFound) else ""
            log.warning(f"Cannot list EtcdClusters: {str(error).strip()}.{hint}")
            return None
        return found


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """kopf copies every event's object for a comparison that no handler of ours asks for."""

    def build(self, **_: Any) -> Any:
        return {}


def _fingerprint(body: Json) -> str:
    """A hash of what passes act on. Most changes to status only tell people more, and need wake nobody."""
    metadata = [body["metadata"].get(name) for name in ("generation", "annotations", "deletionTimestamp")]
    status = body.get("status", {})
    conditions = [(c["type"], c["status"], c.get("reason")) for c in status.get("conditions", [])]
    parts = [status.get(name) for name in ("record", "prepared", "sealed", "backup", "defrag")]
    return digest([metadata, conditions, parts, status.get("restoreKeys", {}).get("id")])
