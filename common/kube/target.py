"""Finds a cluster's members in Pods of its own namespace. No other address is ever dialled."""

import re
from collections.abc import Iterable
from dataclasses import replace

from common.api.cluster import Cluster
from common.api.metadata import invalid
from common.api.model import Json
from common.api.names import CLIENT_PORT
from common.api.record import Record
from common.api.spec import ExternalPods
from common.errors import SpecError
from common.etcd.endpoint import Access, Endpoint
from common.etcd.target import Target, TargetMember
from common.kube.client import Kube, selector_text
from common.kube.pods import container_status, etcd_container, etcd_flags, is_ready, lacks_gate, pod_address

_MOST_PODS = 20


async def list_external_pods(kube: Kube, cluster: Cluster, record: Record) -> list[Json]:
    """Raises SpecError. No watch tells of these, and an address may pass to another tenant's Pod, so keep no list."""
    if not (wanted := cluster.external_pods(record)):
        return []
    field, pods = f"spec.{'external' if cluster.spec.external else 'bootstrap.join'}.podSelector", []
    if faults := invalid("labels", wanted.labels):
        raise SpecError(field, min(faults.values()))
    async for pod in kube.each("Pod", cluster.namespace, selector_text(wanted.labels)):
        of_a_job = any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", []))
        if not (of_a_job or _is_own(cluster, pod)):
            pods.append(pod)
        if len(pods) > _MOST_PODS:
            raise SpecError(field, f"it matches more than {_MOST_PODS} Pods")
    return pods


def _is_own(cluster: Cluster, pod: Json) -> bool:
    return not cluster.spec.external and cluster.selector.items() <= pod["metadata"].get("labels", {}).items()


def target_of(cluster: Cluster, record: Record, pods: Iterable[Json], access: Access) -> Target:
    """Only the spec says where to connect and whom to believe, because a tenant can edit the record."""
    external, names = cluster.external_pods(record), {member.name for member in cluster.declared_members}
    members = [
        _external_member(external, pod, _declared_access(cluster, access), _expected_id(cluster, record, pod))
        if external and not _is_own(cluster, pod)
        else _member(cluster, pod, access)
        for pod in pods
        if pod["metadata"]["name"] in names or (external and not _is_own(cluster, pod))
    ]
    return Target(tuple(members), access)


def _declared_access(cluster: Cluster, access: Access) -> Access:
    """Only our own members can still need a certificate that the spec has dropped."""
    is_dropped = cluster.status.record.tls.server_secret and not cluster.tls.server_secret
    return access.without_tls if is_dropped else access


def _expected_id(cluster: Cluster, record: Record, pod: Json) -> str:
    """A restore by hand gives a new ID. But the Pod of a lost node keeps an address that may pass to someone else."""
    return record.join.cluster_id if record.join else "" if is_ready(pod) else cluster.status.cluster_id


def _member(cluster: Cluster, pod: Json, access: Access) -> TargetMember:
    identity, endpoint = cluster.declared_identity(pod["metadata"]["name"]), None
    may_run = "terminated" in container_status(pod, "gate").get("state", {}) or lacks_gate(pod["spec"])
    # The Pod's address spares us stale DNS. The certificate is still checked against the member's own name.
    if may_run and (address := pod_address(pod, CLIENT_PORT)):
        plain = access.ca and etcd_flags(pod["spec"]).get("advertise-client-urls", "").startswith("http:")
        endpoint = Endpoint(address, cluster.host(identity.name), access.without_tls if plain else access)
    return _target_member(pod, endpoint, identity.peer_url)


def _external_member(external: ExternalPods, pod: Json, access: Access, cluster_id: str) -> TargetMember:
    address = pod.get("status", {}).get("phase") == "Running" and pod_address(pod, external.port)
    endpoint = Endpoint(address, external.server_name or _dns_name(pod), access) if address else None
    return replace(_target_member(pod, endpoint), cluster_id=cluster_id)


def _target_member(pod: Json, endpoint: Endpoint | None, peer_url: str = "") -> TargetMember:
    process = container_status(pod, etcd_container(pod["spec"])["name"]).get("containerID", "")
    return TargetMember(pod["metadata"]["name"], endpoint, peer_url, process, "deletionTimestamp" in pod["metadata"])


def _dns_name(pod: Json) -> str:
    """Its name under a headless Service, with the cluster's domain if etcd advertises it that way."""
    spec = pod["spec"]
    if spec.get("hostNetwork") or not (spec.get("hostname") and spec.get("subdomain")):
        return ""
    domain = re.search(r"\.svc(\.[-.a-z0-9]{1,100}):", etcd_flags(spec).get("advertise-client-urls", ""))
    return f"{spec['hostname']}.{spec['subdomain']}.{pod['metadata']['namespace']}.svc{domain[1] if domain else ''}"
