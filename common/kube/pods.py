"""Reads what a Pod says of its etcd."""

import re
from functools import lru_cache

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
    return flags | _flags_in(" ".join(etcd.get("command", []) + etcd.get("args", [])))


@lru_cache(maxsize=8)  # a pass asks about the same members many times
def _flags_in(command: str) -> dict[str, str]:
    return dict(_FLAG.findall(command))


def serves_v2(pod_spec: Json) -> bool:
    """etcd 3.5 keeps the keys of its v2 API outside the database, so no snapshot has them."""
    return etcd_flags(pod_spec).get("enable-v2", "false").lower() in ("", "1", "t", "true")


def open_ports(pod_spec: Json) -> frozenset[str]:
    """Those of `client` and `peer` that do not need a certificate. With trusted CAs, etcd always asks for one."""
    flags = etcd_flags(pod_spec)
    client_urls = flags.get("listen-client-urls", "http:") + flags.get("listen-client-http-urls", "")
    is_open = {
        "client": "http:" in client_urls or not flags.get("trusted-ca-file"),
        "peer": "http:" in flags.get("listen-peer-urls", "http:") or not flags.get("peer-trusted-ca-file"),
    }
    return frozenset(filter(is_open.get, is_open))


def known_quota(pod_spec: Json, state: MemberState | None) -> int | None:
    """0 stands for none. None means unknown: etcd 3.5 does not report its quota, and its Pod may not show it."""
    if state and state.quota:
        return max(0, state.quota)
    flags = etcd_flags(pod_spec)
    if "config-file" in flags:  # etcd then ignores every other flag and variable
        return None
    if "quota-backend-bytes" not in flags:
        return _DEFAULT_QUOTA if _shows_every_flag(pod_spec) else None
    if not re.fullmatch(r"-?[0-9]{1,19}", flags["quota-backend-bytes"]):
        return None
    return max(0, int(flags["quota-backend-bytes"]) or _DEFAULT_QUOTA)


def quota_of(pod_spec: Json, state: MemberState | None) -> int:
    """The least quota for a member that joins or replaces this one. Where that is unknown, it is etcd's default."""
    quota = known_quota(pod_spec, state)
    return _DEFAULT_QUOTA if quota is None else quota


def _shows_every_flag(pod_spec: Json) -> bool:
    """A script or a ConfigMap can give etcd more than the Pod shows."""
    etcd = etcd_container(pod_spec)
    if not pod_spec or etcd.get("envFrom"):
        return False
    words = " ".join(etcd.get("command", []) + etcd.get("args", [])).split()
    return not etcd.get("command") or any(word.rpartition("/")[2] == "etcd" for word in words)


def data_volume(pod_spec: Json) -> Json:
    names = [m["name"] for m in etcd_container(pod_spec).get("volumeMounts", []) if m["mountPath"] == VOLUME_PATH]
    return next((volume for volume in pod_spec.get("volumes", []) if volume["name"] in (names or ["data"])), {})
