"""What is done about members that are not healthy."""

from datetime import timedelta

from common.kube.lease import Priority
from controllers.cluster.plan import deletions, gates
from controllers.cluster.plan.actions import Action, DeletePVC, RestartPods, SetPermits, Wait
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member, Pod
from controllers.cluster.plan.membership import corruption
from controllers.cluster.plan.predicates import (
    can_spare,
    desired_ordinals,
    is_too_small,
    needs_restart,
    outdated,
    peers_of,
    pvc_mismatch,
    remove,
    replacement_reason,
)
from controllers.cluster.plan.state import ObservedState

_CRASH_LOOP = timedelta(minutes=2)
_READINESS_LAG = timedelta(minutes=1)  # a Pod on a dead node stays ready for up to 50 s


def heal_pods(desired: DesiredState, observed: ObservedState) -> Action | None:
    """Repairs Pods and permits. None of this needs a quorum."""
    return (
        gates.renew(desired, observed)
        or _restart_gates(desired, observed)
        or _withdraw_permits(observed)
        or _restart_unhealthy(desired, observed)
    )


def _restart_gates(desired: DesiredState, observed: ObservedState) -> Action | None:
    """After a restore that was given up, a gate that failed must not keep the old data waiting out its backoff."""
    for member in observed.members:
        if not (pod := member.pod) or pod.terminating or pod.past_gate or not desired.persistent:
            continue
        if not deletions.may_delete_pod(desired, member):
            continue
        if pod.gate_exit and pod.permit and pod.permit.source != "join":
            why = f"Restarting {member.name}, whose gate has failed."
            return RestartPods(why, (member.ordinal,), lease=Priority.URGENT)
    return None


def _withdraw_permits(observed: ObservedState) -> Action | None:
    """Takes back permits that are used or void, and wakes gates that have an old configuration."""

    def permit_is_valid(member: Member) -> bool:
        permit = member.pod and member.pod.permit
        if not permit or permit.source != "join" or permit.epoch != observed.record.epoch:
            return False
        return not observed.quorum or bool(member.peer and member.peer.id == permit.member_id and not member.peer.name)

    void = [m for m in observed.members if m.pod and m.pod.permit and not m.pod.terminating and not permit_is_valid(m)]
    behind = [m for m in observed.members if m.gate and not observed.gate_is_current(m)]
    permits = {m.ordinal: m.pod.permit if m.pod and permit_is_valid(m) else None for m in (*void, *behind)}
    return SetPermits("", permits) if permits else None


def _restart_unhealthy(desired: DesiredState, observed: ObservedState) -> Action | None:
    """An unhealthy member on an old template goes first, so correcting the spec is all that a person has to do."""
    for member in observed.members[: observed.record.size]:
        if not (pod := member.pod) or pod.terminating or member.healthy or not needs_restart(observed, member):
            continue
        if _restart_may_help(desired, observed, member, pod) and _restart_is_safe(desired, observed, member, pod):
            why = f"Restarting {member.name}, which is not healthy, with the new spec."
            return RestartPods(why, (member.ordinal,), lease=Priority.URGENT)
    return None


def _restart_may_help(desired: DesiredState, observed: ObservedState, member: Member, pod: Pod) -> bool:
    updated = [m.pod for m in observed.members if m.pod and not outdated(observed, m)]
    suspect = any(not other.was_ready and other.stage not in ("gate", "running") for other in updated)
    crash_loops = pod.reason and member.unhealthy_since and observed.now > member.unhealthy_since + _CRASH_LOOP
    if suspect and pod.was_ready and (observed.quorum or not crash_loops) and outdated(observed, member):
        return False  # Its old template has worked, and the new one has not yet.
    if observed.quorum and not member.peer and pod.past_gate:
        return False  # It is out of the membership, so it goes with its PVC or is kept.
    return not member.damage and not (pod.stage == "running" and member.ordinal in desired.certificate_faults)


def _restart_is_safe(desired: DesiredState, observed: ObservedState, member: Member, pod: Pod) -> bool:
    if observed.quorum:
        harmless = pod.stage != "running" or not member.is_voter or can_spare(observed, member)
    else:  # etcd and the kubelet must both say that it serves nothing
        harmless = pod.stage != "running" or not (member.state or member.login_refused or pod.ready)
    unhealthy = (member, *(voter for voter in observed.voters if not voter.healthy))
    harmless |= all(_client_port_is_shut(observed, other) and outdated(observed, other) for other in unhealthy)
    return harmless and deletions.may_delete_pod(desired, member)


def _client_port_is_shut(observed: ObservedState, member: Member) -> bool:
    """It takes part in Raft, as its readiness shows, but a flag may keep its client port from answering."""
    lasts = member.unhealthy_since and observed.now > member.unhealthy_since + _READINESS_LAG
    return bool(lasts and member.pod and member.pod.ready and not member.listens)


def heal_membership(desired: DesiredState, observed: ObservedState) -> Action | None:
    """Removes a member that cannot recover, then deletes its PVC. `sizing.resize` adds its successor."""
    for peer in observed.unknown_members:
        why = f"etcd has a member at {peer.url} that this operator did not add, so the operator changes no member."
        return Wait(f"{why} Remove it with: etcdctl member remove {peer.id:x}", "ForeignMember")
    if action := corruption.disarm(observed):
        return action
    for member in observed.members:
        if member.peer and (why := _removal_reason(desired, observed, member)):
            if not member.is_voter or can_spare(observed, member):
                return remove(desired, observed, member, why, Priority.URGENT)
        elif deletions.may_discard(observed, member) and (why := _leftover_reason(observed, member)):
            message = f"Deleting the PVC and the Pod of {member.name}: {why}."
            return DeletePVC(message, member.ordinal, lease=Priority.URGENT)
    return corruption.wait(observed)


def _removal_reason(desired: DesiredState, observed: ObservedState, member: Member) -> str:
    if data_loss := observed.data_loss(member):
        return data_loss
    if member.healthy:
        return ""
    if why := corruption.removal_reason(observed, member):
        return why
    if member.ordinal not in desired_ordinals(desired, observed):
        return "it is no longer wanted"
    if why := replacement_reason(desired, observed, member):
        return why
    if not desired.persistent and _cannot_run_old_gate(observed, member):
        return "the image of an earlier operator keeps its Pod from starting, and an emptyDir does not outlive a Pod"
    if why := _void_learner_reason(desired, observed, member):
        return why
    if (node := member.volume_node) and node.retired:
        return f"its volume is on the node {node.name}, which {node.retired}"
    return f"it has been unreachable for over {desired.replace_after}" if _overdue(desired, observed, member) else ""


def _cannot_run_old_gate(observed: ObservedState, member: Member) -> bool:
    """One that does run passes the member's data as soon as it has the present configuration."""
    return gates.waits_at_old_gate(observed, member) and observed.is_stuck(member)


def _void_learner_reason(desired: DesiredState, observed: ObservedState, member: Member) -> str:
    peer = member.peer
    pod = member.pod
    if not (peer and peer.learner and pod):
        return ""
    if observed.record.peer_tls.url(desired.peer_urls[member.ordinal]) not in peer.urls:
        return "peer TLS has changed since it was added"
    if member.is_stranded and not peer.name:
        return "its node has stopped answering before it could start"
    # etcd would refuse its --initial-cluster.
    is_misinformed = not peer.name and pod.stage != "running" and pod.peers not in ("", peers_of(observed, member))
    return "the membership has changed before it could start" if is_misinformed and pod.permit else ""


def _overdue(desired: DesiredState, observed: ObservedState, member: Member) -> bool:
    pod = member.pod
    if desired.replace_after is None or not (pod and member.unhealthy_since and observed.quorum_since):
        return False
    if member.ordinal in desired.certificate_faults:
        return False  # its successor could not join
    if (member.state and member.state.leader_id) or ((member.state or member.login_refused) and not pod.terminating):
        return False  # it answers, even if its node does not
    if not (member.is_stranded or member.is_pinned or _successor_would_do_better(observed, member, pod)):
        return False
    # Time without a quorum does not count: then everyone was down.
    return observed.now - max(member.unhealthy_since, observed.quorum_since, pod.created) > desired.replace_after


def _successor_would_do_better(observed: ObservedState, member: Member, pod: Pod) -> bool:
    slow = pod.ready or (pod.stage == "running" and not pod.started)
    if not pod.terminating and (slow or not member.is_voter or observed.has_foreign_data(member)):
        return False
    template_works = any(v.healthy and v.pod and v.pod.template == pod.template for v in observed.voters)
    return template_works and not pod.spec_is_at_fault


def _leftover_reason(observed: ObservedState, member: Member) -> str:
    """Why the PVC and Pod of an ordinal that is not in the membership must be deleted, if they must."""
    pod = member.pod
    pvc = member.pvc
    if not ((pvc and not pvc.deleting) or (pod and not pod.terminating) or member.is_stranded):
        return ""  # it is being deleted already
    if member.ordinal >= observed.record.size:
        return "it has left the cluster" if pvc or member.is_stranded else ""
    if (pod and pod.past_gate) or (member.gate and member.gate.disk == "data"):
        return "its data belongs to a member that has left"
    if member.is_stranded:
        return "it is not a member, and its node does not answer"
    retired = member.volume_node and member.volume_node.retired
    if pod and pod.stage == "unscheduled" and pvc and (pvc.mounted_before or retired):
        return "no node can use its volume"
    if not pvc and (outdated(observed, member) or gates.waits_at_old_gate(observed, member)):
        return "its Pod is outdated"
    if pvc and is_too_small(observed, pvc) and not observed.stuck_template:
        return f"its volume is smaller than {observed.record.volume_size}"  # the data may not fit
    return pvc_mismatch(observed, member)
