"""One picture of a cluster's space and of what is asked for."""

import re
from dataclasses import dataclass
from datetime import datetime

from common.cluster import Cluster
from common.cron import parse_schedule
from common.errors import SpecError
from common.etcd import Client
from common.members import Probe, membership
from common.status import CHANGING
from common.units import now, parse_quantity
from controllers.runtime.context import Context
from defrag.plan import Situation
from defrag.space import Member, Space

_DEFAULT_QUOTA = 2 * 1024**3


@dataclass(frozen=True)
class Picture:
    situation: Situation
    probes: dict[str, Probe]
    next_slot: datetime | None
    """The first slot from now on."""
    refusal: str
    """What is wrong with the spec."""

    def client(self, member: str) -> Client:
        client = self.probes[member].client
        assert client, "only healthy members are chosen"
        return client


async def observe(context: Context) -> Picture:
    cluster, probes, next_slot, refusal = context.cluster, [], None, ""
    spec, status = cluster.spec, cluster.status
    try:
        probes = await context.survey()
    except SpecError as error:
        refusal = str(error)
    moment = now()
    try:
        if spec.defrag.schedule.strip():
            slot = parse_schedule(spec.defrag.schedule, spec.defrag.time_zone, "spec.defrag").next_after(moment)
            next_slot = None if spec.defrag.suspend else slot
    except SpecError as error:  # requests and rescues go on
        refusal = str(error)
    synchronized = cluster.condition("Synchronized")
    situation = Situation(
        now=moment,
        space=_space(cluster, probes),
        status=status.defrag,
        request=cluster.open_request("defrag"),
        due=bool(next_slot and status.defrag.next_time and status.defrag.next_time <= moment),
        min_reclaim=parse_quantity(spec.defrag.min_reclaim),
        standstill=_standstill(cluster),
        changing=(synchronized.status, synchronized.reason) == ("False", CHANGING),
        archived=status.backup.archived_revision if spec.backup and spec.backup.continuous else None,
    )
    return Picture(situation, {probe.name: probe for probe in probes}, next_slot, refusal)


def _standstill(cluster: Cluster) -> str:
    if cluster.status.record.swap:
        return "the members are getting new data"
    if cluster.status.record.asleep:
        return "the cluster hibernates"
    return "spec.paused is set" if cluster.spec.paused else ""


def _space(cluster: Cluster, probes: list[Probe]) -> Space:
    by_id = {probe.state.id: probe for probe in probes if probe.state}
    voters = [peer for peer in membership(probes) or () if not peer.learner]
    members = [_member(by_id[peer.id]) if peer.id in by_id else Member(peer.name, healthy=False) for peer in voters]
    states = [probe.state for probe in probes if probe.state and probe.healthy]
    limited = cluster.spec.is_persistent or (cluster.spec.storage.empty_dir or {}).get("sizeLimit")
    return Space(
        members=tuple(sorted(members, key=lambda member: member.name)),
        alarmed=any(alarm.kind == "NOSPACE" for state in states for alarm in state.alarms),
        revision=max((state.revision for state in states), default=0),
        volume=parse_quantity(cluster.status.record.volume_size or 0) if limited else 0,
    )


def _member(probe: Probe) -> Member:
    state = probe.state
    assert state
    healthy = probe.healthy and not state.corrupt
    return Member(probe.name, healthy, probe.leads, state.db_size, state.db_size_in_use, _quota(probe))


def _quota(probe: Probe) -> int:
    """What this member runs with, which during a rollout is not what the spec says. 0 stands for none."""
    etcd = next(container for container in probe.pod["spec"]["containers"] if container["name"] == "etcd")
    flags = re.findall(r"-quota-backend-bytes[= ](-?\d+)", " ".join(etcd.get("command", []) + etcd.get("args", [])))
    quota = int(flags[-1]) if flags else probe.state.quota if probe.state else 0
    return max(0, quota or _DEFAULT_QUOTA)
