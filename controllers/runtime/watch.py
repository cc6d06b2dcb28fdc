"""Which clusters there are: the watches' events, and a periodic listing that checks whether they still come."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import INSTANCE, MANAGED
from common.digest import digest
from common.kube.client import Kube, selector_text, slim
from common.kube.errors import KubeError, NotFound
from common.ports import KubeEvents
from controllers.runtime.queue import Key
from controllers.runtime.settings import Settings

log = logging.getLogger("etcd-operator")
_AUDITS_BEHIND = 3  # so that a silent watch has had time to end and come back by itself


@dataclass
class Watch:
    settings: Settings
    kube: Kube
    events: KubeEvents
    children: Iterable[str]
    on_cluster: Callable[[Key, Cluster | None], None]
    on_child: Callable[[Key, str], None]
    on_stop: Callable[[], Awaitable[None]]
    clusters: dict[Key, Cluster] = field(default_factory=dict)
    """Only the clusters' stubs, to save memory."""
    started: bool = False
    _fingerprints: dict[Key, str] = field(default_factory=dict)
    _behind: dict[Key, int] = field(default_factory=dict)

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT. Raises when the API server keeps refusing a watch."""
        selectors = {"EtcdCluster": self.settings.selector} | dict.fromkeys(self.children, selector_text(MANAGED))
        audits = asyncio.create_task(self._audit_forever())
        try:
            await self.events.watch(selectors, self)
        finally:
            audits.cancel()

    async def start(self) -> None:
        """kopf looks for the CRD once. Without it, it would watch nothing for ever."""
        while await self._list() is None:
            await asyncio.sleep(self.settings.watch_seconds / 30)
        self.started = True

    async def stop(self) -> None:
        await self.on_stop()

    def problem(self) -> str:
        late = [key for key, audits in self._behind.items() if audits >= _AUDITS_BEHIND]
        return f"the watch has not delivered a change of {'/'.join(late[0])}" if late else ""

    def deliver(self, kind: str, type: str | None, body: Json) -> None:
        metadata = body["metadata"]
        if kind != "EtcdCluster":
            self.on_child((metadata["namespace"], metadata.get("labels", {}).get(INSTANCE, "")), kind)
            return
        key = (metadata["namespace"], metadata["name"])
        found = Cluster(slim("EtcdCluster", body))
        known = self.clusters.get(key)
        # kopf keeps order only within one UID, so a deleted cluster's events can come after its successor's.
        if known and known.uid != found.uid and found.resource_version < known.resource_version:
            return
        fingerprint = _fingerprint(body)
        if type == "MODIFIED" and fingerprint == self._fingerprints.get(key):
            return
        self._fingerprints[key] = fingerprint
        self._note(key, None if type == "DELETED" or "deletionTimestamp" in metadata else found)

    def _note(self, key: Key, cluster: Cluster | None) -> None:
        self._behind.pop(key, None)
        if cluster:
            self.clusters[key] = cluster.stub
        else:
            self.clusters.pop(key, None)
            self._fingerprints.pop(key, None)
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


_ACTED_ON = ("record", "prepared", "sealed", "site", "backup", "defrag", "revocation", "certificates", "replicas")


def _fingerprint(body: Json) -> str:
    """A hash of what passes act on. Most changes to status only tell people more, and need wake nobody."""
    metadata = [body["metadata"].get(name) for name in ("uid", "generation", "annotations", "deletionTimestamp")]
    status = body.get("status", {})
    conditions = [(c["type"], c["status"], c.get("reason")) for c in status.get("conditions", [])]
    parts = [status.get(name) for name in _ACTED_ON]
    return digest([metadata, conditions, parts, status.get("restoreKeys", {}).get("id")])
