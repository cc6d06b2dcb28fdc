"""Reads a cluster's Kubernetes objects, and finds the true record among its copies."""

import asyncio
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import partial

from common.api.cluster import Cluster, is_made_for
from common.api.model import Json
from common.api.names import GROUP, ORDINALS
from common.api.record import FORMAT, Record
from common.kube.pods import lacks_gate
from controllers.cluster.resources.config_map import RECORD, config_map_name, record_fault, stored_record
from controllers.runtime.context import Context

PVC_KIND = "PersistentVolumeClaim"
WATCHED = ("Pod", PVC_KIND, "StatefulSet", "Service", "ConfigMap", "PodDisruptionBudget")


@dataclass(frozen=True)
class Inventory:
    cluster: Cluster
    objects: dict[tuple[str, str], Json]
    """By kind and name: what has our labels, and whatever else has one of our names."""
    classes: dict[str, bool]
    claim: str = "data"
    """What the names of the PVCs begin with."""
    aenix_pods: Container[str] = ()
    """The names under which a Pod counts as a member's although the aenix operator made it."""

    def pod(self, ordinal: int) -> Json | None:
        return self.objects.get(("Pod", self.cluster.member_name(ordinal)))

    @property
    def own_pods(self) -> list[Json]:
        return [pod for pod in map(self.pod, ORDINALS) if pod and self.is_ours(pod)]

    def pvc(self, ordinal: int) -> Json | None:
        """Members on emptyDirs have none, whatever an earlier cluster of this name has left."""
        return self._named_pvc(ordinal) if self.cluster.spec.is_persistent else None

    def _named_pvc(self, ordinal: int) -> Json | None:
        return self.objects.get((PVC_KIND, f"{self.claim}-{self.cluster.member_name(ordinal)}"))

    @property
    def pvcs_with_data(self) -> list[str]:
        staying = (pvc for pvc in map(self._named_pvc, ORDINALS) if pvc and not self._is_going(pvc))
        recorded = [pvc for pvc in staying if (copy := stored_record(pvc)) and copy.epoch]
        left = [pvc for pvcs in self.aenix_pvcs.values() for pvc in pvcs.values()]
        return [pvc["metadata"]["name"] for pvc in (*recorded, *left)]

    @property
    def aenix_pvcs(self) -> dict[str, dict[int, Json]]:
        """By claim template and ordinal: the bound PVCs that have this cluster's labels, and that we did not make."""
        found: dict[str, dict[int, Json]] = {}
        for (kind, name), pvc in sorted(self.objects.items()):
            parts = re.fullmatch(rf"([-a-z0-9]{{1,63}})-{re.escape(self.cluster.name)}-([0-9])", name)
            if kind == PVC_KIND and parts and int(parts[2]) in ORDINALS and self._is_left_behind(pvc, parts[1]):
                found.setdefault(parts[1], {})[int(parts[2])] = pvc
        return found

    def _is_left_behind(self, pvc: Json, claim: str) -> bool:
        metadata = pvc["metadata"]
        if not self.cluster.selector.items() <= metadata.get("labels", {}).items():
            return False
        annotations = metadata.get("annotations", {})
        if RECORD in annotations or self._is_going(pvc):
            return False
        # Ours always have this name. One loses our annotations if its new volume turns out to hold someone's files.
        is_annotated = any(key.startswith(f"{GROUP}/") for key in annotations)
        may_be_ours = claim == "data" and (is_annotated or metadata["creationTimestamp"] >= self._created)
        return bool(pvc["spec"].get("volumeName")) and not may_be_ours

    @property
    def _created(self) -> str:
        return str(self.cluster.raw["metadata"]["creationTimestamp"])

    @property
    def config_map(self) -> Json | None:
        return self.objects.get(("ConfigMap", config_map_name(self.cluster)))

    @property
    def disruption_budget(self) -> Json | None:
        budgets = (found for (kind, _), found in self.objects.items() if kind == "PodDisruptionBudget")
        return next(filter(self.is_ours, budgets), None)

    def is_ours(self, found: Json) -> bool:
        """The made-for annotation names a cluster, and every namespace may have one of that name."""
        metadata = found["metadata"]
        listed = (found["kind"], metadata["name"]) in self.objects and metadata["namespace"] == self.cluster.namespace
        labelled = self.cluster.selector.items() <= metadata.get("labels", {}).items()
        adopted = found["kind"] == "Pod" and labelled and metadata["name"] in self.aenix_pods
        return listed and (adopted or is_made_for(metadata, self.cluster.owner_reference))

    @property
    def has_aenix_stateful_set(self) -> bool:
        found = self.objects.get(("StatefulSet", self.cluster.name))
        return bool(found and self.is_ours(found) and lacks_gate(found["spec"]["template"]["spec"]))

    def awaits_adoption(self, record: Record) -> bool:
        return record.unmanaged == "Aenix" or (self.has_aenix_stateful_set and not record.epoch)

    def _is_going(self, pvc: Json) -> bool:
        """It is being deleted, or will be with an earlier EtcdCluster of this name that had `whenDeleted: Delete`."""
        references = pvc["metadata"].get("ownerReferences", [])
        owners = [owner["uid"] for owner in references if owner["kind"] == "EtcdCluster"]
        return "deletionTimestamp" in pvc["metadata"] or owners not in ([], [self.cluster.uid])

    def _live_pvcs(self) -> list[Json]:
        return [pvc for ordinal in ORDINALS if (pvc := self.pvc(ordinal)) and not self._is_going(pvc)]

    def unreadable_record(self, in_status: Record) -> str:
        """A copy that cannot be read may be the newest, so it is neither passed over nor overwritten."""
        holders = [holder for holder in (self.config_map, *self._live_pvcs()) if holder]
        if (newest := max(copy.format for copy in (in_status, *map(stored_record, holders)) if copy)) > FORMAT:
            return f"The record has format {newest}, and this operator reads format {FORMAT}. Upgrade the operator."
        for holder in holders:
            if fault := record_fault(holder):
                it = f"{holder['kind']} {holder['metadata']['name']}"
                return (
                    f"The record on {it} cannot be read ({fault}). If a later operator wrote it, upgrade the operator."
                    f" If it was edited, drop this copy: kubectl -n {self.cluster.namespace} annotate {it} {RECORD}-"
                )
        return ""

    def record(self, in_status: Record) -> Record:
        """The newest copy of the record. A PVC of another lineage is ignored once the cluster has data of its own."""
        own = [copy for copy in (stored_record(self.config_map), in_status) if copy and copy.serial]
        on_pvcs = [copy for pvc in self._live_pvcs() if (copy := stored_record(pvc))]
        with_data = [copy for copy in own if copy.epoch] or [copy for copy in on_pvcs if copy.epoch]
        lineage = _newest(with_data or own or on_pvcs).lineage
        return _newest(copy for copy in (*own, *on_pvcs) if copy.lineage == lineage)


def _newest(copies: Iterable[Record]) -> Record:
    """In format 1, the copy in status left out the members and more."""
    return max(copies, key=lambda copy: (copy.serial, bool(copy.members)), default=Record())


def _claim(cluster: Cluster, objects: dict[tuple[str, str], Json]) -> str:
    """It is needed to find the PVCs, so any copy of the record may give it. It is fixed once there is data."""
    ours = {("ConfigMap", config_map_name(cluster))}
    # A PVC must have the name that its own copy gives it.
    copies = ((key, copy) for key, found in objects.items() if (copy := stored_record(found)) and copy.epoch)
    claims = (c.claim for key, c in copies if key in ours or key[1].rpartition("-")[0] == f"{c.claim}-{cluster.name}")
    if cluster.status.record.epoch:
        return cluster.status.record.claim
    without_data = stored_record(objects.get(("ConfigMap", config_map_name(cluster)))) or cluster.status.record
    return next(claims, without_data.claim)


async def take_inventory(ctx: Context) -> tuple[Inventory, Record]:
    if ctx.cluster.spec.external:  # objects with our names may well be that etcd's own
        return Inventory(ctx.cluster, {}, {}), ctx.cluster.status.record
    inventory = await _read(ctx)
    record = inventory.record(ctx.cluster.status.record)
    every = [member.name for member in ctx.cluster.declared_members]
    return replace(inventory, aenix_pods=every if inventory.awaits_adoption(record) else record.adopting), record


async def _read(ctx: Context) -> Inventory:
    cluster = ctx.cluster
    kube = ctx.kube
    lists = await asyncio.gather(*map(ctx.children, WATCHED))
    objects = {(found["kind"], found["metadata"]["name"]): found for found_list in lists for found in found_list}
    budget = cluster.spec.pod_disruption_budget_template
    claim = _claim(cluster, objects)
    members = cluster.declared_members[: max(cluster.spec.replicas, cluster.status.record.size)]
    names = [
        ("StatefulSet", cluster.name),
        ("Service", cluster.service_name),
        ("Service", cluster.headless_name),
        ("ConfigMap", config_map_name(cluster)),
        ("PodDisruptionBudget", (budget and budget.metadata.name) or cluster.name),
        ("Lease", cluster.lease_name),
        *(("Pod", member.name) for member in members),
        *((PVC_KIND, f"{claim}-{member.name}") for member in members if cluster.spec.is_persistent),
    ]
    if budget and budget.metadata.name:  # the aenix operator ignores that name, and its budget may have no labels
        names.append(("PodDisruptionBudget", cluster.name))
    missing = [key for key in names if key not in objects]
    lookups = (ctx.read(f"{kind} {name}", partial(kube.get, kind, cluster.namespace, name)) for kind, name in missing)
    fetched = await asyncio.gather(*lookups)
    objects |= {key: found for key, found in zip(missing, fetched, strict=True) if found}
    classes = await ctx.read("classes", partial(kube.list, "StorageClass")) if cluster.spec.is_persistent else []
    expands = {found["metadata"]["name"]: found.get("allowVolumeExpansion", False) for found in classes}
    return Inventory(cluster, objects, expands, claim)
