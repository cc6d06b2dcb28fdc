"""Turns the observed state into the cluster controller's share of status."""

from collections.abc import Iterator
from typing import Literal

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.phase import Phase
from common.api.record import RestoreStatus
from common.api.standby import AWAITING_HANDOVER, STANDBY, TAKEN_OVER
from common.api.status import (
    AWAITING,
    BACKUPS_EXIST,
    CAN_GROW,
    CHANGING,
    CORRUPT,
    NO_ENDPOINTS,
    RECONCILING,
    STALLED,
    STUCK,
    UNDER_WAY,
    AdoptionStatus,
    MaintenanceStatus,
    MemberStatus,
    Reference,
    Status,
)
from common.etcd.members import quorum
from common.kube.client import selector_text
from common.kube.report import ConditionUpdate, Owner
from controllers.cluster.plan import standby
from controllers.cluster.plan.actions import Action, SaveRecord, Wait
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import HEALTHY, ExternalMember, Member
from controllers.cluster.plan.membership.outage import diagnose
from controllers.cluster.plan.migration import adoption
from controllers.cluster.plan.migration.source import external_outage, join_outage
from controllers.cluster.plan.predicates import names, outdated
from controllers.cluster.plan.rollout import growth, volumes
from controllers.cluster.plan.rollout.window import pending
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.secured import SECURED, secured_condition

SPREAD = "MembersSpread"
OWNER = Owner(
    "cluster",
    fields=(
        *("observedGeneration", "ready", "version", "clusterID", "clusterSize", "members", "restore", "record"),
        *("replicas", "currentReplicas", "updatedReplicas", "readyReplicas"),
        *("serviceName", "etcd", "labelSelector", "labels", "maintenance", "adoption", "health"),
    ),
    conditions=(
        *("Initialized", "Ready", "AllMembersReady", "Synchronized", "Restoring"),
        *(SPREAD, SECURED, CAN_GROW, RECONCILING, STALLED),
    ),
)
_BOOKKEEPING = "Updating the cluster's objects and gates."
_EXTERNAL = "Someone else runs the members, and the operator reaches them."
_ORDINARY = (*UNDER_WAY, "Paused", "Withdrawn", AWAITING_HANDOVER, *AWAITING)


def fields(cluster: Cluster, desired: DesiredState, observed: ObservedState, action: Action | None) -> Status:
    record = observed.record
    pods = [member for member in observed.members if member.pod]
    external = sorted(observed.external_members, key=lambda member: member.name)
    own = (m for m in observed.members if m.pod or m.peer or m in observed.voters)
    listed: list[Member | ExternalMember] = [*own, *external]
    states = [member.state for member in listed if member.state and (member.peer or not observed.quorum)]
    restore = RestoreStatus.model_validate(record.restore.model_dump()) if record.restore else None
    if restore and restore.is_open and action:
        restore = restore.model_copy(update={"message": action.why or _BOOKKEEPING})
    obstacles = adoption.obstacles(desired, observed)
    status = Status(
        observed_generation=cluster.generation,
        ready=observed.serves,
        version=str(min(state.version for state in states)) if states else cluster.status.version,
        cluster_id=f"{states[0].cluster_id:x}" if states else cluster.status.cluster_id,
        cluster_size=len(observed.voters) + len(observed.external_voters if observed.quorum else external),
        replicas=len(pods),
        current_replicas=sum(1 for member in pods if member.pod and not member.pod.terminating),
        updated_replicas=sum(not outdated(observed, member) for member in pods),
        ready_replicas=sum(voter.healthy for voter in (external if desired.external else observed.voters)),
        members=[_member(cluster, observed, member) for member in listed],
        restore=restore,
        maintenance=_maintenance(desired, observed),
        adoption=AdoptionStatus(obstacles=obstacles) if obstacles else None,
    )
    if desired.external:
        return status
    # Before an adoption status has the only copy, which this pass may just have changed.
    if not (observed.aenix or observed.unreadable_record):
        status |= Status(record=record)
    return status | Status(
        service_name=cluster.service_name,
        etcd=Reference(api_version="apps/v1", kind="StatefulSet", name=cluster.name),
        label_selector=selector_text(cluster.selector),
        labels=cluster.selector,
    )


def _maintenance(desired: DesiredState, observed: ObservedState) -> MaintenanceStatus | None:
    window = desired.window
    changes = [] if observed.record.unmanaged else pending(desired, observed)
    return MaintenanceStatus(next_window=window.opening, pending=changes) if window else None


def debug_fields(observed: ObservedState, action: Action | None) -> Json:
    """What a decision rested on, for the debug log."""
    record = observed.record
    present = (member for member in observed.members if member.pod or member.peer)
    members = {m.name: "healthy" if m.healthy else observed.problem(m).message for m in present}
    changed = action.record if isinstance(action, SaveRecord) else record
    saves = [name for name, value in changed if value != getattr(record, name)]
    return {"phase": record.phase, "quorum": observed.quorum, "members": members, "saves": saves}


def conditions(
    cluster: Cluster, desired: DesiredState, observed: ObservedState, action: Action | None
) -> Iterator[ConditionUpdate]:
    record = observed.record
    formed = record.settled or cluster.condition("Initialized").status == "True"
    yield ConditionUpdate("Initialized", formed, "Formed" if formed else "Forming")
    if isinstance(action, Wait) and action.reason == BACKUPS_EXIST:
        yield ConditionUpdate("Ready", False, BACKUPS_EXIST, action.why, warning=True)
    else:
        yield ready_condition(desired, observed)
    yield from spread_condition(desired, observed)
    yield from secured_condition(desired, observed)
    if record.asleep and cluster.condition(SECURED).reason and not any(member.pod for member in observed.members):
        yield ConditionUpdate.repeating(cluster.condition(SECURED))
    yield from growth_condition(desired, observed)

    own = observed.voters if desired.external or record.join else observed.members[: cluster.spec.replicas]
    own = [] if record.phase == Phase.STANDBY else own
    rest = STANDBY if record.standby else "Hibernating"
    unhealthy = [f"{m.name}: {observed.problem(m).message}" for m in own if not (m.healthy and m.is_voter)]
    unhealthy += [f"{m.name}: {m.problem.message}" for m in observed.external_members if not m.healthy]
    wanted = own or desired.external or record.join
    if (own or observed.external_members) and not unhealthy:
        yield ConditionUpdate("AllMembersReady", True, "AllReady", "Every member is a healthy voter.")
    else:
        reason = "NotAllReady" if wanted else rest
        yield ConditionUpdate("AllMembersReady", False, reason, "; ".join(unhealthy))

    if action is None:
        reason = "Synchronized" if wanted else rest
        yield ConditionUpdate(
            "Synchronized", True, reason, _EXTERNAL if desired.external else "What runs equals the spec."
        )
    else:
        reason = action.reason if isinstance(action, Wait) else CHANGING
        why = action.why or _BOOKKEEPING
        if isinstance(action, Wait) and reason == CHANGING and any(map(observed.is_stuck, observed.members)):
            reason = STUCK
        yield ConditionUpdate("Synchronized", False, reason, why, warning=reason not in _ORDINARY)

    yield ConditionUpdate("Restoring", record.is_restoring, "Swapping" if record.is_restoring else "NoRestore")


def spread_condition(desired: DesiredState, observed: ObservedState) -> list[ConditionUpdate]:
    """It stays as it is while a voter is missing, or its node is not known."""
    placed = [(voter, voter.node) for voter in observed.voters if voter.node and voter.node.known]
    if desired.replicas < 3 or not desired.replicas == len(placed) == len(observed.voters):
        return []
    for reason, places in (
        ("QuorumOnOneNode", [f"on the node {node.name}" for _, node in placed]),
        ("QuorumInOneZone", [node.zone and f"in the zone {node.zone}" for _, node in placed]),
    ):
        for place in filter(None, places):
            if len(places) - places.count(place) < quorum(len(places)):
                there = names(voter for (voter, _), own in zip(placed, places, strict=True) if own == place)
                why = f"{there} are {place}, so the cluster stops if that fails."
                return [ConditionUpdate(SPREAD, False, reason, why, warning=True)]
    return [ConditionUpdate(SPREAD, True, "Spread", "The quorum outlasts the loss of any one node or zone.")]


def growth_condition(desired: DesiredState, observed: ObservedState) -> list[ConditionUpdate]:
    if not desired.max_size or not observed.record.volume_size:
        return []
    if obstacle := growth.obstacle(desired, observed):
        return [ConditionUpdate(CAN_GROW, False, obstacle.reason, obstacle.message, warning=True)]
    if not observed.quorum:
        return [ConditionUpdate(CAN_GROW, None, "NoAnswer", "No quorum says how large the data is.", quiet=True)]
    if desired.invalid or desired.paused or volumes.has_stalled(observed):
        why = "The quota does not grow until you have dealt with what Synchronized reports."
        return [ConditionUpdate(CAN_GROW, None, "OnHold", why, quiet=True)]
    return [ConditionUpdate(CAN_GROW, True, "BelowMaxSize", growth.outlook(desired, observed))]


def meaningless(desired: DesiredState) -> tuple[str, ...]:
    """The conditions that this spec has no use for."""
    has_members = not (desired.external or desired.standby)
    is_of_use = {SPREAD: has_members and desired.replicas >= 3, CAN_GROW: bool(desired.max_size)}
    return tuple(type for type in is_of_use if not is_of_use[type])


def ready_condition(desired: DesiredState, observed: ObservedState) -> ConditionUpdate:
    record = observed.record
    if record.standby or observed.taken_over:
        reason, why = standby.describe(desired, observed)
        return ConditionUpdate("Ready", False, reason, why, warning=reason == TAKEN_OVER)
    if observed.serves_clients:
        return ConditionUpdate("Ready", True, "Quorum", "A quorum serves linearizable reads.")
    if observed.serves:
        return _unserved_despite_a_quorum(observed)
    if (desired.external and not observed.quorum) or record.phase == Phase.JOINING:
        reason, why = external_outage(observed, "spec.external") if desired.external else join_outage(desired, observed)
        is_down = reason in ("NoQuorum", "QuorumLost")
        return ConditionUpdate("Ready", False if is_down else None, reason, why, warning=True)
    if record.phase in (Phase.NEW, Phase.BOOTSTRAPPING):
        why = "The cluster has not formed yet. The Synchronized condition says why."
        return ConditionUpdate("Ready", False, "Forming", why)
    if record.phase == Phase.RESTORING:
        return ConditionUpdate("Ready", False, "Restoring", "The members are stopped for a restore.")
    if record.phase == Phase.HIBERNATING:
        return ConditionUpdate("Ready", False, "Hibernating", "The cluster hibernates, because spec.replicas is 0.")
    reason, why = diagnose(desired, observed)
    # Where only the operator is locked out, clients may well be served.
    pod_is_ready = any(voter.pod and voter.pod.ready for voter in observed.voters)
    unknown = pod_is_ready and reason in ("Unreachable", "LoginRefused", "BadCertificate")
    return ConditionUpdate("Ready", None if unknown else False, reason, why, warning=reason != "Starting")


def _unserved_despite_a_quorum(observed: ObservedState) -> ConditionUpdate:
    if observed.corrupt_alarms:
        why = "etcd has raised a CORRUPT alarm, so it refuses writes and no member is ready."
        return ConditionUpdate("Ready", False, CORRUPT, why, warning=True)
    if observed.fenced:
        return ConditionUpdate("Ready", False, "Sealing", "Writes are stopped, so that the last one can be archived.")
    causes = "; ".join(f"{v.name}: {v.pod.unready_cause}" for v in observed.voters if v.healthy and v.pod)
    why = f"etcd has a quorum, but no Pod is ready, so the Service leads nowhere. {causes}."
    return ConditionUpdate("Ready", False, NO_ENDPOINTS, why, warning=True)


def _member(cluster: Cluster, observed: ObservedState, member: Member | ExternalMember) -> MemberStatus:
    before = next((old for old in cluster.status.members if old.name == member.name), MemberStatus(name=""))
    role: Literal["Leader", "Member", "Learner"] | None = None
    if member.is_voter or member in observed.voters:
        role = "Leader" if member.is_leader and member.healthy else "Member"
    elif member.peer:
        role = "Learner"
    if isinstance(member, ExternalMember):
        reason, message = member.problem
    else:
        reason, message = HEALTHY if member.healthy else observed.problem(member)
    id = f"{member.peer.id:x}" if member.peer else "" if observed.quorum else before.id
    # Neither a new member with the same name nor one that has just loaded its data has been unhealthy for long.
    same_health = (before.status == "Ready", before.reason == "Starting") == (member.healthy, reason == "Starting")
    same = before.id == id and same_health
    return MemberStatus(
        name=member.name,
        id=id,
        role=role,
        status="Ready" if member.healthy else "NotReady",
        reason=observed.record.phase if observed.record.asleep else reason,
        message="" if observed.record.asleep else message,
        last_transition_time=(same and before.last_transition_time) or observed.now.replace(microsecond=0),
    )
