"""Birth and restore, which are one thing: hold every gate, build new directories, and only then begin the epoch.

Until that last write nothing has changed, and letting the gates go brings the old data back.
After it no permit to build is given again, so no founder can start twice from nothing.
"""

from datetime import timedelta

from common.gate import Permit, epoch_number
from common.lease import Priority
from common.names import DRAIN_SECONDS
from common.record import Swap
from common.versions import Version
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Member, Picture, Pod
from controllers.cluster.plan.needs import misfit, outdated, wait_for, with_handled
from controllers.cluster.plan.restore import begin, fail_restore, request_restore, waiting
from controllers.cluster.steps import Discard, Instruct, Restart, Step, Wait, save

PATIENCE = timedelta(minutes=10)
_MOMENT = timedelta(minutes=1)
_STOP_SECONDS = DRAIN_SECONDS + 2  # etcd would wait for its open calls, which without a quorum cannot end


def conceive(goal: Goal, picture: Picture) -> Step | None:
    if step := waiting(picture):
        return step
    if fault := goal.certificate_fault(range(goal.replicas)):
        return Wait(f"{fault}.", "BadCertificate")
    if goal.bootstrap and goal.replicas:
        why = f"The first data comes from {goal.bootstrap.point!r}."
        return request_restore(
            picture.record, picture.token, goal.bootstrap.point, why, bootstrap=True, origin=goal.origin
        )
    return begin(goal, picture, "empty", picture.record.restore) if goal.replicas else None


def adopt(goal: Goal, picture: Picture) -> Step | None:
    """Every copy of the record is lost, but the volumes hold a cluster."""
    record, findings = picture.record, {m.ordinal: m.finding for m in picture.members if m.finding}
    marks = {(found.lineage, found.epoch) for found in findings.values() if found.disk == "data"}
    if record.epoch:
        return None
    if not goal.persistent and any(m.state or (m.pod and m.pod.ready) for m in picture.members):
        why = "Members serve from emptyDirs, but every copy of their record is lost. They are left alone."
        return Wait(f"{why} Save a snapshot, delete the Pods, and import it.", "ForeignObject")
    for member in (m for m in picture.members if m.claim and m.claim.deleting):
        if member.pod and not member.pod.terminating and not member.pod.past_gate:
            return Restart(f"Letting the deleted claim of {member.name} go.", (member.ordinal,))
        return Wait(f"Waiting for the deleted claim of {member.name} to go.")
    if not marks:
        return None
    if len({lineage for lineage, _ in marks}) > 1:
        return Wait("The volumes hold the data of different clusters; they are left alone.", "ForeignVolume")
    if step := wait_for(picture, (m for m in picture.members[: record.size] if not m.finding)):
        return step
    lineage, epoch = max(marks, key=lambda mark: epoch_number(mark[1]))
    voters = [m.ordinal for m in picture.members if m.claim]
    changes = {"lineage": lineage, "epoch": epoch, "voters": voters, "size": max(record.size, *(v + 1 for v in voters))}
    handled = with_handled(record, "restore", goal.requests.get("restore", ""))
    why = "The volumes hold this cluster's data, which is taken up again. A restore annotation is recorded, not run."
    return save(record, why, "Adopted", swap=None, restore=None, handled=handled, **changes)


def advance(goal: Goal, picture: Picture, swap: Swap) -> Step | None:
    record = picture.record
    if not record.epoch and goal.bootstrap and goal.origin != swap.origin:
        return save(record, "spec.bootstrap.restore points elsewhere now.", swap=None, restore=None)
    if not record.epoch and swap.source == "empty" and goal.bootstrap and goal.bootstrap.if_missing == "Wait":
        return save(record, swap=None)
    if swap.source != "survivor" and goal.replicas not in (0, len(swap.founders)):
        return begin(goal, picture, swap.source, record.restore)
    if not record.epoch and not goal.replicas:
        return None

    pods = [(member, member.pod) for member in picture.members if member.pod]
    stop = [
        m
        for m, pod in pods
        if not pod.terminating and (pod.past_gate or outdated(picture, m) or _lacks_gate(picture, pod))
    ]
    busy = stop or any(pod.terminating or _is_building(m) for m, pod in pods)
    if busy and picture.now > swap.since + _MOMENT:  # patience runs out only while nothing happens
        return save(record, swap=swap.model_copy(update={"since": picture.now.replace(microsecond=0)}))
    if stop:
        why = f"Stopping {', '.join(member.name for member in stop)} for the new data."
        return Restart(why, tuple(member.ordinal for member in stop), _STOP_SECONDS, lease=Priority.URGENT)
    founders = [picture.member(ordinal) for ordinal in swap.founders]
    early = [member.ordinal for member in founders if _may_start_early(goal, picture, swap, member)]
    if early and swap.source != "survivor":
        return Instruct("", dict.fromkeys(early, _permit(goal, picture, swap)))
    # Stopped means that the kubelet said so. A Pod on a silent node may still serve, however long that takes.
    if step := wait_for(picture, (member for member, pod in pods if pod.terminating)):
        return step
    for member in picture.members:
        blank = member.claim and member.claim.ours and not (member.claim.mounted_before or member.finding)
        going = member.claim and member.claim.deleting and not member.pod
        if blank and not going and (why := misfit(picture, member)):
            return Discard(f"Deleting the unused claim of {member.name}: {why}.", member.ordinal)

    # One that no node takes is not running. A founder is needed all the same, and a possible survivor gets a moment.
    hopeful = swap.source == "survivor" and not swap.founders and picture.now < swap.since + 2 * _MOMENT
    present = [m for m in picture.members[: record.size] if hopeful or not (m.pod and m.pod.stage == "unscheduled")]
    needed = [m for m in picture.members if m in present or m.ordinal in swap.founders]
    if foreign := wait_for(picture, filter(picture.has_foreign_data, founders), "ForeignVolume"):
        return _give_up(goal, picture, foreign)
    if behind := {m.ordinal: None for m in needed if m.finding and not picture.gate_is_current(m)}:
        return Instruct("", dict(behind))
    if late := wait_for(picture, (member for member in needed if not member.finding)):
        return _give_up(goal, picture, late) if picture.now > swap.since + PATIENCE else late
    if swap.source == "survivor" and not any(m.finding and not m.finding.damaged for m in founders):
        return _choose_survivor(goal, picture)
    return _build(goal, picture, swap, founders)


def _may_start_early(goal: Goal, picture: Picture, swap: Swap, member: Member) -> bool:
    """Building changes nothing, so it need not wait for the other members."""
    pod, claim = member.pod, member.claim
    if not pod or pod.terminating or _is_permitted(member, swap) or (claim and not (claim.ours and claim.capacity)):
        return False
    if member.finding:
        return picture.gate_is_current(member) and not picture.has_foreign_data(member)
    # A permit that is there before the gate saves a round through the kubelet. An older gate may not keep off
    # another cluster's data by itself.
    return pod.gate_image == goal.gate_image


def _is_permitted(member: Member, swap: Swap) -> bool:
    return bool(member.pod and member.pod.permit and member.pod.permit.epoch == swap.epoch)


def _is_building(member: Member) -> bool:
    """One that tries again after a failure makes no progress."""
    return bool(member.finding and member.finding.building and not member.finding.error)


def _lacks_gate(picture: Picture, pod: Pod) -> bool:
    return pod.stage == "pending" and pod.gate_image != picture.record.gate_image


def _choose_survivor(goal: Goal, picture: Picture) -> Step | None:
    record = picture.record
    logs = {
        m.ordinal: (found.log_term, found.log_index, m.ordinal in record.voters, -m.ordinal)
        for m in picture.members
        if (found := m.finding) and found.epoch == record.epoch and not found.damaged
    }
    if not logs:
        return fail_restore(record, "No member has data that works. Restore a backup.")
    return begin(goal, picture, "survivor", record.restore, [max(logs, key=logs.__getitem__)])


def _build(goal: Goal, picture: Picture, swap: Swap, founders: list[Member]) -> Step | None:
    record = picture.record
    findings = {member.name: member.finding for member in founders if member.finding}
    if all(found.staged == swap.epoch for found in findings.values()):
        source = record.restore.lineage if record.restore and swap.source == "backup" else ""
        parent = source if source not in ("", record.lineage) else record.parent
        why = f"Beginning epoch {swap.epoch} on {', '.join(findings)}."
        changes = {"epoch": swap.epoch, "voters": swap.founders, "parent": parent, "settled": False, "auth": False}
        return save(record, why, "EpochBegun", swap=None, **changes)
    if failed := [f"{name} cannot build its data: {found.error}." for name, found in findings.items() if found.error]:
        return _give_up(goal, picture, Wait(failed[0], "BuildFailed"))
    idle = [m for m in founders if m.finding and m.finding.staged != swap.epoch and not m.finding.building]
    if idle and picture.now > swap.since + PATIENCE and all(_is_permitted(m, swap) for m in idle):
        return _give_up(goal, picture, Wait(f"{idle[0].name} does not start to build its data.", "BuildFailed"))
    if idle:
        return Instruct("", {member.ordinal: _permit(goal, picture, swap) for member in idle})
    return Wait(f"Waiting for {', '.join(findings)} to build the new data.")


def _permit(goal: Goal, picture: Picture, swap: Swap) -> Permit:
    record, first = picture.record, f"//{picture.member(0).name}."
    names = [picture.member(ordinal).name for ordinal in swap.founders]
    return Permit(
        swap.epoch,
        swap.source,
        series=Version.parse(record.version).series,
        founders=",".join(f"{name}={goal.peer_url.replace(first, f'//{name}.')}" for name in names),
        revision=swap.revision,
        restore_id=record.restore.id if record.restore else "",
    )


def _give_up(goal: Goal, picture: Picture, wait: Wait) -> Step | None:
    """Goes back to the old data. Before birth there is none, and the gates keep trying."""
    if not picture.record.epoch:
        return wait
    way_back = "The old data starts again." if goal.persistent else "The emptyDirs are gone: restore the safety backup."
    return fail_restore(picture.record, f"{wait.why} {way_back}")
