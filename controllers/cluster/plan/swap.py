"""Birth and restore, which are one thing: hold every gate, build new directories, and only then begin the epoch.

Until that last write nothing has changed, and letting the gates go brings the old data back.
After it no permit to build is given again, so no founder can start twice from nothing.
"""

from datetime import timedelta

from common.gate import Permit
from common.lease import Priority
from common.record import Swap
from common.versions import Version
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Member, Picture
from controllers.cluster.plan import patience, survivor
from controllers.cluster.plan.needs import misfit, outdated, wait_for
from controllers.cluster.plan.restore import begin, prepare_again
from controllers.cluster.steps import STOP_SECONDS, Discard, Instruct, Restart, Step, Wait, save

_SCHEDULING = timedelta(minutes=2)
_SAFETY_LASTS = timedelta(minutes=3)


def advance(goal: Goal, picture: Picture, swap: Swap) -> Step | None:
    record = picture.record
    if any(m.finding and (m.finding.lineage, m.finding.epoch) == (record.lineage, swap.epoch) for m in picture.members):
        return _begin_epoch(picture, swap)  # it has begun, and only copies of the record that missed it are left
    if not record.epoch and goal.bootstrap and goal.origin != swap.origin:
        return save(record, "spec.bootstrap.restore points elsewhere now.", swap=None, restore=None)
    if not record.epoch and swap.source == "empty" and goal.bootstrap and goal.bootstrap.if_missing == "Wait":
        return save(record, swap=None)
    if swap.source != "survivor" and goal.replicas not in (0, len(swap.founders)):
        return begin(goal, picture, swap.source, record.restore)
    restore, answer = record.restore, picture.prepared
    if restore and answer and answer.id == restore.id and answer.checksum not in ("", restore.checksum):
        # The plan was lost, and its successor gives other bytes. In another epoch no gate keeps what it has built.
        return begin(goal, picture, swap.source, restore.model_copy(update={"checksum": answer.checksum}))
    if not record.epoch and not goal.replicas:
        return None
    return patience.limit(goal, picture, swap, _stop(picture, swap) or _gather(goal, picture, swap))


def _stop(picture: Picture, swap: Swap) -> Step | None:
    record, restore = picture.record, picture.record.restore
    stop = [member for member in picture.members if _must_stop(picture, swap, member)]
    if serving := [member for member in stop if member.healthy]:
        # Whoever may not come back goes first, while the others still serve.
        ill = [m for m in picture.members if not m.healthy and (m.pod or m.ordinal in swap.founders)]
        stop = [member for member in stop if member not in serving]
        late = (m for m in ill if (m.pod and m.pod.terminating) or (m.ordinal in swap.founders and not m.finding))
        if not stop and (wait := wait_for(picture, late)):
            return wait
        backed_up = swap.served and swap.started and picture.now < swap.started + _SAFETY_LASTS
        if restore and not (stop or backed_up or (restore.skip_safety_backup and swap.served)):
            return prepare_again(record)
        stop = stop or serving
    if not stop:
        return None
    why = f"Stopping {', '.join(member.name for member in stop)} for the new data."
    return Restart(why, tuple(member.ordinal for member in stop), STOP_SECONDS, lease=Priority.URGENT)


def _must_stop(picture: Picture, swap: Swap, member: Member) -> bool:
    if not (pod := member.pod) or pod.terminating:
        return False
    # The Pod of an earlier release does not say which gate it was given.
    other_gate = pod.gate_image != picture.record.wanted_gate_image and bool(pod.gate_image or swap.gate_image)
    # One that is to be passed over must not be able to start later on the orders from before the swap.
    stale = _is_stalled(picture, swap, member) and not (swap.started and pod.created >= swap.started)
    return pod.past_gate or stale or outdated(picture, member) or (other_gate and not picture.standing_template)


def _is_stalled(picture: Picture, swap: Swap, member: Member) -> bool:
    """It has a node, but its gate does not start, as when its disk is gone. The new epoch can do without it."""
    pod = member.pod
    waited = pod and pod.stage == "pending" and picture.now > pod.created + _SCHEDULING
    return bool(waited and swap.started and member.ordinal not in swap.founders)


def _gather(goal: Goal, picture: Picture, swap: Swap) -> Step | None:
    """Until every old member has ended and every gate that is needed answers."""
    record = picture.record
    founders = [picture.member(ordinal) for ordinal in swap.founders]
    early = [member.ordinal for member in founders if _may_start_early(goal, picture, swap, member)]
    if early and swap.source != "survivor":
        return Instruct("", dict.fromkeys(early, _permit(goal, picture, swap)))
    # Stopped means that the kubelet said so. A Pod on a silent node may still serve.
    if step := wait_for(picture, (member for member in picture.members if member.pod and member.pod.terminating)):
        return step
    for member in picture.members:
        blank = member.claim and member.claim.ours and not (member.claim.mounted_before or member.finding)
        going = member.claim and member.claim.deleting and not member.pod
        if blank and not going and (why := misfit(picture, member)):
            return Discard(f"Deleting the unused claim of {member.name}: {why}.", member.ordinal)

    # One that no node takes is not running. A founder is needed all the same, and a possible survivor gets a moment.
    hopeful = swap.source == "survivor" and not swap.founders and picture.now < swap.since + _SCHEDULING
    present = [m for m in picture.members[: record.size] if hopeful or not (m.pod and m.pod.stage == "unscheduled")]
    present = [member for member in present if not _is_stalled(picture, swap, member)]
    needed = [m for m in picture.members if m in present or m.ordinal in swap.founders]
    if foreign := wait_for(picture, filter(picture.has_foreign_data, founders), "ForeignVolume"):
        return foreign
    if behind := {m.ordinal: None for m in needed if m.finding and not picture.gate_is_current(m)}:
        return Instruct("", dict(behind))
    if late := wait_for(picture, (member for member in needed if not member.finding)):
        return late
    if swap.source == "survivor" and not any(m.finding and not m.finding.damaged for m in founders):
        return survivor.choose(goal, picture)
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


def _build(goal: Goal, picture: Picture, swap: Swap, founders: list[Member]) -> Step | None:
    findings = {member.name: member.finding for member in founders if member.finding}
    if all(found.staged == swap.epoch for found in findings.values()):
        return _begin_epoch(picture, swap)
    if failed := [f"{name} cannot build its data: {found.error}." for name, found in findings.items() if found.error]:
        return Wait(failed[0], "BuildFailed")
    idle = [m for m in founders if m.finding and m.finding.staged != swap.epoch and not m.finding.building]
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


def _begin_epoch(picture: Picture, swap: Swap) -> Step | None:
    record = picture.record
    source = record.restore.lineage if record.restore and swap.source == "backup" else ""
    return save(
        record,
        f"Beginning epoch {swap.epoch} on {', '.join(picture.member(ordinal).name for ordinal in swap.founders)}.",
        "EpochBegun",
        swap=None,
        epoch=swap.epoch,
        voters=swap.founders,
        parent=source if source not in ("", record.lineage) else record.parent,
        gate_image=record.wanted_gate_image,
        settled=False,
        auth=False,
        copied_from="",
        positions={},
    )
