"""Builds the picture."""

import asyncio
import secrets
from dataclasses import dataclass, replace
from datetime import datetime

from common.access import Credentials
from common.damage import DIVERGED, WIPED, damage_in
from common.errors import SpecError
from common.members import Probe, membership, survey
from common.names import PLACES
from common.record import Record
from common.units import now
from controllers.cluster import turns
from controllers.cluster.evidence import ask_gate, cause_of_exit, compare_hashes, crash_log
from controllers.cluster.goal import Goal, invalidated, read_goal, standing_goal
from controllers.cluster.inventory import Inventory, take_inventory
from controllers.cluster.kubelet import read_claim, read_pod
from controllers.cluster.mend import check_storage, list_repairs
from controllers.cluster.objects.stateful_set import stateful_set
from controllers.cluster.picture import Member, Picture
from controllers.cluster.repairs import Repairs
from controllers.runtime.context import Context


@dataclass(frozen=True)
class Observation:
    """The picture for the planner, and the objects and connections behind it for acting."""

    picture: Picture
    goal: Goal
    inventory: Inventory
    credentials: Credentials
    probes: dict[str, Probe]
    repairs: Repairs


async def observe(context: Context) -> Observation:
    cluster = context.cluster
    inventory = await take_inventory(context)
    invalid, members = None, None
    try:
        credentials = context.notes["credentials"] = await context.credentials()
    except SpecError as error:
        invalid, credentials = error, context.notes.get("credentials", Credentials())
    pods = [pod for ordinal in PLACES if (pod := inventory.pod(ordinal)) and inventory.is_ours(pod)]
    probes = {probe.name: probe for probe in await survey(cluster, pods, credentials.access, context.clients)}
    picture = await _picture(context, inventory, probes)
    try:
        if not invalid:
            goal = read_goal(cluster, credentials, context.settings, pods)
            check_storage(inventory, picture.record)
            members = stateful_set(cluster, picture.record, credentials) if picture.record.version else None
    except SpecError as error:
        invalid = error
    if invalid:
        goal = invalidated(standing_goal(cluster, credentials, context.settings, pods), invalid)
    repairs = list_repairs(context, inventory, picture, members)
    if cluster.spec.paused or "watched since" not in context.notes:
        context.notes["watched since"] = picture.now
    picture = replace(
        picture,
        drift=bool(repairs.calls),
        foreign_object=repairs.foreign_object,
        refusals=tuple(repairs.refusals),
        standing_template=repairs.standing_template,
        watched_since=context.notes["watched since"],
    )
    return Observation(picture, goal, inventory, credentials, probes, repairs)


async def _picture(context: Context, inventory: Inventory, probes: dict[str, Probe]) -> Picture:
    cluster, status, ready = context.cluster, context.cluster.status, context.cluster.condition("Ready")
    record, peers = inventory.record(status.record), membership(probes.values())
    places = (
        _member(context, inventory, record, ordinal, probes.get(cluster.member_name(ordinal))) for ordinal in PLACES
    )
    by_url = {peer.url: peer for peer in peers or ()}
    members = [replace(m, peer=by_url.pop(cluster.peer_url(m.name), None)) for m in await asyncio.gather(*places)]

    healthy = [probe for probe in probes.values() if probe.healthy]
    alarms = {alarm for probe in healthy if probe.state for alarm in probe.state.alarms if alarm.kind == "CORRUPT"}
    agree, size = False, sum(member.votes for member in members)
    if healthy and (alarms or any(member.damage == DIVERGED for member in members)):
        agree, odd = await compare_hashes(healthy, size, frozen=bool(alarms))
        members = [
            replace(m, damage="its data differs from the majority's") if m.name in odd and alarms else m
            for m in members
        ]
    if not agree:  # a member that will not start beside a different peer may be the one that is right
        members = [replace(m, damage="") if m.damage == DIVERGED else m for m in members]
    return Picture(
        now=now(),
        token=secrets.token_hex(4),
        record=record,
        created=datetime.fromisoformat(cluster.raw["metadata"]["creationTimestamp"]),
        unreadable_record=inventory.unreadable_record(status.record),
        members=tuple(members),
        quorum=peers is not None,
        quorum_since=ready.last_transition_time if ready.status == "True" else None,
        strangers=tuple(by_url.values()),
        corrupt_alarms=tuple(alarms),
        hashes_agree=agree and len(healthy) == size,
        classes=inventory.classes,
        may_roll=turns.may_roll(context),
        prepared=status.prepared,
        backup_taken_for=status.backup.taken_for,
        handled_elsewhere={"backup": status.backup.handled, "defrag": status.defrag.handled},
    )


async def _member(context: Context, inventory: Inventory, record: Record, ordinal: int, probe: Probe | None) -> Member:
    name, raw = context.cluster.member_name(ordinal), inventory.pod(ordinal)
    reported = next((member for member in context.cluster.status.members if member.name == name), None)
    member = Member(
        ordinal,
        name,
        pod=read_pod(raw, now()) if raw else None,
        claim=read_claim(claim, record.lineage) if (claim := inventory.claim(ordinal)) else None,
        ill_since=reported.last_transition_time
        if reported and reported.reason not in ("Healthy", "Starting")
        else None,
    )
    if not (probe and member.pod):
        return member
    pod = member.pod
    if pod.stage == "gate" and not pod.terminating:
        member = replace(member, finding=await ask_gate(probe.pod))
    elif pod.stage == "down" and not probe.state and (log := await crash_log(context, probe.pod)):
        damage = damage_in(log)
        if damage == WIPED:  # a joining member says the same while it cannot reach its peers
            damage = "" if pod.permit else "its data directory was wiped"
        elif damage not in ("", DIVERGED):
            damage = f"its data is corrupt ({damage})"
        member = replace(member, damage=damage, pod=replace(pod, message=cause_of_exit(log) or pod.message))
    return replace(
        member,
        state=probe.state,
        healthy=probe.healthy,
        error=_plain(probe),
        refused_login=bool(probe.error and probe.error.refused_login),
        listens=probe.state is not None or "etcdserver:" in str(probe.error),
    )


def _plain(probe: Probe) -> str:
    """gRPC's text varies from call to call, and status must not."""
    text = str(probe.error or "")
    if probe.error is None or probe.error.refused_login:
        return text
    return (
        "the TLS handshake fails" if any(word in text.lower() for word in ("tls", "ssl", "handshake")) else "no answer"
    )
