"""When a restore that has begun to stop the members gives up, so that the old data serves again.

Only progress that no earlier pass has seen extends the deadline. So retries and restarts cannot keep a cluster down.
"""

from datetime import timedelta

from common.api.record import MEMBER_OPTION, Swap
from common.api.standby import AWAITING_HANDOVER, TAKEN_OVER
from common.etcd.members import quorum
from controllers.cluster.plan.actions import Action, SaveRecord, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap.restore import fail_restore

_CHECK_INTERVAL = timedelta(seconds=20)
"""Progress is saved no more often than this, so a quick restore makes no extra writes."""
_STOP_TIMEOUT = timedelta(minutes=2)
_START_TIMEOUT = timedelta(minutes=10)
_BUILD_TIMEOUT = timedelta(hours=2)


def limit(
    desired: DesiredState, observed: ObservedState, swap: Swap, passed_over: list[Member], action: Action | None
) -> Action | None:
    """`action`, unless the restore has failed or run out of time."""
    if action is None or isinstance(action, SaveRecord) or action.reason in (AWAITING_HANDOVER, TAKEN_OVER):
        return action
    members = [member for member in observed.members if member not in passed_over]
    if cause := next(filter(None, (_failure(observed, swap, member) for member in members)), ""):
        return _give_up(desired, observed, cause)
    if isinstance(action, Wait) and action.reason in ("BuildFailed", "ForeignVolume"):
        return _give_up(desired, observed, action.why)
    # Time in which the controller was away or paused says nothing about the members.
    if observed.now <= max(swap.since, observed.watched_since) + _CHECK_INTERVAL:
        return action
    if (progress := sum(_progress(swap, member) for member in observed.members)) > swap.progress:
        renewed = swap.model_copy(update={"since": observed.now.replace(microsecond=0), "progress": progress})
        return save(observed.record, swap=renewed)
    if observed.now > max(swap.since, observed.created) + _timeout(observed, swap, members):
        cause = action.why or "The gates do not start to build."
        return _give_up(desired, observed, f"The restore makes no progress. {cause}")
    return action


def _failure(observed: ObservedState, swap: Swap, member: Member) -> str:
    if not (pod := member.pod):
        return ""
    if pod.stuck_terminating and swap.served:
        return f"{member.name} does not stop: {observed.problem(member).message}."
    if member.pvc and member.node_is_down and swap.served:  # the others still have the old data, and can serve it
        return f"{member.name} cannot take part: {observed.problem(member).message}."
    if member.ordinal in swap.initial_members and pod.gate_exit and pod.gate_exit.time >= (swap.started or swap.since):
        return f"The gate of {member.name} has failed ({pod.gate_exit.cause}). Check its resources in spec.podTemplate."
    if member.gate and member.gate.error and not member.gate.damaged:
        advice = f" To try another member, add {MEMBER_OPTION}=NAME." if swap.source == "survivor" else ""
        return f"{member.name} cannot build its data: {member.gate.error}.{advice}"
    return ""


def _progress(swap: Swap, member: Member) -> int:
    """It rises as the Pod stops, comes back, gets its permit, answers, and has built its data."""
    pod = member.pod
    gate = member.gate
    if pod is None or pod.terminating or pod.past_gate:
        return 2 if pod is None else int(pod.terminating)
    permitted = pod.permit and pod.permit.epoch == swap.epoch
    return 3 + sum(map(bool, (permitted, gate, gate and gate.staged == swap.epoch)))


def _timeout(observed: ObservedState, swap: Swap, members: list[Member]) -> timedelta:
    pods = [member.pod for member in members if member.pod]
    initial_members = [observed.member(ordinal) for ordinal in swap.initial_members]
    pending = [m.pod for m in initial_members if m.pod and m.pod.stage == "pending"]
    if any(pod.is_refused for pod in pending):
        return _CHECK_INTERVAL
    if _still_serves(observed) and any(member.gate and member.gate.building for member in initial_members):
        return _BUILD_TIMEOUT
    if swap.served and any(pod.past_gate or pod.terminating or pod.stage == "unscheduled" for pod in pods):
        return _STOP_TIMEOUT
    gates = [member.gate for member in initial_members]
    working = all(gate and (gate.building or gate.staged == swap.epoch) for gate in gates)
    return _BUILD_TIMEOUT if working and any(gate and gate.building for gate in gates) else _START_TIMEOUT


def _still_serves(observed: ObservedState) -> bool:
    """Members that have been told to stop still answer for a moment."""
    return sum(voter.healthy for voter in observed.voters) >= quorum(len(observed.voters))


def _give_up(desired: DesiredState, observed: ObservedState, why: str) -> Action | None:
    if observed.record.standby:
        outcome = "The cluster stays a standby."
    elif _still_serves(observed):
        outcome = "The old data still serves."
    elif desired.persistent:
        outcome = "The old data starts again."
    else:
        restore = observed.record.restore
        outcome = f"The emptyDirs are gone: restore {(restore and restore.undo) or 'the safety backup'}."
    return fail_restore(observed.record, f"{why} {outcome}")
