"""Keeps the Kubernetes objects equal to what the spec and the record call for."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from common.access import Credentials
from common.cluster import digest
from common.errors import SpecError
from common.kube import KubeError
from common.model import Json
from common.names import PLACES
from common.record import Record
from controllers.cluster.inventory import CLAIM, Inventory
from controllers.cluster.objects.budget import budget
from controllers.cluster.objects.config_map import RECORD, config_map, config_map_name, encode, stored_record
from controllers.cluster.objects.labels import copied, metadata_patch
from controllers.cluster.objects.lease import lease
from controllers.cluster.objects.pod import live_metadata
from controllers.cluster.objects.services import client_service, headless_service
from controllers.cluster.objects.stateful_set import CLAIM_TEMPLATE, LINEAGE, stateful_set
from controllers.cluster.picture import Member, Picture
from controllers.runtime.context import Context

_NOT_YET = {"metadata": {"resourceVersion": "1"}}
"""An apply at this version can create an object, and conflicts with any that exists."""
_BUDGET_FORMS = ("minAvailable", "maxUnavailable")
_SOURCES = {"StatefulSet": "spec.podTemplate or spec.storage", "Service": "spec.serviceTemplate"}
_SOURCES |= {"PodDisruptionBudget": "spec.podDisruptionBudgetTemplate"}


@dataclass
class Repairs:
    calls: list[tuple[str, Callable[[], Awaitable[Json | None]]]] = field(default_factory=list)
    """Each with the kind that it writes."""
    foreign_object: str = ""
    refused: str = ""


def list_repairs(context: Context, inventory: Inventory, picture: Picture, credentials: Credentials) -> Repairs:
    """Raises SpecError."""
    cluster, record, repairs = context.cluster, picture.record, Repairs()
    wanted = [headless_service(cluster), client_service(cluster), budget(cluster, record), lease(cluster)]
    wanted = (
        [config_map(cluster, record), *wanted, stateful_set(cluster, record, credentials)] if record.version else wanted
    )
    by_name = {(body["kind"], body["metadata"]["name"]): body for body in wanted if body}
    if cluster.service_name == cluster.headless_name:
        raise SpecError("spec.serviceTemplate.metadata.name", "the headless Service has that name")
    if not (cluster.spec.is_persistent or record.epoch) and (left := inventory.claims_with_data):
        way = "Make this EtcdCluster again with persistence, or delete the claims"
        raise SpecError("spec.storage", f"an emptyDir would start empty beside the data in {', '.join(left)}. {way}")

    members = [("Pod", member.name) for member in picture.members if member.pod]
    for key in (("StatefulSet", cluster.name), ("ConfigMap", config_map_name(cluster)), *by_name, *members):
        if key in inventory.objects and not inventory.is_ours(inventory.objects[key]):
            return Repairs(foreign_object=" ".join(key))

    if record.epoch and cluster.status.record != record:  # before there is data, the pass's own report will do
        repairs.calls.append(("EtcdCluster", partial(context.report, {"record": record.dump()})))
    for member in picture.members:
        for found, patch in _member_patches(context, inventory, picture, member):
            if patch:
                repairs.calls.append((found["kind"], partial(context.kube.patch, found, {"metadata": patch})))
    for key, body in by_name.items():
        existing = inventory.objects.get(key)
        fingerprint, refusal = context.notes.get(str(key), ("", ""))
        if fingerprint != _fingerprint(body, existing):
            repairs.calls.append((body["kind"], partial(apply, context, body, existing)))
        else:
            repairs.refused = repairs.refused or refusal
    for key, found in inventory.objects.items():
        unwanted = key[0] in ("Service", "PodDisruptionBudget") and key not in by_name and inventory.is_ours(found)
        if unwanted and "deletionTimestamp" not in found["metadata"]:
            repairs.calls.append((found["kind"], partial(context.kube.delete, found)))
    return repairs


async def retain_claims(context: Context, inventory: Inventory) -> bool:
    """True if it changed one. This waits for nothing: the EtcdCluster may be deleted next, and would take them."""
    if context.cluster.spec.storage.when_deleted == "Delete":
        return False
    changed = False
    for claim in filter(None, map(inventory.claim, PLACES)):
        owners, version = claim["metadata"].get("ownerReferences", []), claim["metadata"]["resourceVersion"]
        if (others := [owner for owner in owners if owner["uid"] != context.cluster.uid]) != owners:
            patch, changed = {"metadata": {"ownerReferences": others, "resourceVersion": version}}, True
            context.wrote(CLAIM, await context.kube.patch(claim, patch))
    return changed


async def save_record(context: Context, inventory: Inventory, record: Record) -> Json | None:
    """Fails if anyone else has saved one since the inventory was taken."""
    body = config_map(context.cluster, record.model_copy(update={"serial": record.serial + 1}))
    return await apply(context, body, inventory.config_map or _NOT_YET)


async def apply(context: Context, body: Json, found: Json | None) -> Json | None:
    kind, name, manager = body["kind"], body["metadata"]["name"], context.owner.manager
    try:
        if found and kind == "StatefulSet" and _needs_making_anew(body, found):
            if "deletionTimestamp" not in found["metadata"]:
                # A trial under another name first: a refused template must not leave the Pods without a StatefulSet.
                await context.kube.create(
                    body | {"metadata": {"generateName": "trial-", "namespace": context.cluster.namespace}},
                    dryRun="All",
                )
                await context.kube.delete(found, propagationPolicy="Orphan")
            return None
        # Applying cannot take away the other form of a budget, which someone else has put there.
        if found and (
            other := {key: None for key in _BUDGET_FORMS if key in found.get("spec", {}).keys() - body.get("spec", {})}
        ):
            found = await context.kube.patch(found, {"spec": other})
        version = {"resourceVersion": found["metadata"]["resourceVersion"]} if found and kind != "Lease" else {}
        applied = await context.kube.apply(body | {"metadata": body["metadata"] | version}, manager)
    except KubeError as error:
        if error.status not in (400, 422) and "failed to create typed patch" not in str(error):
            raise
        refusal = SpecError(_SOURCES.get(kind, "spec.labels or spec.annotations"), str(error))
        if kind in ("ConfigMap", "StatefulSet"):
            raise refusal from None
        context.notes[str((kind, name))] = (_fingerprint(body, found), str(refusal))  # healing goes on without it
        return None
    context.notes[str((kind, name))] = (_fingerprint(body, applied), "")
    return applied


def _needs_making_anew(body: Json, found: Json) -> bool:
    wanted = body["metadata"]["annotations"][CLAIM_TEMPLATE]
    return (
        "deletionTimestamp" in found["metadata"]
        or found["metadata"].get("annotations", {}).get(CLAIM_TEMPLATE) != wanted
    )


def _fingerprint(body: Json, found: Json | None) -> str:
    """Changes when we want something else, or someone has edited the object.

    Comparing with what the API server made of our last apply spares us its defaults and its spellings.
    """
    if found is None:
        return digest(body)
    metadata = [found["metadata"].get(key) for key in ("uid", "labels", "ownerReferences", "deletionTimestamp")]
    contents = [found["metadata"].get("annotations"), found.get("spec"), found.get("data")]
    return digest([body, metadata, body["kind"] == "Lease" or contents])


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
        patches.append((claim, patch and patch | {"resourceVersion": claim["metadata"]["resourceVersion"]}))
    elif claim and picture.has_foreign_data(member) and LINEAGE in claim["metadata"].get("annotations", {}):
        patches.append((claim, {"annotations": {LINEAGE: None}}))  # we made the claim, but not what it was bound to
    return patches


def _may_stamp(picture: Picture, member: Member, copy: Record | None) -> bool:
    """A claim becomes ours on the word of its gate."""
    if member.finding:
        return not picture.has_foreign_data(member)
    return bool(copy and copy.lineage == picture.record.lineage) or bool(member.pod and member.pod.past_gate)
