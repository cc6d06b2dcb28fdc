"""Lists the writes that would make the Kubernetes objects equal to what the spec and the record call for."""

from functools import partial

from common.api.cluster import Cluster
from common.api.metadata import declared, invalid, never_pruned
from common.api.model import Json
from common.api.names import ORDINALS, SERVING
from common.api.record import Record
from common.api.status import Status
from common.errors import SpecError
from common.kube.quantity import parse_quantity
from controllers.cluster.observe.inventory import PVC_KIND, Inventory
from controllers.cluster.observe.revisions import template_hash
from controllers.cluster.observe.writes import Outcomes, Writes
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.rollout import volumes
from controllers.cluster.plan.state import Blocker, ObservedState
from controllers.cluster.resources.apply import apply
from controllers.cluster.resources.budget import budget
from controllers.cluster.resources.config_map import RECORD, config_map, config_map_name, stored_record
from controllers.cluster.resources.labels import copied, metadata_patch
from controllers.cluster.resources.lease import lease
from controllers.cluster.resources.pod import GATE_IMAGE, live_metadata, with_gate_image
from controllers.cluster.resources.services import client_service, headless_service
from controllers.cluster.resources.stateful_set import LINEAGE, replicas
from controllers.runtime.context import Context


def check_storage(inventory: Inventory, record: Record) -> None:
    if not (inventory.cluster.spec.is_persistent or record.epoch) and (left := inventory.pvcs_with_data):
        advice = "Create this EtcdCluster again with persistence, or delete those PVCs"
        raise SpecError("spec.storage", f"an emptyDir would start empty beside the data in {', '.join(left)}. {advice}")


def list_safeguards(ctx: Context, inventory: Inventory, observed: ObservedState) -> Writes:
    """The writes that come before all others. `list_writes` has them too, and reports one that is refused."""
    cluster = ctx.cluster
    writes = Writes(ctx.clock, ctx.state(Outcomes))
    if _reads_spec_differently(cluster, observed.record) and not observed.unreadable_record:
        writes.calls.append(("EtcdCluster", partial(ctx.report, Status(record=observed.record))))
    if cluster.spec.storage.when_deleted == "Delete" or observed.aenix:
        return writes
    # With our owner reference, a PVC would go with the EtcdCluster.
    for pvc in filter(None, map(inventory.pvc, ORDINALS)):
        owners = pvc["metadata"].get("ownerReferences", [])
        others = [owner for owner in owners if owner["uid"] != cluster.uid]
        if others != owners:
            patch = {"metadata": {"ownerReferences": others, "resourceVersion": pvc["metadata"]["resourceVersion"]}}
            writes.want({}, pvc, partial(ctx.kube.patch, pvc, patch), "retain")
    return writes


def _reads_spec_differently(cluster: Cluster, record: Record) -> bool:
    """The spec is read with the copy of the record that status has."""
    return record.inherited != cluster.status.record.inherited or cluster.tls_choice(record).accepted != cluster.tls


def list_writes(ctx: Context, inventory: Inventory, observed: ObservedState, stateful_set: Json | None) -> Writes:
    """There is no `stateful_set` while the spec is wrong, or before the record has a version."""
    cluster = ctx.cluster
    record = observed.record
    writes = Writes(ctx.clock, ctx.state(Outcomes))
    if cluster.spec.external:
        return writes
    own = [headless_service(cluster), lease(cluster)]
    labelled = not (record.adopting and any(SERVING not in pod["metadata"]["labels"] for pod in inventory.own_pods))
    service = client_service(cluster, record, labelled)
    disruption_budget = budget(cluster, record)
    # Members that exist can do without these two. Before there are any, a name that is taken may be a mistake.
    needed = own if record.epoch else [*own, *filter(None, (service, disruption_budget))]
    names = [("StatefulSet", cluster.name), ("ConfigMap", config_map_name(cluster)), *map(_key, needed)]
    for key in (*names, *(("Pod", member.name) for member in observed.members if member.pod)):
        if key in inventory.objects and not inventory.is_ours(inventory.objects[key]):
            return Writes(ctx.clock, foreign_object=" ".join(key))
    if observed.aenix:
        return writes

    for field, part, given in declared(cluster.raw.get("spec", {})):
        if faults := invalid(part, given):
            writes.blockers.append(Blocker("InvalidSpec", f"{field}: {min(faults.values())}."))
    # Before there is data, the report at the end of the pass will do.
    if record.epoch and cluster.status.record != record:
        writes.calls.append(("EtcdCluster", partial(ctx.report, Status(record=record))))
    state = config_map(cluster, record)
    for member in observed.members:
        for found, patch in _member_patches(ctx, inventory, observed, member, state["metadata"]["annotations"][RECORD]):
            if patch:
                version = {"resourceVersion": found["metadata"]["resourceVersion"]} if found["kind"] == PVC_KIND else {}
                writes.want(patch, found, partial(ctx.kube.patch, found, {"metadata": patch | version}))
    _want_expansions(ctx, inventory, observed, writes)
    for body in (state, *own) if record.version else own:
        _want(ctx, inventory, writes, body)
    _want_side_object(ctx, inventory, writes, "Service", service)
    _want_side_object(ctx, inventory, writes, "PodDisruptionBudget", disruption_budget)
    if not (stateful_set and _want(ctx, inventory, writes, stateful_set)):
        _keep_stateful_set(ctx, inventory, record, writes)
    elif record.kept_template and template_hash(stateful_set) == record.kept_template.template:
        writes.stuck_template = record.kept_template.template
    return writes


def _key(body: Json) -> tuple[str, str]:
    return body["kind"], body["metadata"]["name"]


def _want(ctx: Context, inventory: Inventory, writes: Writes, body: Json) -> bool:
    found = inventory.objects.get(_key(body))
    return writes.want(body, found, partial(apply, ctx, body, found), "write")


def _want_expansions(ctx: Context, inventory: Inventory, observed: ObservedState, writes: Writes) -> None:
    size = observed.record.volume_size
    patch = {"spec": {"resources": {"requests": {"storage": size}}}}
    for member in volumes.expanding(observed):
        found = inventory.pvc(member.ordinal)
        if found and member.pvc and member.pvc.request < parse_quantity(size):
            writes.want(patch, found, partial(ctx.kube.patch, found, patch), "expand")


def _want_side_object(ctx: Context, inventory: Inventory, writes: Writes, kind: str, body: Json | None) -> None:
    """Wants an object that members can do without. After a rename, the old one is deleted once the new one exists."""
    key = _key(body) if body else ("", "")
    headless = ("Service", ctx.cluster.headless_name)
    found = inventory.objects.get(key)
    if key == headless:
        why = "spec.serviceTemplate.metadata.name: the headless Service has that name."
        writes.blockers.append(Blocker("InvalidSpec", why))
    elif found and not inventory.is_ours(found):
        why = f"{' '.join(key)} exists and was not made by this operator. Delete it, or choose another name."
        writes.blockers.append(Blocker("ForeignObject", why))
    elif not body or (_want(ctx, inventory, writes, body) and found):
        for other, old in inventory.objects.items():
            unwanted = other[0] == kind and other not in (key, headless) and inventory.is_ours(old)
            if unwanted and "deletionTimestamp" not in old["metadata"]:
                writes.want({}, old, partial(ctx.kube.delete, old), "delete")


def _keep_stateful_set(ctx: Context, inventory: Inventory, record: Record, writes: Writes) -> None:
    """The StatefulSet cannot be rendered or is refused. Healing needs only its size and today's gate."""
    found = inventory.objects.get(("StatefulSet", ctx.cluster.name))
    if inventory.has_aenix_stateful_set:  # it would start Pods without a gate
        writes.blockers.append(Blocker("ObjectRefused", "The StatefulSet is still the aenix operator's.", "everything"))
    elif found and "deletionTimestamp" not in found["metadata"]:
        writes.stuck_template = template_hash(found)
        _want_gate_image(ctx, found, record, writes)
        if record.epoch and found["spec"]["replicas"] != replicas(record):
            size = {"spec": {"replicas": replicas(record)}}
            writes.want(size, found, partial(ctx.kube.patch, found, size), "scale")
    elif record.epoch:
        writes.blockers.append(Blocker("ObjectRefused", "No member is changed without the StatefulSet.", "everything"))


def _want_gate_image(ctx: Context, found: Json, record: Record, writes: Writes) -> None:
    template = found["spec"]["template"]
    if template["metadata"].get("annotations", {}).get(GATE_IMAGE) in (None, record.gate_image):
        return
    writes.has_old_gate_image = True
    version = {"resourceVersion": found["metadata"]["resourceVersion"]}
    patch = {"spec": {"template": with_gate_image(template, record.gate_image)}}
    writes.want(patch, found, partial(ctx.kube.patch, found, patch | {"metadata": version}))


def _member_patches(
    ctx: Context, inventory: Inventory, observed: ObservedState, member: Member, encoded_record: str
) -> list[tuple[Json, Json]]:
    cluster = ctx.cluster
    patches = []
    if pod := inventory.pod(member.ordinal):
        patch = metadata_patch(pod["metadata"], live_metadata(cluster))
        if observed.record.adopting and SERVING not in pod["metadata"]["labels"]:
            patch["labels"] = patch.get("labels", {}) | {SERVING: "true"}
        patches.append((pod, patch))
    pvc = inventory.pvc(member.ordinal)
    if not pvc or "deletionTimestamp" in pvc["metadata"]:
        return patches
    annotations = pvc["metadata"].get("annotations", {})
    if _may_store_record(observed, member, stored_record(pvc)):
        template = cluster.spec.storage.volume_claim_template.metadata
        labels = cluster.spec.labels | template.labels | cluster.selector
        wanted = copied(labels, cluster.spec.annotations | template.annotations)
        wanted["annotations"][RECORD] = encoded_record
        wanted["annotations"] |= never_pruned(annotations | wanted["annotations"])
        patch = metadata_patch(pvc["metadata"], wanted)
        before = pvc["metadata"].get("ownerReferences", [])
        owners = [owner for owner in before if owner["kind"] != "EtcdCluster"]
        if cluster.spec.storage.when_deleted == "Delete":
            owners.append(cluster.owner_reference)
        patch |= {"ownerReferences": owners} if owners != before else {}
        patches.append((pvc, patch))
    elif observed.has_foreign_data(member) and LINEAGE in annotations:
        patches.append((pvc, {"annotations": {LINEAGE: None}}))  # we made the PVC, but not what it was bound to
    elif cluster.selector.items() <= pvc["metadata"].get("labels", {}).items():
        protection = never_pruned(annotations)  # our labels expose it, whoever's data it holds
        if not protection.items() <= annotations.items():
            patches.append((pvc, {"annotations": protection}))
    return patches


def _may_store_record(observed: ObservedState, member: Member, copy: Record | None) -> bool:
    """A PVC gets our record once its gate has found no foreign data on it."""
    if member.gate:
        return not observed.has_foreign_data(member)
    return bool(copy and copy.lineage == observed.record.lineage) or bool(member.pod and member.pod.past_gate)
