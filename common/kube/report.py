"""Status and Events. Each owner applies its own fields and conditions, and only when they have changed."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from common.api.cluster import Cluster
from common.api.model import Json, Model
from common.api.names import API_VERSION
from common.api.status import BackupStatus, Condition, DefragStatus, Status
from common.kube.client import Kube
from common.kube.errors import Conflict, KubeError
from common.units import timestamp

log = logging.getLogger("etcd-operator")
_MESSAGE_LIMIT = 1000
_SECTIONS = {Status: "", BackupStatus: "backup.", DefragStatus: "defrag."}

StatusPatch = Status | BackupStatus | DefragStatus
"""Only the fields that it was given are changed. One that is given as empty is removed."""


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
class ConditionUpdate:
    """A condition to report. `holds` is None for Unknown. Turning to a `warning` makes the Event one."""

    type: str
    holds: bool | None
    reason: str
    message: str = ""
    warning: bool = False
    quiet: bool = False
    """It only repeats other conditions, and so has no Event."""
    per_spec: bool = False
    """A new spec counts as a transition."""

    @classmethod
    def repeating(cls, condition: Condition) -> Self:
        """It says the same of the present spec. kubectl wait passes over a condition of an earlier generation."""
        holds = {"True": True, "False": False}.get(condition.status)
        return cls(condition.type, holds, condition.reason, condition.message)

    def as_condition(self, generation: int) -> Condition:
        return Condition(
            type=self.type,
            status="Unknown" if self.holds is None else "True" if self.holds else "False",
            reason=self.reason,
            message=self.message[:_MESSAGE_LIMIT],
            observed_generation=generation,
        )


async def report(
    kube: Kube,
    cluster: Cluster,
    owner: Owner,
    patch: StatusPatch | None,
    updates: Iterable[ConditionUpdate],
    drop: Iterable[str] = (),
) -> Cluster:
    """Changes these fields and conditions, keeps the owner's others, and returns the result."""
    status = cluster.raw.get("status", {})
    old_fields = {path: value for path in owner.fields if (value := _lookup(status, path)) is not None}
    new_fields = {path: value for path, value in (old_fields | _changes(patch)).items() if value not in (None, "", {})}
    old_conditions = {c["type"]: c for c in status.get("conditions", []) if c["type"] in owner.conditions}
    new_conditions = {type: c for type, c in old_conditions.items() if type not in drop}
    turned = []
    for update in updates:
        old = cluster.condition(update.type)
        new = new_conditions[update.type] = _condition(update, old, cluster.generation, kube.clock.now())
        if old.status != new["status"] or (update.warning and old.reason != update.reason):
            turned.append(update)
    if (old_fields, old_conditions) == (new_fields, new_conditions):
        return cluster

    applied: Json = {"conditions": list(new_conditions.values())} if new_conditions else {}
    for path, value in new_fields.items():
        section, _, key = path.rpartition(".")
        (applied.setdefault(section, {}) if section else applied)[key] = value
    written = await _apply(kube, cluster, owner, applied)
    for update in turned:
        if not update.quiet and (update.holds or update.warning or update.type in old_conditions):
            message = f"{update.type} is {new_conditions[update.type]['status']}. {update.message}".strip()
            await emit(kube, cluster, owner, update.reason, message, update.warning)
    # Keep the spec that this pass has been working from.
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
        except Conflict:
            fresh = await kube.get("EtcdCluster", cluster.namespace, cluster.name)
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
        "firstTimestamp": timestamp(kube.clock.now()),
        "lastTimestamp": timestamp(kube.clock.now()),
        "count": 1,
    }
    with suppress(KubeError):
        await kube.create(event)


def _condition(update: ConditionUpdate, old: Condition, generation: int, now: datetime) -> Json:
    new = update.as_condition(generation)
    goes_on = old.status == new.status and not (update.per_spec and old.observed_generation != generation)
    return {
        "type": new.type,
        "status": new.status,
        "reason": new.reason,
        "message": new.message,
        "observedGeneration": generation,
        "lastTransitionTime": timestamp((goes_on and old.last_transition_time) or now),
    }


def _lookup(status: Json, path: str) -> Any:
    section, _, key = path.rpartition(".")
    return (status.get(section, {}) if section else status).get(key)


def _changes(patch: StatusPatch | None) -> Json:
    """The changes by path. A top-level 0 or false is kept, because /scale and kubectl show it."""
    if patch is None:
        return {}
    section, fields = _SECTIONS[type(patch)], type(patch).model_fields
    given = ((fields[name], getattr(patch, name)) for name in patch.model_fields_set)
    return {f"{section}{f.alias}": None if section and value == f.default else _plain(value) for f, value in given}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return timestamp(value) if isinstance(value, datetime) else value.dump() if isinstance(value, Model) else value
