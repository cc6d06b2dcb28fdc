"""Reads the members' metrics, and keeps each disk's recent past."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from common.api.names import METRICS_PORT
from common.api.status import DisksStatus
from common.etcd.metrics import Reading
from common.etcd.target import Probe
from common.kube.pods import pod_address
from controllers.defrag_schedule.disks import plan
from controllers.defrag_schedule.observe import Observation, own_pods
from controllers.runtime.context import Context

_PERIOD = 25
"""Seconds. The members are polled every 10, so this makes it every third time."""


@dataclass
class Memory:
    """By member ID, so that a member on a new volume starts afresh."""

    read_at: float = -math.inf
    readings: dict[str, Reading] = field(default_factory=dict)
    """Of the members that answered the last time."""
    disks: dict[str, plan.Disk] = field(default_factory=dict)


async def sample(ctx: Context, seen: Observation) -> int:
    """Reads the metrics if that is due. Returns how often the leader has changed since the last time."""
    memory = ctx.state(Memory)
    ids = {member.name: member.id for member in ctx.cluster.status.members}
    answering = [name for name, probe in seen.probes.items() if probe.state and ids.get(name)]
    if not (answering or memory.readings) or ctx.clock.monotonic() < memory.read_at + _PERIOD:
        return 0
    addresses = {name: pod_address(pod, METRICS_PORT) for name, pod in (await own_pods(ctx)).items()}
    found = await asyncio.gather(*(_read(ctx, addresses.get(name), ids[name]) for name in answering))
    readings = {reading.member_id: reading for reading in found if reading}
    changes = plan.leader_changes(memory.readings, readings)
    memory.read_at = ctx.clock.monotonic()
    memory.readings = readings
    memory.disks = {id: disk for id, disk in memory.disks.items() if id in ids.values()}
    for id, reading in readings.items():
        memory.disks[id] = memory.disks.get(id, plan.Disk(Reading(id, reading.started))).after(reading)
    return changes


async def _read(ctx: Context, address: str | None, id: str) -> Reading | None:
    """The address may have passed to another etcd."""
    reading = Reading.parse(await ctx.ports.metrics.scrape(address)) if address else None
    return reading if reading and reading.member_id == id else None


def observe(ctx: Context, seen: Observation) -> plan.ObservedState:
    status = ctx.cluster.status
    awake = [] if status.record.asleep else status.members
    members = (_member(ctx.state(Memory), member.name, member.id, seen.probes) for member in awake)
    return plan.ObservedState(seen.state.now, tuple(members), status.disks or DisksStatus(), bool(seen.state.halted))


def _member(memory: Memory, name: str, id: str, probes: Mapping[str, Probe]) -> plan.Member:
    disk = memory.disks.get(id) if id in memory.readings else None
    probe = probes.get(name)
    if not (probe and probe.state and f"{probe.state.id:x}" == id):
        return plan.Member(name, id, disk)
    can_lead = probe.healthy and not probe.state.corrupt
    return plan.Member(name, id, disk, probe.is_leader, can_lead, probe.state.raft_index)
