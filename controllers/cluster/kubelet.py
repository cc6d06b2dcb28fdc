"""Reads what the kubelet and the scheduler say of a Pod and a claim."""

from datetime import datetime, timedelta
from typing import Literal

from common.gate import PERMIT, Permit
from common.members import container_status
from common.model import Json
from common.units import parse_quantity
from controllers.cluster.objects.config_map import stored_record
from controllers.cluster.objects.pod import TEMPLATE
from controllers.cluster.objects.stateful_set import LINEAGE
from controllers.cluster.picture import Claim, Pod

_SILENCE = timedelta(seconds=30)
_ORDINARY = ("PodInitializing", "ContainerCreating", "Completed")


def read_pod(pod: Json, now: datetime) -> Pod:
    metadata, annotations = pod["metadata"], pod["metadata"].get("annotations", {})
    conditions = {condition["type"]: condition for condition in pod.get("status", {}).get("conditions", [])}
    gate, etcd = container_status(pod, "gate"), container_status(pod, "etcd")
    stage = _stage(conditions, gate, etcd)
    ready, initialized = conditions.get("Ready", {}), conditions.get("Initialized", {})
    reason, message = _trouble(conditions.get("PodScheduled", {}), gate if stage in ("pending", "gate") else etcd)
    deadline = metadata.get("deletionTimestamp")
    try:
        permit = Permit.decode(annotations[PERMIT])
    except (KeyError, ValueError):
        permit = None
    return Pod(
        stage=stage,
        template=annotations.get(TEMPLATE, ""),
        created=datetime.fromisoformat(metadata["creationTimestamp"]),
        gate_image=next((c["image"] for c in pod["spec"].get("initContainers", []) if c["name"] == "gate"), ""),
        terminating=deadline is not None,
        silent=deadline is not None and now > datetime.fromisoformat(deadline) + _SILENCE,
        started=etcd.get("started", False),
        ready=ready.get("status") == "True" and deadline is None,
        was_ready=ready.get("lastTransitionTime", "") > initialized.get("lastTransitionTime", ""),
        permit=permit,
        reason=reason,
        message=message,
    )


def _stage(conditions: Json, gate: Json, etcd: Json) -> Literal["unscheduled", "pending", "gate", "down", "running"]:
    if "running" in etcd.get("state", {}):
        return "running"
    if gate.get("state", {}).get("terminated", {}).get("exitCode") == 0:
        return "down"
    if "running" in gate.get("state", {}):
        return "gate"
    return "unscheduled" if conditions.get("PodScheduled", {}).get("reason") == "Unschedulable" else "pending"


def _trouble(scheduled: Json, container: Json) -> tuple[str, str]:
    if scheduled.get("status") == "False":
        return scheduled.get("reason", ""), scheduled.get("message", "")[:300]
    state = container.get("state", {})
    last = state.get("terminated") or container.get("lastState", {}).get("terminated", {})
    waiting = state.get("waiting", {})
    if "running" in state or (waiting.get("reason", _ORDINARY[0]) in _ORDINARY and not last):
        return "", ""
    # One word for each kind of trouble, so that the kubelet's retries cause no writes to status.
    if "Image" in waiting.get("reason", ""):
        return "ImagePullFailed", f"the image {container['image']} cannot be pulled"
    if last and not last.get("exitCode"):
        return "Exited", "etcd has ended by itself"
    if last:
        return "OOMKilled" if last.get("reason") == "OOMKilled" else "Crashing", f"exit code {last.get('exitCode')}"
    return waiting["reason"], waiting.get("message", "")[:300]


def read_claim(claim: Json, lineage: str) -> Claim:
    status, copy = claim.get("status", {}), stored_record(claim)
    resizing = (c for c in status.get("conditions", []) if c["type"] == "FileSystemResizePending")
    return Claim(
        storage_class=claim["spec"].get("storageClassName"),
        request=parse_quantity(claim["spec"]["resources"]["requests"]["storage"]),
        capacity=parse_quantity(status.get("capacity", {}).get("storage", 0)),
        ours=lineage == (copy.lineage if copy else claim["metadata"].get("annotations", {}).get(LINEAGE)),
        mounted_before=copy is not None,
        deleting="deletionTimestamp" in claim["metadata"],
        awaits_restart_since=next((datetime.fromisoformat(c["lastTransitionTime"]) for c in resizing), None),
    )
