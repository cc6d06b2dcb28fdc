"""Keeps the Kubernetes objects equal to what the spec and the record call for."""

from functools import partial

from common.errors import SpecError
from common.kube import KubeError
from common.metadata import declared, invalid
from common.model import Json
from common.names import PLACES
from common.record import Record
from controllers.cluster.inventory import CLAIM, Inventory
from controllers.cluster.objects.budget import budget
from controllers.cluster.objects.config_map import RECORD, config_map, config_map_name, encode, stored_record
from controllers.cluster.objects.labels import copied, metadata_patch
from controllers.cluster.objects.lease import lease
from controllers.cluster.objects.pod import TEMPLATE, live_metadata
from controllers.cluster.objects.services import client_service, headless_service
from controllers.cluster.objects.stateful_set import CLAIM_TEMPLATE, LINEAGE, replicas
from controllers.cluster.picture import Member, Picture, Refusal
from controllers.cluster.repairs import Repairs
from controllers.runtime.context import Context

_NOT_YET = {"metadata": {"resourceVersion": "1"}}
"""An apply at this version can create an object, and conflicts with any that exists."""
_BUDGET_FORMS = ("minAvailable", "maxUnavailable")


def check_storage(inventory: Inventory, record: Record) -> None:
    if not (inventory.cluster.spec.is_persistent or record.epoch) and (left := inventory.claims_with_data):
        way = "Make this EtcdCluster again with persistence, or delete the claims"
        raise SpecError("spec.storage", f"an emptyDir would start empty beside the data in {', '.join(left)}. {way}")


def list_repairs(context: Context, inventory: Inventory, picture: Picture, stateful_set: Json | None) -> Repairs:
    """There is no `stateful_set` while the spec is wrong, or before the record has a version."""
    cluster, record, repairs = context.cluster, picture.record, Repairs(context.notes.setdefault("outcomes", {}))
    own = [headless_service(cluster), lease(cluster)]
    service, disruption_budget = client_service(cluster), budget(cluster, record)
    # Members that exist can do without these two. Before there are any, a name that is taken may be a mistake.
    needed = own if record.epoch else [*own, *filter(None, (service, disruption_budget))]
    names = [("StatefulSet", cluster.name), ("ConfigMap", config_map_name(cluster)), *map(_key, needed)]
    for key in (*names, *(("Pod", member.name) for member in picture.members if member.pod)):
        if key in inventory.objects and not inventory.is_ours(inventory.objects[key]):
            return Repairs(foreign_object=" ".join(key))

    for field, part, given in declared(cluster.raw.get("spec", {})):
        if faults := invalid(part, given):
            repairs.refusals.append(Refusal("InvalidSpec", f"{field}: {min(faults.values())}."))
    if record.epoch and cluster.status.record != record:  # before there is data, the pass's own report will do
        repairs.calls.append(("EtcdCluster", partial(context.report, {"record": record.dump()})))
    for member in picture.members:
        for found, patch in _member_patches(context, inventory, picture, member):
            if patch:
                version = {"resourceVersion": found["metadata"]["resourceVersion"]} if found["kind"] == CLAIM else {}
                repairs.want(patch, found, partial(context.kube.patch, found, {"metadata": patch | version}))
    for body in (config_map(cluster, record), *own) if record.version else own:
        _want(context, inventory, repairs, body)
    _want_side_object(context, inventory, repairs, "Service", service)
    _want_side_object(context, inventory, repairs, "PodDisruptionBudget", disruption_budget)
    if not (stateful_set and _want(context, inventory, repairs, stateful_set)):
        _keep_stateful_set(context, inventory, record, repairs)
    return repairs


def _key(body: Json) -> tuple[str, str]:
    return body["kind"], body["metadata"]["name"]


def _want(context: Context, inventory: Inventory, repairs: Repairs, body: Json) -> bool:
    found = inventory.objects.get(_key(body))
    return repairs.want(body, found, partial(apply, context, body, found), "write")


def _want_side_object(context: Context, inventory: Inventory, repairs: Repairs, kind: str, body: Json | None) -> None:
    """One that is renamed goes only when its successor is there."""
    key, headless = _key(body) if body else ("", ""), ("Service", context.cluster.headless_name)
    found = inventory.objects.get(key)
    if key == headless:
        why = "spec.serviceTemplate.metadata.name: the headless Service has that name."
        repairs.refusals.append(Refusal("InvalidSpec", why))
    elif found and not inventory.is_ours(found):
        why = f"{' '.join(key)} exists and was not made by this operator; it is left alone."
        repairs.refusals.append(Refusal("ForeignObject", why))
    elif not body or (_want(context, inventory, repairs, body) and found):
        for other, old in inventory.objects.items():
            unwanted = other[0] == kind and other not in (key, headless) and inventory.is_ours(old)
            if unwanted and "deletionTimestamp" not in old["metadata"]:
                repairs.want({}, old, partial(context.kube.delete, old), "delete")


def _keep_stateful_set(context: Context, inventory: Inventory, record: Record, repairs: Repairs) -> None:
    """It cannot be rendered or is refused. Healing needs no more of it than its size."""
    found = inventory.objects.get(("StatefulSet", context.cluster.name))
    if found and "deletionTimestamp" not in found["metadata"]:
        repairs.standing_template = found["spec"]["template"]["metadata"].get("annotations", {}).get(TEMPLATE, "")
        if record.epoch and found["spec"]["replicas"] != replicas(record):
            size = {"spec": {"replicas": replicas(record)}}
            repairs.want(size, found, partial(context.kube.patch, found, size), "scale")
    elif record.epoch:
        repairs.refusals.append(Refusal("ObjectRefused", "Without the StatefulSet no member is changed.", "everything"))


async def retain_claims(context: Context, inventory: Inventory) -> bool:
    """True if it changed one. This waits for nothing: the EtcdCluster may be deleted next, and would take them."""
    if context.cluster.spec.storage.when_deleted == "Delete":
        return False
    changed = False
    for claim in filter(None, map(inventory.claim, PLACES)):
        owners, version = claim["metadata"].get("ownerReferences", []), claim["metadata"]["resourceVersion"]
        if (others := [owner for owner in owners if owner["uid"] != context.cluster.uid]) != owners:
            patch = {"metadata": {"ownerReferences": others, "resourceVersion": version}}
            try:
                context.wrote(CLAIM, await context.kube.patch(claim, patch))
                changed = True
            except KubeError as error:
                if not error.refused:  # `list_repairs` names a refusal
                    raise
    return changed


async def save_record(context: Context, inventory: Inventory, record: Record) -> Json | None:
    """Fails if anyone else has saved one since the inventory was taken."""
    body = config_map(context.cluster, record.model_copy(update={"serial": record.serial + 1}))
    return await apply(context, body, inventory.config_map or _NOT_YET)


async def apply(context: Context, body: Json, found: Json | None) -> Json | None:
    kind = body["kind"]
    if found and kind == "StatefulSet" and _needs_making_anew(body, found):
        if "deletionTimestamp" not in found["metadata"]:
            # A trial under another name first: a refused template must not leave the Pods without a StatefulSet.
            metadata = {"generateName": "trial-", "namespace": context.cluster.namespace}
            await context.kube.create(body | {"metadata": metadata}, dryRun="All")
            await context.kube.delete(found, propagationPolicy="Orphan")
        return None
    # Applying cannot take away the other form of a budget, which someone else has put there.
    if found and (
        other := {key: None for key in _BUDGET_FORMS if key in found.get("spec", {}).keys() - body.get("spec", {})}
    ):
        found = await context.kube.patch(found, {"spec": other})
    version = {"resourceVersion": found["metadata"]["resourceVersion"]} if found and kind != "Lease" else {}
    return await context.kube.apply(body | {"metadata": body["metadata"] | version}, context.owner.manager)


def _needs_making_anew(body: Json, found: Json) -> bool:
    wanted = body["metadata"]["annotations"][CLAIM_TEMPLATE]
    return (
        "deletionTimestamp" in found["metadata"]
        or found["metadata"].get("annotations", {}).get(CLAIM_TEMPLATE) != wanted
    )


def _member_patches(
    context: Context, inventory: Inventory, picture: Picture, member: Member
) -> list[tuple[Json, Json]]:
    cluster, patches = context.cluster, []
    if pod := inventory.pod(member.ordinal):
        patches.append((pod, metadata_patch(pod["metadata"], live_metadata(cluster))))
    claim = inventory.claim(member.ordinal)
    if claim and "deletionTimestamp" not in claim["metadata"] and _may_stamp(picture, member, stored_record(claim)):
        template = cluster.spec.storage.volume_claim_template.metadata
        wanted = copied(
            cluster.spec.labels | template.labels | cluster.selector, cluster.spec.annotations | template.annotations
        )
        wanted["annotations"][RECORD] = encode(picture.record)
        patch = metadata_patch(claim["metadata"], wanted)
        before = claim["metadata"].get("ownerReferences", [])
        owners = [owner for owner in before if owner["kind"] != "EtcdCluster"]
        if cluster.spec.storage.when_deleted == "Delete":
            owners.append(cluster.owner_reference)
        patch |= {"ownerReferences": owners} if owners != before else {}
        patches.append((claim, patch))
    elif claim and picture.has_foreign_data(member) and LINEAGE in claim["metadata"].get("annotations", {}):
        patches.append((claim, {"annotations": {LINEAGE: None}}))  # we made the claim, but not what it was bound to
    return patches


def _may_stamp(picture: Picture, member: Member, copy: Record | None) -> bool:
    """A claim becomes ours on the word of its gate."""
    if member.finding:
        return not picture.has_foreign_data(member)
    return bool(copy and copy.lineage == picture.record.lineage) or bool(member.pod and member.pod.past_gate)
