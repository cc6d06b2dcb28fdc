"""Reads a cluster's Kubernetes objects, and finds the true record among its copies."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from common.cluster import Cluster, is_made_for
from common.model import Json
from common.names import PLACES
from common.record import FORMAT, Record
from controllers.cluster.objects.config_map import RECORD, config_map_name, record_fault, stored_record
from controllers.runtime.context import Context

CLAIM = "PersistentVolumeClaim"
WATCHED = ("Pod", CLAIM, "StatefulSet", "Service", "ConfigMap", "PodDisruptionBudget")


@dataclass(frozen=True)
class Inventory:
    cluster: Cluster
    objects: dict[tuple[str, str], Json]
    """By kind and name: what has our labels, and whatever else has one of our names."""
    classes: dict[str, bool]

    def pod(self, ordinal: int) -> Json | None:
        return self.objects.get(("Pod", self.cluster.member_name(ordinal)))

    def claim(self, ordinal: int) -> Json | None:
        """Members on emptyDirs have none, whatever an earlier cluster of this name has left."""
        return self._named_claim(ordinal) if self.cluster.spec.is_persistent else None

    def _named_claim(self, ordinal: int) -> Json | None:
        return self.objects.get((CLAIM, f"data-{self.cluster.member_name(ordinal)}"))

    @property
    def claims_with_data(self) -> list[str]:
        staying = (claim for claim in map(self._named_claim, PLACES) if claim and not self._is_going(claim))
        return [claim["metadata"]["name"] for claim in staying if (copy := stored_record(claim)) and copy.epoch]

    @property
    def config_map(self) -> Json | None:
        return self.objects.get(("ConfigMap", config_map_name(self.cluster)))

    def is_ours(self, found: Json) -> bool:
        """The mark names a cluster, and every namespace may have one of that name."""
        metadata = found["metadata"]
        listed = (found["kind"], metadata["name"]) in self.objects and metadata["namespace"] == self.cluster.namespace
        return listed and is_made_for(metadata, self.cluster.owner_reference)

    def _is_going(self, claim: Json) -> bool:
        """Also with an earlier EtcdCluster of this name, whose `whenDeleted` was Delete."""
        owners = [
            owner["uid"] for owner in claim["metadata"].get("ownerReferences", []) if owner["kind"] == "EtcdCluster"
        ]
        return "deletionTimestamp" in claim["metadata"] or owners not in ([], [self.cluster.uid])

    def _staying_claims(self) -> list[Json]:
        return [claim for ordinal in PLACES if (claim := self.claim(ordinal)) and not self._is_going(claim)]

    def unreadable_record(self, in_status: Record) -> str:
        """A copy that cannot be read may be the newest, so it is neither passed over nor overwritten."""
        holders = [holder for holder in (self.config_map, *self._staying_claims()) if holder]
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
        """The newest copy. A claim of another lineage has no say once the cluster has data of its own."""
        own = [copy for copy in (stored_record(self.config_map), in_status) if copy and copy.serial]
        on_claims = [copy for claim in self._staying_claims() if (copy := stored_record(claim))]
        born = [copy for copy in own if copy.epoch] or [copy for copy in on_claims if copy.epoch]
        lineage = _newest(born or own or on_claims).lineage
        return _newest(copy for copy in (*own, *on_claims) if copy.lineage == lineage)


def _newest(copies: Iterable[Record]) -> Record:
    return max(copies, key=lambda copy: copy.serial, default=Record())


async def take_inventory(context: Context) -> Inventory:
    cluster, kube = context.cluster, context.kube
    lists = await asyncio.gather(*map(context.children, WATCHED))
    objects = {(found["kind"], found["metadata"]["name"]): found for found_list in lists for found in found_list}
    budget = cluster.spec.pod_disruption_budget_template
    members = [cluster.member_name(i) for i in range(max(cluster.spec.replicas, cluster.status.record.size))]
    names = [
        ("StatefulSet", cluster.name),
        ("Service", cluster.service_name),
        ("Service", cluster.headless_name),
        ("ConfigMap", config_map_name(cluster)),
        ("PodDisruptionBudget", (budget and budget.metadata.name) or cluster.name),
        ("Lease", cluster.lease_name),
        *(("Pod", name) for name in members),
        *((CLAIM, f"data-{name}") for name in members if cluster.spec.is_persistent),
    ]
    missing = [key for key in names if key not in objects]
    lookups = (
        context.read(f"{kind} {name}", partial(kube.get, kind, cluster.namespace, name)) for kind, name in missing
    )
    fetched = await asyncio.gather(*lookups)
    objects |= {key: found for key, found in zip(missing, fetched, strict=True) if found}
    classes = await context.read("classes", partial(kube.list, "StorageClass")) if cluster.spec.is_persistent else []
    return Inventory(cluster, objects, {c["metadata"]["name"]: c.get("allowVolumeExpansion", False) for c in classes})
