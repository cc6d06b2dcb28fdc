"""Reads how much space each member has, and what is asked for."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from common.api.cluster import Cluster, is_made_for
from common.api.model import Json
from common.api.names import GROUP, SERVING
from common.api.status import CAN_GROW, CHANGING
from common.cron import parse_schedule
from common.errors import SpecError
from common.etcd import wal
from common.etcd.client import Client
from common.etcd.target import Probe, membership
from common.kube.errors import ObjectRefused
from common.kube.pods import data_volume, etcd_flags, is_ready, known_quota, lacks_gate
from common.kube.quantity import parse_quantity
from controllers.defrag_schedule.plan import Surroundings
from controllers.runtime import budget
from controllers.runtime.context import Context
from controllers.runtime.links import unlinked
from controllers.runtime.slots import Limit, Slot
from defrag.policy import ObservedState
from defrag.space import Member, Space


@dataclass(frozen=True)
class Observation:
    state: ObservedState
    probes: dict[str, Probe]
    next_slot: datetime | None
    """The first slot from now on."""
    spec_error: str
    """What is wrong with the spec."""
    how_to_fit_the_quota: str
    how_to_make_room: str
    log_warning: str = ""
    """Names the members whose write-ahead logs can outgrow their volumes."""

    def client(self, member: str) -> Client:
        client = self.probes[member].client
        assert client, "only healthy members are chosen"
        return client


async def observe(ctx: Context) -> Observation:
    cluster = ctx.cluster
    spec = cluster.spec
    status = cluster.status
    probes: list[Probe] = []
    pods: list[Json] = []
    next_slot = None
    spec_error = ""
    try:
        probes = await ctx.probe()
        pods = await ctx.pods()
    except SpecError as error:
        spec_error = str(error)
    pvcs = await ctx.children("PersistentVolumeClaim") if probes and spec.is_persistent else []
    moment = ctx.clock.now()
    try:
        if spec.defrag.schedule.strip():
            slot = parse_schedule(spec.defrag.schedule, spec.defrag.time_zone, "spec.defrag").next_after(moment)
            next_slot = None if spec.defrag.suspend else slot
    except SpecError as error:  # requests and rescues go on
        spec_error = str(error)
    synchronized = cluster.condition("Synchronized")
    state = ObservedState(
        now=moment,
        space=_space(cluster, probes, pods, pvcs),
        status=status.defrag,
        request=cluster.open_request("defrag"),
        due=bool(next_slot and status.defrag.next_time and status.defrag.next_time <= moment),
        min_reclaim=parse_quantity(spec.defrag.min_reclaim),
        halted=_why_halted(cluster),
        rescues="defrag" in cluster.raw.get("spec", {}) or not status.record.unmanaged,
        changing=(synchronized.status, synchronized.reason) == ("False", CHANGING),
        archived=status.backup.archived_revision if spec.backup and spec.backup.continuous else None,
        slow_disks=frozenset(m.name for m in status.members if status.disks and m.id in status.disks.slow),
    )
    by_name = {probe.name: probe for probe in probes}
    advice = (_how_to_fit(cluster), _how_to_make_room(cluster), _log_warning(cluster, pods))
    return Observation(state, by_name, next_slot, spec_error, *advice)


def _how_to_make_room(cluster: Cluster) -> str:
    """A quota in the spec would end the growth."""
    growth = cluster.condition(CAN_GROW)
    if growth.status == "True":
        return "wait for the larger quota, as Synchronized says"
    if growth.reason == "CannotExpand":
        return "delete keys or raise spec.storage.size"
    if growth.reason in ("NearMaxSize", "OnHold"):
        return f"do as {CAN_GROW} says"
    return "delete keys or raise spec.options.quota-backend-bytes"


def _how_to_fit(cluster: Cluster) -> str:
    if cluster.status.record.unmanaged:
        return "The operator can change neither before you have adopted the members."
    field = "spec.storage.size" if cluster.spec.is_persistent else "spec.storage.emptyDir.sizeLimit"
    return f"Raise {field} to four times the quota, or lower spec.options.quota-backend-bytes."


def _log_warning(cluster: Cluster, pods: list[Json]) -> str:
    """An upgrade of the operator restarts no member, so these still have the flags of an earlier release."""
    record = cluster.status.record
    if record.unmanaged or not record.usable_size or any("snapshot-count" in name for name in cluster.spec.options):
        return ""
    limit = wal.snapshot_count(parse_quantity(record.usable_size))
    own = (pod for pod in pods if not lacks_gate(pod["spec"]))
    counts = {pod["metadata"]["name"]: etcd_flags(pod["spec"]).get("snapshot-count", "") for pod in own}
    names = [name for name, count in sorted(counts.items()) if count.isdecimal() and int(count) > limit]
    if not names:
        return ""
    restart = f"kubectl -n {cluster.namespace} annotate --overwrite etcdcluster {cluster.name} {GROUP}/restart=wal"
    why = f"The write-ahead log of {', '.join(names)} can fill the volume if clients write large values."
    return f"{why} A rolling restart gives the members a limit: {restart}"


async def observe_surroundings(ctx: Context, seen: Observation, disruption_budget: Json | None) -> Surroundings:
    cluster = ctx.cluster
    pods = await own_pods(ctx)
    synchronized = cluster.condition("Synchronized")
    is_in_order = synchronized.status == "True" and synchronized.observed_generation == cluster.generation
    voters = cluster.status.cluster_size or len(pods)
    protected = (name for name in pods if disruption_budget and not budget.allows(disruption_budget, name, voters))
    return Surroundings(
        has_slot=defrag_slot(ctx).is_available,
        pods=frozenset(pods),
        serving=frozenset(name for name, pod in pods.items() if _serves(pod)),
        protected=frozenset(protected),
        unlinked=await unlinked(ctx, seen.probes.values(), pods.values()),
        may_restart=cluster.spec.defrag.move_clients and cluster.spec.is_persistent and is_in_order,
    )


def defrag_slot(ctx: Context) -> Slot:
    return Slot(ctx, Limit("defrags", ctx.settings.max_defrags))


async def own_pods(ctx: Context) -> dict[str, Json]:
    """The Pods of members that someone else runs are never changed."""
    pods = [] if ctx.cluster.status.record.unmanaged else await ctx.children("Pod")
    return {pod["metadata"]["name"]: pod for pod in pods}


async def own_budget(ctx: Context) -> Json | None:
    """Nothing here watches it, so it is read each time."""
    cluster = ctx.cluster
    if cluster.status.record.unmanaged:
        return None
    with suppress(ObjectRefused):  # a missing permission must not stop the work
        budgets = await ctx.kube.list("PodDisruptionBudget", cluster.namespace, cluster.selector)
        return next((found for found in budgets if is_made_for(found["metadata"], cluster.owner_reference)), None)
    return None


def _serves(pod: Json) -> bool:
    metadata = pod["metadata"]
    return is_ready(pod) and metadata["labels"].get(SERVING) == "true" and "deletionTimestamp" not in metadata


def _why_halted(cluster: Cluster) -> str:
    if cluster.status.record.swap:
        return "the members are getting new data"
    if cluster.status.record.join:
        return "the source's members have not left yet"
    if cluster.status.record.asleep or cluster.status.record.seal:  # on 3.5, clearing NOSPACE would lift the fence
        return "the cluster hibernates"
    return "spec.paused is set" if cluster.spec.paused else ""


def _space(cluster: Cluster, probes: list[Probe], pods: list[Json], pvcs: list[Json]) -> Space:
    capacities = {pvc["metadata"]["name"]: pvc.get("status", {}).get("capacity", {}).get("storage") for pvc in pvcs}
    specs = defaultdict(dict, {pod["metadata"]["name"]: pod["spec"] for pod in pods})
    observed = {
        p.name: _member(p, known_quota(specs[p.name], p.state), _volume(cluster, specs[p.name], capacities))
        for p in probes
    }
    by_id = {probe.state.id: observed[probe.name] for probe in probes if probe.state}
    voters = [peer for peer in membership(probes) or () if not peer.learner]
    members = [by_id.get(peer.id) or Member(peer.name, healthy=False) for peer in voters]
    states = [probe.state for probe in probes if probe.state and probe.healthy]
    return Space(
        members=tuple(sorted(members, key=lambda member: member.name)),
        alarmed=any(alarm.kind == "NOSPACE" for state in states for alarm in state.alarms),
        revision=max((state.revision for state in states), default=0),
        overcommitted=tuple(observed[name] for name in sorted(observed) if observed[name].overcommitted),
    )


def _member(probe: Probe, quota: int | None, volume: int) -> Member:
    if not (state := probe.state):
        return Member(probe.name, healthy=False, quota=quota, volume=volume)
    healthy = probe.healthy and not state.corrupt
    return Member(
        probe.name, healthy, probe.is_leader, state.db_size, state.db_size_in_use, quota, volume, state.version
    )


def _volume(cluster: Cluster, pod_spec: Json, capacities: dict[str, str | None]) -> int:
    """What this member has, which can be more or less than the spec asks for. 0 stands for no known limit."""
    data = data_volume(pod_spec)
    size = data.get("emptyDir", {}).get("sizeLimit")
    if pvc := data.get("persistentVolumeClaim"):
        size = capacities.get(pvc["claimName"]) or cluster.status.record.volume_size
    try:
        return parse_quantity(size or 0)
    except ValueError:
        return 0
