"""The StatefulSet. It is Parallel and OnDelete, so the planner chooses who starts and who restarts."""

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import GROUP
from common.api.record import Record
from common.digest import digest
from common.kube.credentials import Credentials
from common.kube.merge import strategic_merge
from controllers.cluster.resources.pod import pod_template, with_gate_image

LINEAGE = f"{GROUP}/lineage"
CLAIM_TEMPLATE = f"{GROUP}/claim-template"
"""A hash of the claim template, which can change only by recreating the StatefulSet."""


def stateful_set(cluster: Cluster, record: Record, credentials: Credentials) -> Json:
    pvcs = [_claim_template(cluster, record)] if cluster.spec.is_persistent else []
    return _stateful_set(cluster, record, pod_template(cluster, record, credentials), pvcs, digest(pvcs))


def with_template(cluster: Cluster, record: Record, found: Json, template: Json) -> Json:
    """The StatefulSet that was `found`, with one of its earlier Pod templates. This needs no valid spec."""
    pvcs = found["spec"].get("volumeClaimTemplates", [])
    pvcs_hash = found["metadata"].get("annotations", {}).get(CLAIM_TEMPLATE, "")
    return _stateful_set(cluster, record, with_gate_image(template, record.gate_image), pvcs, pvcs_hash)


def _stateful_set(cluster: Cluster, record: Record, template: Json, pvcs: list[Json], pvcs_hash: str) -> Json:
    metadata = cluster.child_metadata(cluster.name)
    metadata["annotations"][CLAIM_TEMPLATE] = pvcs_hash
    metadata["ownerReferences"][0]["blockOwnerDeletion"] = True  # a foreground deletion waits for the Pods
    spec = {
        "replicas": replicas(record),
        "serviceName": cluster.headless_name,
        "selector": {"matchLabels": cluster.selector},
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "OnDelete"},
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
        "template": template,
        "volumeClaimTemplates": pvcs,
    }
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec}


def replicas(record: Record) -> int:
    is_promoted = record.standby and (record.standby.has_pods or record.has_open_restore)
    return 0 if record.asleep and not is_promoted else record.size


def _claim_template(cluster: Cluster, record: Record) -> Json:
    template = cluster.spec.storage.volume_claim_template
    annotations = template.metadata.annotations | {LINEAGE: record.lineage}
    accepted = {"storageClassName": record.storage_class, "resources": {"requests": {"storage": record.volume_size}}}
    return {
        "metadata": {"name": record.claim, "labels": template.metadata.labels, "annotations": annotations},
        "spec": strategic_merge({"accessModes": ["ReadWriteOnce"]} | template.spec, accepted),
    }
