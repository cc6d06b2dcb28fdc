"""When a restore that has begun to stop the members gives up, so that the old data serves again.

Only a stage that no earlier look has seen renews the patience. So retries and restarts cannot keep a cluster down.
"""

from datetime import timedelta

from common.record import MEMBER_OPTION, Swap
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Member, Picture
from controllers.cluster.plan.restore import fail_restore
from controllers.cluster.steps import Save, Step, Wait, save

_LOOK = timedelta(seconds=20)  # progress is written down no more often, so a quick restore pays nothing for it
_TO_STOP = timedelta(minutes=2)
_TO_START = timedelta(minutes=10)
_TO_BUILD = timedelta(hours=2)


def limit(goal: Goal, picture: Picture, swap: Swap, step: Step | None) -> Step | None:
    """`step`, for as long as there is hope. Before birth there is no old data, and the gates keep trying."""
    if not picture.record.epoch or step is None or isinstance(step, Save):
        return step
    if cause := next(filter(None, (_failure(picture, swap, member) for member in picture.members)), ""):
        return _give_up(goal, picture, cause)
    if isinstance(step, Wait) and step.reason in ("BuildFailed", "ForeignVolume"):
        return _give_up(goal, picture, step.why)
    # Time in which the controller was away or paused says nothing about the members.
    if picture.now <= max(swap.since, picture.watched_since) + _LOOK:
        return step
    if (progress := sum(_stage(swap, member) for member in picture.members)) > swap.progress:
        renewed = swap.model_copy(update={"since": picture.now.replace(microsecond=0), "progress": progress})
        return save(picture.record, swap=renewed)
    if picture.now > max(swap.since, picture.created) + _patience(picture, swap):
        return _give_up(
            goal, picture, f"The restore makes no progress. {step.why or 'The gates do not start to build.'}"
        )
    return step


def _failure(picture: Picture, swap: Swap, member: Member) -> str:
    if not (pod := member.pod):
        return ""
    if pod.silent and swap.served:
        return f"{member.name} does not stop: {picture.trouble(member)[1]}."
    if member.ordinal in swap.founders and pod.gate_exit and pod.gate_exit.time >= (swap.started or swap.since):
        return f"The gate of {member.name} has failed ({pod.gate_exit.cause}). See its resources in spec.podTemplate."
    if member.finding and member.finding.error and not member.finding.damaged:
        way = f" To try another member, add {MEMBER_OPTION}=NAME." * (swap.source == "survivor")
        return f"{member.name} cannot build its data: {member.finding.error}.{way}"
    return ""


def _stage(swap: Swap, member: Member) -> int:
    pod, found = member.pod, member.finding
    if pod is None or pod.terminating or pod.past_gate:
        return 2 if pod is None else int(pod.terminating)
    permitted = pod.permit and pod.permit.epoch == swap.epoch
    return 3 + sum(map(bool, (permitted, found, found and found.staged == swap.epoch)))


def _patience(picture: Picture, swap: Swap) -> timedelta:
    pods = [member.pod for member in picture.members if member.pod]
    founders = [picture.member(ordinal) for ordinal in swap.founders]
    if any(m.pod and m.pod.stage == "pending" and m.pod.reason.endswith(("PullFailed", "Error")) for m in founders):
        return _LOOK
    if swap.served and any(pod.past_gate or pod.terminating or pod.stage == "unscheduled" for pod in pods):
        return _TO_STOP
    findings = [member.finding for member in founders]
    working = all(found and (found.building or found.staged == swap.epoch) for found in findings)
    return _TO_BUILD if working and any(found and found.building for found in findings) else _TO_START


def _give_up(goal: Goal, picture: Picture, why: str) -> Step | None:
    way_back = "The old data starts again." if goal.persistent else "The emptyDirs are gone: restore the safety backup."
    return fail_restore(picture.record, f"{why} {'The old data still serves.' if picture.quorum else way_back}")
