"""What is done about members that are not well."""

from datetime import timedelta

from common.lease import Priority
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Member, Picture
from controllers.cluster.plan.needs import can_spare, misfit, outdated, remove, replacement, wanted
from controllers.cluster.steps import Disarm, Discard, Instruct, Restart, Step, Wait

# A new volume would cure none of these.
_SPEC_TROUBLES = ("Image", "ContainerConfigError", "CreateContainerError", "RunContainerError", "OOMKilled")
_CRASH_LOOP = timedelta(minutes=2)
_READINESS_LAG = timedelta(minutes=1)  # a Pod on a dead node stays ready for up to 50 s


def restart_gates(goal: Goal, picture: Picture) -> Step | None:
    """After a restore that was given up, a gate that failed must not keep the old data waiting out its backoff."""
    for member in picture.members:
        if not (pod := member.pod) or pod.terminating or pod.past_gate or not goal.persistent:
            continue
        failed = pod.gate_exit and pod.permit and pod.permit.source != "join"
        other_image = pod.gate_image not in ("", picture.record.gate_image) and not outdated(picture, member)
        if failed or (other_image and pod.reason and pod.stage == "pending" and not picture.standing_template):
            return Restart(
                f"Restarting {member.name}, whose gate has failed.", (member.ordinal,), lease=Priority.URGENT
            )
    return None


def withdraw_permits(picture: Picture) -> Step | None:
    """Takes back permits that are used or void, and wakes gates that have old orders."""

    def holds(member: Member) -> bool:
        permit = member.pod and member.pod.permit
        if not permit or permit.source != "join" or permit.epoch != picture.record.epoch:
            return False
        return not picture.quorum or bool(member.peer and member.peer.id == permit.member_id and not member.peer.name)

    void = [m for m in picture.members if m.pod and m.pod.permit and not m.pod.terminating and not holds(m)]
    behind = [m for m in picture.members if m.finding and not picture.gate_is_current(m)]
    permits = {m.ordinal: m.pod.permit if m.pod and holds(m) else None for m in (*void, *behind)}
    return Instruct("", permits) if permits else None


def restart_stalled(goal: Goal, picture: Picture) -> Step | None:
    """An ill member on an old template goes first, so putting the spec right is all that it takes."""
    updated = [m.pod for m in picture.members if m.pod and not outdated(picture, m)]
    suspect = any(not pod.was_ready and pod.stage not in ("gate", "running") for pod in updated)
    for member in picture.members[: picture.record.size]:
        pod = member.pod
        if not pod or pod.terminating or member.healthy or not outdated(picture, member):
            continue
        crash_loops = pod.reason and member.ill_since and picture.now > member.ill_since + _CRASH_LOOP
        if suspect and pod.was_ready and (picture.quorum or not crash_loops):
            continue  # its old template has worked, and the new one has yet to
        keeps_data = goal.persistent and not (member.claim and member.claim.deleting)
        if picture.quorum and not member.peer and pod.past_gate:
            continue  # it has left, and goes with its volume
        if picture.quorum:
            harmless = pod.stage != "running" or not member.votes or can_spare(picture, member)
        else:  # etcd and the kubelet must both say that it serves nothing
            harmless = pod.stage != "running" or not (member.state or member.refused_login or pod.ready)
        others = (voter for voter in picture.voters if voter != member and not voter.healthy)
        harmless |= all(_is_mute(picture, ill) and outdated(picture, ill) for ill in (member, *others))
        if pod.stage == "running" and member.ordinal in goal.certificate_faults:
            continue
        has_no_data = pod.stage in ("unscheduled", "pending") and not pod.was_ready  # a reboot runs the gate again
        if harmless and not member.damage and (keeps_data or has_no_data):
            why = f"Restarting {member.name}, which is not well, with the new spec."
            return Restart(why, (member.ordinal,), lease=Priority.URGENT)
    return None


def _is_mute(picture: Picture, member: Member) -> bool:
    """It takes part in Raft, as its readiness shows, but a flag may keep its client port from answering."""
    lasts = member.ill_since and picture.now > member.ill_since + _READINESS_LAG
    return bool(lasts and member.pod and member.pod.ready and not member.listens)


def repair(goal: Goal, picture: Picture) -> Step | None:
    if picture.strangers:
        why = f"The membership has {picture.strangers[0].url}, which this operator did not add. Remove it by hand."
        return Wait(why, "ForeignMember")
    if picture.corrupt_alarms and picture.hashes_agree:
        return Disarm("Ending the corruption alarm: every member's data has the same hash.", lease=Priority.URGENT)
    for member in picture.members:
        if member.peer and (why := _beyond_cure(goal, picture, member)):
            if not member.votes or can_spare(picture, member):
                return remove(goal, picture, member, why, Priority.URGENT)
        elif not member.peer and (why := _leftover(picture, member)):
            return Discard(
                f"Deleting the volume and Pod of {member.name}: {why}.", member.ordinal, lease=Priority.URGENT
            )
    if picture.corrupt_alarms:
        why = "etcd has raised a corruption alarm, and no majority of members has the same data. Restore a backup."
        return Wait(why, "Corrupt")
    return None


def _beyond_cure(goal: Goal, picture: Picture, member: Member) -> str:
    if loss := picture.loss(member):
        return loss
    if member.healthy:
        return ""
    if member.ordinal not in wanted(goal, picture):
        return "it is no longer wanted"
    if why := replacement(goal, picture, member):
        return why
    return f"it has been unreachable for over {goal.replace_after}" if _overdue(goal, picture, member) else ""


def _overdue(goal: Goal, picture: Picture, member: Member) -> bool:
    pod = member.pod
    if goal.replace_after is None or not (pod and member.ill_since and picture.quorum_since):
        return False
    if member.ordinal in goal.certificate_faults:
        return False  # its successor could not join
    slow = member.state or member.refused_login or pod.ready or (pod.stage == "running" and not pod.started)
    if not pod.terminating and (slow or not member.votes or picture.has_foreign_data(member)):
        return False
    template_works = any(voter.healthy and voter.pod and voter.pod.template == pod.template for voter in picture.voters)
    if not pod.silent and (not template_works or any(word in pod.reason for word in _SPEC_TROUBLES)):
        return False
    # Time without a quorum does not count: then everyone was down.
    return picture.now - max(member.ill_since, picture.quorum_since, pod.created) > goal.replace_after


def _leftover(picture: Picture, member: Member) -> str:
    """Why what remains of one that is no member must go."""
    pod, claim = member.pod, member.claim
    if picture.has_foreign_data(member) or (claim and not claim.ours) or member.ordinal in picture.record.kept:
        return ""
    if not ((claim and not claim.deleting) or (pod and (pod.silent or not pod.terminating))):
        return ""  # it is going already
    if member.ordinal >= picture.record.size:
        return "it has left the cluster" if claim or (pod and pod.silent) else ""
    if (pod and (pod.past_gate or pod.silent)) or (member.finding and member.finding.disk == "data"):
        return "its data belongs to a member that has left"
    if pod and pod.stage == "unscheduled" and claim and claim.mounted_before:
        return "no node can use its volume"
    if not claim and outdated(picture, member):
        return "its Pod is outdated"
    return misfit(picture, member)
