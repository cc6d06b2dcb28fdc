"""Turns a picture into the cluster controller's share of status."""

from collections.abc import Iterator
from typing import Literal

from common.cluster import Cluster
from common.kube import selector_text
from common.model import Json
from common.record import RestoreStatus
from common.report import Owner, Verdict
from common.status import CHANGING, UNDER_WAY, MemberStatus
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Member, Picture
from controllers.cluster.plan.needs import outdated
from controllers.cluster.plan.outage import diagnose
from controllers.cluster.steps import Step, Wait

OWNER = Owner(
    "cluster",
    fields=(
        *("observedGeneration", "ready", "version", "clusterID", "clusterSize", "members", "restore", "record"),
        *("replicas", "currentReplicas", "updatedReplicas", "readyReplicas"),
        *("serviceName", "etcd", "labelSelector", "labels"),
    ),
    conditions=("Initialized", "Ready", "AllMembersReady", "Synchronized", "Restoring"),
)
_BOOKKEEPING = "Updating the cluster's objects and gates."
_ORDINARY = (*UNDER_WAY, "Paused")


def fields(cluster: Cluster, picture: Picture, step: Step | None) -> Json:
    record, pods = picture.record, [member for member in picture.members if member.pod]
    states = [member.state for member in picture.members if member.state and (member.peer or not picture.quorum)]
    listed = [m for m in picture.members if m.pod or m.peer or m in picture.voters]
    restore = record.restore and RestoreStatus.model_validate(record.restore.model_dump())
    if restore and restore.is_open and step:
        restore = restore.model_copy(update={"message": step.why or _BOOKKEEPING})
    return {
        "observedGeneration": cluster.generation,
        "ready": picture.quorum,
        "version": str(min(state.version for state in states)) if states else cluster.status.version or None,
        "clusterID": f"{states[0].cluster_id:x}" if states else cluster.status.cluster_id or None,
        "clusterSize": len(picture.voters),
        "replicas": len(pods),
        "currentReplicas": sum(1 for member in pods if member.pod and not member.pod.terminating),
        "updatedReplicas": sum(not outdated(picture, member) for member in pods),
        "readyReplicas": sum(voter.healthy for voter in picture.voters),
        "members": [_member(cluster, picture, member).dump() | _readiness(member) for member in listed],
        "serviceName": cluster.service_name,
        "etcd": {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": cluster.name},
        "labelSelector": selector_text(cluster.selector),
        "labels": cluster.selector,
        "restore": restore and restore.dump(),
        "record": record.dump() or None,
    }


def verdicts(cluster: Cluster, goal: Goal, picture: Picture, step: Step | None) -> Iterator[Verdict]:
    record = picture.record
    formed = record.settled or cluster.condition("Initialized").status == "True"
    yield Verdict("Initialized", formed, "Formed" if formed else "Forming")
    yield _ready(goal, picture)

    wanted = picture.members[: cluster.spec.replicas]
    ill = [f"{member.name}: {picture.trouble(member)[1]}" for member in wanted if not (member.healthy and member.votes)]
    if wanted and not ill:
        yield Verdict("AllMembersReady", True, "AllReady", "Every member is a healthy voter.")
    else:
        yield Verdict("AllMembersReady", False, "NotAllReady" if wanted else "Hibernating", "; ".join(ill))

    if step is None:
        yield Verdict("Synchronized", True, "Synchronized" if wanted else "Hibernating", "What runs equals the spec.")
    else:
        reason = step.reason if isinstance(step, Wait) else CHANGING
        why = step.why or _BOOKKEEPING
        yield Verdict("Synchronized", False, reason, why, warning=reason not in _ORDINARY)

    yield Verdict("Restoring", record.is_restoring, "Swapping" if record.is_restoring else "NoRestore")


def _ready(goal: Goal, picture: Picture) -> Verdict:
    record = picture.record
    if picture.quorum:
        return Verdict("Ready", True, "Quorum", "A quorum serves linearizable reads.")
    if not record.epoch:
        return Verdict("Ready", False, "Forming", "The cluster has not formed yet; see Synchronized.")
    if record.swap:
        return Verdict("Ready", False, "Restoring", "The members are stopped for a restore.")
    if record.asleep:
        return Verdict("Ready", False, "Hibernating", "spec.replicas is 0.")
    reason, why = diagnose(goal, picture)
    # Where only the operator is shut out, clients may well be served.
    unknown = reason in ("Unreachable", "LoginRefused", "BadCertificate") and any(
        v.pod and v.pod.ready for v in picture.voters
    )
    return Verdict("Ready", None if unknown else False, reason, why, warning=reason != "Starting")


def _readiness(member: Member) -> Json:
    """Apart from the rest, since `dump` leaves out a default such as NotReady."""
    return {"status": "Ready" if member.healthy else "NotReady"}


def _member(cluster: Cluster, picture: Picture, member: Member) -> MemberStatus:
    before = next((old for old in cluster.status.members if old.name == member.name), MemberStatus(name=""))
    role: Literal["Leader", "Member", "Learner"] | None = None
    if member in picture.voters:
        role = "Leader" if member.leads and member.healthy else "Member"
    elif member.peer:
        role = "Learner"
    reason, message = ("Healthy", "") if member.healthy else picture.trouble(member)
    id = f"{member.peer.id:x}" if member.peer else "" if picture.quorum else before.id
    # Neither a new member in the same place nor one that has just loaded its data has been ill for long.
    same = (before.id, before.status == "Ready", before.reason == "Starting") == (
        id,
        member.healthy,
        reason == "Starting",
    )
    return MemberStatus(
        name=member.name,
        id=id,
        role=role,
        reason="Hibernating" if picture.record.asleep else reason,
        message="" if picture.record.asleep else message,
        last_transition_time=(same and before.last_transition_time) or picture.now.replace(microsecond=0),
    )
