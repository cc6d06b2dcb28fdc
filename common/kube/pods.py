"""Finds etcd in a cluster's Pods."""

import re
from collections.abc import Iterable

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import CLIENT_PORT
from common.etcd.client import Access, Endpoint
from common.etcd.target import Target, TargetMember


def container_status(pod: Json, name: str) -> Json:
    status = pod.get("status", {})
    containers = status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
    return next((container for container in containers if container["name"] == name), {})


def pod_address(pod: Json, port: int) -> str | None:
    ip = pod.get("status", {}).get("podIP")
    return ip and (f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}")


def target_of(cluster: Cluster, pods: Iterable[Json], access: Access) -> Target:
    return Target(tuple(_member(cluster, pod, access) for pod in pods), access)


def _member(cluster: Cluster, pod: Json, access: Access) -> TargetMember:
    declared = cluster.declared_identity(pod["metadata"]["name"])
    recorded, endpoints = cluster.status.record.identity(declared), []
    # The Pod's address spares us stale DNS. The certificate is still checked against the member's own name.
    if (address := pod_address(pod, CLIENT_PORT)) and "terminated" in container_status(pod, "gate").get("state", {}):
        # A member that has restarted since it was recorded has the URL from the spec.
        for url in dict.fromkeys((declared.client_url, recorded.client_url)):
            if parts := re.fullmatch(r"http(s?)://([-.a-zA-Z0-9]{1,253}):[0-9]+", url):
                endpoints.append(Endpoint(address, parts[2], access if parts[1] else Access(password=access.password)))
    process, terminating = container_status(pod, "etcd").get("containerID", ""), "deletionTimestamp" in pod["metadata"]
    return TargetMember(declared.name, tuple(endpoints), declared.peer_url, recorded.id, process, terminating)
