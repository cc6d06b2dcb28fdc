"""Status and Events. Each owner applies its own fields and conditions, and only when they have changed."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from common.cluster import Cluster
from common.kube import Kube, KubeError
from common.model import Json
from common.names import API_VERSION
from common.status import Condition
from common.units import now, timestamp

log = logging.getLogger("etcd-operator")
_MESSAGE_LIMIT = 1000


@dataclass(frozen=True)
class Owner:
    name: str
    fields: tuple[str, ...] = ()
    """Paths in status, such as "ready" or "backup.lastName"."""
    conditions: tuple[str, ...] = ()

    @property
    def manager(self) -> str:
        return f"etcd-operator-{self.name}"


@dataclass(frozen=True)
class Verdict:
    """A condition to report. `holds` is None for Unknown. Turning to a `warning` makes the Event one."""

    type: str
    holds: bool | None
    reason: str
    message: str = ""
    warning: bool = False


async def report(
    kube: Kube,
    cluster: Cluster,
    owner: Owner,
    fields: Mapping[str, Any],
    verdicts: Iterable[Verdict],
    drop: Iterable[str] = (),
) -> Cluster:
    """Changes these fields (None removes one) and conditions, keeps the owner's others, and returns the result."""
    status = cluster.raw.get("status", {})
    old_fields = {path: value for path in owner.fields if (value := _lookup(status, path)) is not None}
    new_fields = {path: _plain(value) for path, value in {**old_fields, **fields}.items() if value is not None}
    old_conditions = {c["type"]: c for c in status.get("conditions", []) if c["type"] in owner.conditions}
    new_conditions = {type: c for type, c in old_conditions.items() if type not in drop}
    turned = []
    for verdict in verdicts:
        old = cluster.condition(verdict.type)
        new = new_conditions[verdict.type] = _condition(verdict, old, cluster.generation)
        if old.status != new["status"] or (verdict.warning and old.reason != verdict.reason):
            turned.append(verdict)
    if (old_fields, old_conditions) == (new_fields, new_conditions):
        return cluster

    applied: Json = {"conditions": list(new_conditions.values())} if new_conditions else {}
    for path, value in new_fields.items():
        section, _, key = path.rpartition(".")
        (applied.setdefault(section, {}) if section else applied)[key] = value
    written = await _apply(kube, cluster, owner, applied)
    for verdict in turned:
        if verdict.holds or verdict.warning or verdict.type in old_conditions:
            message = f"{verdict.type} is {new_conditions[verdict.type]['status']}. {verdict.message}".strip()
            await emit(kube, cluster, owner, verdict.reason, message, verdict.warning)
    # The spec stays the one that this pass has been judging.
    metadata = cluster.raw["metadata"] | {"resourceVersion": written["metadata"]["resourceVersion"]}
    return Cluster(cluster.raw | {"metadata": metadata, "status": written.get("status", {})})


async def _apply(kube: Kube, cluster: Cluster, owner: Owner, status: Json) -> Json:
    """An apply to /status ignores the UID, so only the resource version keeps it off a later cluster of this name."""
    found = cluster.raw
    while True:
        metadata = {key: found["metadata"][key] for key in ("name", "namespace", "resourceVersion")}
        body = {"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": metadata, "status": status}
        try:
            return await kube.apply(body, owner.manager, "status")
        except KubeError as error:
            fresh = await kube.get("EtcdCluster", cluster.namespace, cluster.name) if error.status == 409 else None
            if not fresh or fresh["metadata"]["uid"] != cluster.uid:
                raise
            found = fresh


async def emit(kube: Kube, cluster: Cluster, owner: Owner, reason: str, message: str, warning: bool = False) -> None:
    """An Event and a log line. The work goes on if the Event is refused."""
    context = {"cluster": f"{cluster.namespace}/{cluster.name}", "controller": owner.name, "reason": reason}
    log.log(logging.WARNING if warning else logging.INFO, message, extra=context)
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{cluster.name}.", "namespace": cluster.namespace},
        "involvedObject": cluster.owner_reference | {"namespace": cluster.namespace},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:_MESSAGE_LIMIT],
        "source": {"component": owner.manager},
        "firstTimestamp": timestamp(now()),
        "lastTimestamp": timestamp(now()),
        "count": 1,
    }
    with suppress(KubeError):
        await kube.create(event)


def _condition(verdict: Verdict, old: Condition, generation: int) -> Json:
    status = "Unknown" if verdict.holds is None else str(verdict.holds)
    return {
        "type": verdict.type,
        "status": status,
        "reason": verdict.reason,
        "message": verdict.message[:_MESSAGE_LIMIT],
        "observedGeneration": generation,
        "lastTransitionTime": timestamp((old.status == status and old.last_transition_time) or now()),
    }


def _lookup(status: Json, path: str) -> Any:
    section, _, key = path.rpartition(".")
    return (status.get(section, {}) if section else status).get(key)


def _plain(value: Any) -> Any:
    return timestamp(value) if isinstance(value, datetime) else value
