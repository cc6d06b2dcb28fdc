"""Reads what the kubelet and the scheduler say of a Pod and a PVC."""

from datetime import datetime, timedelta
from typing import Literal

from common.api.model import Json
from common.api.names import STAGE, TEMPLATE
from common.api.record import PeerTls
from common.gate import NO_ROOM, PEERS, PERMIT, PRESENTS_SECRET, Permit
from common.kube.pods import container_status, etcd_container, etcd_flags, lacks_gate, open_ports, quota_of, serves_v2
from common.kube.quantity import parse_quantity
from controllers.cluster.plan.member import PVC, Exit, Pod
from controllers.cluster.resources.config_map import stored_record
from controllers.cluster.resources.pod import GATE_IMAGE, TEMPLATE_WITHOUT_QUOTA
from controllers.cluster.resources.stateful_set import LINEAGE

_STUCK_AFTER = timedelta(seconds=30)
_STABLE_AFTER = timedelta(seconds=10)
_STABLE_AFTER_AN_EXIT = timedelta(minutes=2)
_ORDINARY = ("PodInitializing", "ContainerCreating", "Completed")
_FAULTS_OF_THE_SPEC = (
    "ImagePullFailed",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "OOMKilled",
)


def read_pod(pod: Json, now: datetime) -> Pod:
    metadata = pod["metadata"]
    annotations = pod["metadata"].get("annotations", {})
    conditions = {condition["type"]: condition for condition in pod.get("status", {}).get("conditions", [])}
    gate = container_status(pod, "gate")
    etcd = container_status(pod, "etcd")
    flags = etcd_flags(pod["spec"])
    has_gate = not lacks_gate(pod["spec"])
    stage = _stage(conditions, gate, etcd) if has_gate or not etcd else "running" if _runs(etcd) else "down"
    ready = conditions.get("Ready", {})
    reason, message = _problem(conditions.get("PodScheduled", {}), gate if stage in ("pending", "gate") else etcd)
    if not reason and stage in ("pending", "down"):
        reason, message = _init_container_problem(pod)
    unready = etcd.get("ready") and ready.get("status") != "True"
    limits = etcd_container(pod["spec"]).get("resources", {}).get("limits", {})
    deadline = metadata.get("deletionTimestamp")
    try:
        permit = Permit.decode(annotations[PERMIT])
    except (KeyError, ValueError):
        permit = None
    return Pod(
        stage=stage,
        template=annotations.get(TEMPLATE, ""),
        created=datetime.fromisoformat(metadata["creationTimestamp"]),
        template_without_quota=annotations.get(TEMPLATE_WITHOUT_QUOTA, ""),
        gate_image=annotations.get(GATE_IMAGE, ""),
        terminating=deadline is not None,
        stuck_terminating=deadline is not None and now > datetime.fromisoformat(deadline) + _STUCK_AFTER,
        started=etcd.get("started", False),
        ready=ready.get("status") == "True" and deadline is None,
        was_ready=_was_ready(conditions, stage, etcd),
        permit=permit,
        reason=reason,
        message=message,
        is_refused=reason == "ImagePullFailed" or reason.endswith("Error"),
        spec_is_at_fault=reason in _FAULTS_OF_THE_SPEC,
        gate_exit=_failed_exit(gate) if stage in ("pending", "gate") and deadline is None else None,
        unready_cause=(ready.get("message") or "its node is not ready")[:300] if unready else "",
        sidecars_stable=all(_is_stable(container_status(pod, name), now) for name in _sidecars(pod)),
        peers=annotations.get(PEERS, ""),
        peer_tls=_peer_tls(flags, pod["spec"]),
        open_ports=open_ports(pod["spec"]),
        serves_tls="cert-file" in flags,
        serves_v2=serves_v2(pod["spec"]),
        quota=quota_of(pod["spec"], None),
        checks_clients="client-cert-auth" in flags,
        has_gate=has_gate,
        shields_etcd=pod.get("status", {}).get("qosClass") == "Guaranteed" or "memory" not in limits,
        staging=_staging(pod),
    )


def _was_ready(conditions: Json, stage: str, etcd: Json) -> bool:
    """After a reboot the gate runs again, and the kubelet may then reset the times. So an etcd that has run counts."""
    has_run = "terminated" in etcd.get("state", {}) or "terminated" in etcd.get("lastState", {})
    if has_run and stage in ("pending", "gate"):
        return True
    ready, initialized = (conditions.get(type, {}).get("lastTransitionTime", "") for type in ("Ready", "Initialized"))
    return bool(ready > initialized)


def _staging(pod: Json) -> dict[str, str]:
    names = (container["name"] for container in pod["spec"].get("ephemeralContainers", []))
    return {name.removeprefix(STAGE): _staging_state(container_status(pod, name).get("state", {})) for name in names}


def _staging_state(state: Json) -> str:
    return "no room" if state.get("terminated", {}).get("exitCode") == NO_ROOM else next(iter(state), "waiting")


def _runs(container: Json) -> bool:
    return "running" in container.get("state", {})


def _peer_tls(flags: dict[str, str], pod_spec: Json) -> PeerTls:
    scheme = "https" if flags.get("listen-peer-urls", "").startswith("https:") else "http"
    if "peer-cert-file" in flags:
        return PeerTls(scheme, "Secret")
    if "peer-auto-tls" not in flags:
        return PeerTls(scheme, "")
    variables = (
        entry["name"] for container in pod_spec.get("initContainers", []) for entry in container.get("env", [])
    )
    return PeerTls(scheme, "Unverified" if PRESENTS_SECRET in variables else "SelfSigned")


def _failed_exit(container: Json) -> Exit | None:
    last = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated", {})
    if not (last.get("exitCode") and last.get("finishedAt")):
        return None
    return Exit(datetime.fromisoformat(last["finishedAt"]), f"{last.get('reason')}, exit code {last['exitCode']}")


def _sidecars(pod: Json) -> list[str]:
    native = (c for c in pod["spec"].get("initContainers", []) if c.get("restartPolicy") == "Always")
    return [container["name"] for container in (*pod["spec"]["containers"], *native) if container["name"] != "etcd"]


def _is_stable(container: Json, now: datetime) -> bool:
    """A sidecar that keeps exiting makes its Pod ready for a moment at each start."""
    started = container.get("state", {}).get("running", {}).get("startedAt")
    trial = _STABLE_AFTER_AN_EXIT if container.get("restartCount") else _STABLE_AFTER
    return bool(started) and now > datetime.fromisoformat(started) + trial


def _stage(conditions: Json, gate: Json, etcd: Json) -> Literal["unscheduled", "pending", "gate", "down", "running"]:
    if _runs(etcd):
        return "running"
    if gate.get("state", {}).get("terminated", {}).get("exitCode") == 0:
        return "down"
    if _runs(gate):
        return "gate"
    return "unscheduled" if conditions.get("PodScheduled", {}).get("reason") == "Unschedulable" else "pending"


def _problem(scheduled: Json, container: Json) -> tuple[str, str]:
    if scheduled.get("status") == "False":
        return scheduled.get("reason", ""), scheduled.get("message", "")[:300]
    state = container.get("state", {})
    last = state.get("terminated") or container.get("lastState", {}).get("terminated", {})
    waiting = state.get("waiting", {})
    if "running" in state or (waiting.get("reason", _ORDINARY[0]) in _ORDINARY and not last):
        return "", ""
    # One word for each kind of problem, so that the kubelet's retries cause no writes to status.
    if "Image" in waiting.get("reason", ""):
        return "ImagePullFailed", f"the image {container['image']} cannot be pulled"
    if last and not last.get("exitCode"):
        return "Exited", "etcd has exited without an error"
    if last:
        return "OOMKilled" if last.get("reason") == "OOMKilled" else "Crashing", f"exit code {last.get('exitCode')}"
    return waiting["reason"], waiting.get("message", "")[:300]


def _init_container_problem(pod: Json) -> tuple[str, str]:
    for container in pod.get("status", {}).get("initContainerStatuses", []):
        reason, message = _problem({}, container)
        has_succeeded = container.get("state", {}).get("terminated", {}).get("exitCode") == 0
        if reason and not has_succeeded:
            return reason, f"the init container {container['name']}: {message}"
    return "", ""


def read_pvc(pvc: Json, lineage: str) -> PVC:
    status = pvc.get("status", {})
    copy = stored_record(pvc)
    resizing = (c for c in status.get("conditions", []) if c["type"] == "FileSystemResizePending")
    errors = (c for c in status.get("conditions", []) if c["type"] in ("ControllerResizeError", "NodeResizeError"))
    return PVC(
        storage_class=pvc["spec"].get("storageClassName"),
        request=parse_quantity(pvc["spec"]["resources"]["requests"]["storage"]),
        capacity=parse_quantity(status.get("capacity", {}).get("storage", 0)),
        ours=lineage == (copy.lineage if copy else pvc["metadata"].get("annotations", {}).get(LINEAGE)),
        mounted_before=copy is not None,
        provisioned=pvc["spec"].get("volumeName") == f"pvc-{pvc['metadata']['uid']}"
        and "dataSourceRef" not in pvc["spec"],
        deleting="deletionTimestamp" in pvc["metadata"],
        awaits_restart_since=next((datetime.fromisoformat(c["lastTransitionTime"]) for c in resizing), None),
        expansion_error=next((c.get("message", c["type"])[:300] for c in errors), ""),
    )
