"""Reads what a Pod says of its etcd."""

import re

from common.api.model import Json
from common.api.names import VOLUME_PATH
from common.etcd.members import MemberState

_DEFAULT_QUOTA = 2 * 1024**3
_FLAG = re.compile(r"(?<!\S)--?([a-z][-a-z0-9]*)(?:[= ](-?[^-\s]\S*))?")


def container_status(pod: Json, name: str) -> Json:
    status = pod.get("status", {})
    kinds = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
    containers = (container for kind in kinds for container in status.get(kind, []))
    return next((container for container in containers if container["name"] == name), {})


def is_ready(pod: Json) -> bool:
    return any(c["type"] == "Ready" and c["status"] == "True" for c in pod.get("status", {}).get("conditions", []))


def pod_address(pod: Json, port: int) -> str | None:
    ip = pod.get("status", {}).get("podIP")
    return ip and (f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}")


def lacks_gate(pod_spec: Json) -> bool:
    """Someone else made it."""
    return all(container["name"] != "gate" for container in pod_spec.get("initContainers", []))


def etcd_container(pod_spec: Json) -> Json:
    containers: list[Json] = pod_spec.get("containers") or [{"name": "etcd"}]
    return next((container for container in containers if container["name"] == "etcd"), containers[0])


def etcd_flags(pod_spec: Json) -> dict[str, str]:
    """What this member runs with, which during a rollout is not what the spec says."""
    etcd = etcd_container(pod_spec)
    variables = (entry for entry in etcd.get("env", []) if entry["name"].startswith("ETCD_"))
    flags = {entry["name"][5:].lower().replace("_", "-"): entry.get("value", "") for entry in variables}
    return flags | dict(_FLAG.findall(" ".join(etcd.get("command", []) + etcd.get("args", []))))


def serves_v2(pod_spec: Json) -> bool:
    """etcd 3.5 keeps the keys of its v2 API outside the database, so no snapshot has them."""
    return etcd_flags(pod_spec).get("enable-v2", "false").lower() in ("", "1", "t", "true")


def quota_of(pod_spec: Json, state: MemberState | None) -> int:
    """0 stands for none."""
    flag = re.fullmatch(r"-?[0-9]{1,19}", etcd_flags(pod_spec).get("quota-backend-bytes", ""))
    return max(0, (int(flag[0]) if flag else state.quota if state else 0) or _DEFAULT_QUOTA)


def data_volume(pod_spec: Json) -> Json:
    names = [m["name"] for m in etcd_container(pod_spec).get("volumeMounts", []) if m["mountPath"] == VOLUME_PATH]
    return next((volume for volume in pod_spec.get("volumes", []) if volume["name"] in (names or ["data"])), {})
