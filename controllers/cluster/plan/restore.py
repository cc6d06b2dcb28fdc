"""A restore from its request until the gates are held. Up to there nothing has stopped."""

import re
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

from common.record import MEMBER_OPTION, SKIP_SAFETY_BACKUP, Record, Restore, Source, Swap
from common.status import Prepared
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Member, Picture
from controllers.cluster.plan.needs import doomed, next_epoch, outdated, with_handled, without_comment
from controllers.cluster.steps import Save, Step, Wait, save

_SCHEDULING = timedelta(minutes=1)
_REVISION_MARGIN = 10_000_000
_FRESH = timedelta(minutes=2)
"""How old a safety backup may be when the gates are held."""
_SAFETY_ROUNDS = 5


def request_restore(record: Record, id: str, value: str, why: str, **cause: Any) -> Save | None:
    point, skips = re.subn(rf"(?i)\s{SKIP_SAFETY_BACKUP}(?!\S)", "", without_comment(value))
    if member := re.search(rf"(?i)\s{MEMBER_OPTION}[= ](\S+)", point):
        point, cause = point.replace(member[0], ""), cause | {"member": member[1].lower()}
    restore = Restore(
        id=id,
        request=value,
        point=point.strip(),
        phase="Preparing",
        message=why,
        skip_safety_backup=bool(skips),
        **cause,
    )
    handled = record.handled if restore.automatic or restore.bootstrap else with_handled(record, "restore", value)
    return save(record, why, "RestoreRequested", restore=restore, swap=None, handled=handled)


def follow_preparation(goal: Goal, picture: Picture, restore: Restore) -> Step | None:
    record, answer = picture.record, picture.prepared
    if restore.bootstrap:
        if not goal.bootstrap or goal.origin != restore.origin:  # which covers the point
            return save(record, restore=None)
    elif not _is_wanted(goal, restore):
        return fail_restore(record, "The restore was cancelled: its request was taken away. Nothing was stopped.")
    if (restore.from_survivor or restore.automatic) and picture.quorum:
        return fail_restore(record, "The cluster has a quorum, so there is nothing to recover. Nothing was stopped.")
    if restore.from_survivor and picture.shut_out:
        why = "The kubelet says that a quorum is ready, and only the operator gets no answer."
        return fail_restore(record, f"{why} Nothing was stopped.")
    if restore.member and not (restore.from_survivor and goal.persistent):
        return fail_restore(record, f"{MEMBER_OPTION} goes only with survivor, on persistent volumes.")
    if _is_held_up(picture):
        return None
    if restore.from_survivor and goal.persistent and not restore.bootstrap:
        if not record.epoch:
            return fail_restore(record, "The cluster has never had data, so no member can have survived.")
        if going := doomed(picture):
            why = f"The claim of {going[0].name} is being deleted, and would go with its Pod."
            way = "Take a backup and restore that, or delete the Pod to give its data up."
            return fail_restore(record, f"{why} {way} Nothing was stopped.")
        restoring = restore_changed(record, "Restoring", "Stopping the members.")
        return begin(goal, picture, "survivor", restoring, positions=record.positions | picture.positions)
    if not (goal.backs_up or restore.bootstrap):
        return fail_restore(record, "spec.backup: it is not set, so there is nothing to restore from.")
    if picture.quorum and (going := doomed(picture)):
        why = f"The claim of {going[0].name} is being deleted, so its data could not come back."
        return fail_restore(record, f"{why} Ask again when it has been replaced. Nothing was stopped.")
    if kept := [picture.member(ordinal).name for ordinal in record.kept if ordinal < (goal.replicas or record.size)]:
        why = f"The claim data-{kept[0]} is kept for the writes that only it may hold, and would be overwritten."
        return fail_restore(record, f"{why} Copy what you need, delete it, and ask again. Nothing was stopped.")
    if answer is None or (answer.id, answer.epoch) != (restore.id, record.epoch):
        return None
    if restore.bootstrap and goal.bootstrap and answer.missing and goal.bootstrap.if_missing == "Empty":
        why = f"Founding an empty cluster, as spec.bootstrap.restore.ifMissing says: {answer.error}."
        return (step := begin(goal, picture, "empty", None)) and replace(step, why=why, warning=True)
    if answer.error or answer.missing:
        return None if restore.bootstrap else fail_restore(record, answer.error or "There is no backup.")
    fault = goal.certificate_fault(range(goal.replicas))
    if fault and picture.quorum:
        return fail_restore(record, f"The members could not start again. {fault}. Nothing was stopped.")
    if record.epoch and (hindered := [m for m in picture.members[: goal.replicas] if _cannot_found(picture, m)]):
        why = f"{hindered[0].name} could not start on the new data: {picture.trouble(hindered[0])[1]}."
        return fail_restore(record, f"{why} Nothing was stopped.")
    if picture.may_serve and (lost := [m for m in picture.members if _may_never_stop(m)]):
        way = f"Once you know that its machine is off, run kubectl delete pod {lost[0].name} --force, and ask again"
        return fail_restore(
            record, f"{lost[0].name} cannot be stopped: its node does not answer. {way}. Nothing was stopped."
        )
    if answer.safety_round != restore.safety_round:
        return None
    if picture.may_serve and not (restore.skip_safety_backup or _has_fresh_safety_backup(picture, answer)):
        return prepare_again(record)
    proven = answer.model_dump(include={"backup", "revision", "time", "caveat", "safety_backup", "lineage", "checksum"})
    return begin(goal, picture, "backup", restore_changed(record, "Restoring", "Stopping the members.", **proven))


def _is_wanted(goal: Goal, restore: Restore) -> bool:
    return goal.recover if restore.automatic else goal.requests.get("restore") == restore.request


def call_off(goal: Goal, picture: Picture) -> Step | None:
    """Taking the request away ends a swap. On emptyDirs that have been stopped there is nothing to go back to."""
    record, restore = picture.record, picture.record.restore
    if not (record.swap and record.epoch and restore and not restore.bootstrap):
        return None
    if _is_wanted(goal, restore):
        return save(record, restore=restore.model_copy(update={"cluster_uid": goal.cluster_uid}))
    inherited = restore.cluster_uid != goal.cluster_uid and not goal.requests.get("restore")
    if inherited or not (goal.persistent or all(voter.healthy for voter in picture.voters)):
        return None
    return fail_restore(record, "The restore was cancelled: its request was taken away. The old data stays.")


def _is_held_up(picture: Picture) -> bool:
    """By an object that the API server refuses, which Synchronized names."""
    stale = picture.standing_template not in ("", picture.record.template)
    return stale or any(refusal.stops for refusal in picture.refusals)


def _may_never_stop(member: Member) -> bool:
    """The node controller turns a lost node's Pods unready, while their containers' status stands still."""
    pod = member.pod
    return pod is not None and (pod.silent or bool(pod.hindrance and not member.listens and not pod.terminating))


def _has_fresh_safety_backup(picture: Picture, answer: Prepared) -> bool:
    return bool(answer.safety_backup and answer.safety_time and picture.now < answer.safety_time + _FRESH)


def prepare_again(record: Record) -> Save | None:
    """Clients may have written since the safety backup, so another is taken before anything stops."""
    assert record.restore
    if record.restore.safety_round >= _SAFETY_ROUNDS:
        way = f"Check the nodes' clocks, or add {SKIP_SAFETY_BACKUP} after the point"
        return fail_restore(record, f"No safety backup was fresh enough in {_SAFETY_ROUNDS} tries. {way}.")
    why = "The cluster serves, and there is no fresh safety backup. Taking one first."
    restore = restore_changed(record, "Preparing", why, safety_round=record.restore.safety_round + 1)
    return save(record, why, "SafetyBackupRenewed", restore=restore, swap=None)


def _cannot_found(picture: Picture, member: Member) -> bool:
    pod = member.pod
    if pod is None or outdated(picture, member):
        return False
    # Every member would restart on this template, and those that serve now would not come back.
    breaks_others = pod.reason and not pod.was_ready and any(v.healthy and outdated(picture, v) for v in picture.voters)
    no_node = pod.stage == "unscheduled" and picture.now > pod.created + _SCHEDULING
    return bool(breaks_others or no_node or picture.has_foreign_data(member))


def waiting(picture: Picture) -> Wait | None:
    """Planned changes stand back for a restore."""
    restore = picture.record.restore
    if not (restore and restore.phase == "Preparing"):
        return None
    if _is_held_up(picture):
        return Wait("The restore waits for that.")
    cause = picture.prepared.error if picture.prepared and picture.prepared.id == restore.id else ""
    return Wait(f"Waiting for the backup controller to prove {restore.point!r}. {cause}".strip(), "PreparingRestore")


def begin(
    goal: Goal,
    picture: Picture,
    source: Source,
    restore: Restore | None,
    survivor: list[int] | None = None,
    **changes: Any,
) -> Save | None:
    """Holds the gates for a new epoch."""
    record = picture.record
    founders = (survivor or []) if source == "survivor" else list(range(goal.replicas or len(record.voters) or 1))
    # The clock in microseconds outruns any write rate, so this needs no memory of earlier revisions.
    seen = [member.state.revision + _REVISION_MARGIN for member in picture.members if member.state]
    revision = 0 if source == "empty" else max([int(picture.now.timestamp() * 1e6), *seen])
    epoch, since = next_epoch(picture), picture.now.replace(microsecond=0)
    swap = Swap(epoch=epoch, source=source, founders=founders, revision=revision, since=since, origin=goal.origin)
    if record.epoch:
        # Only a gate with the Job's own code is sure to build the same bytes. A survivor needs no new image.
        gate_image = goal.gate_image if source == "backup" else ""
        started, served = (record.swap.started, record.swap.served) if record.swap else (since, picture.may_serve)
        swap = swap.model_copy(update={"started": started, "served": served, "gate_image": gate_image})
    why = {
        "empty": "Founding an empty cluster.",
        "backup": "The backup is proven. Holding the members for the new data.",
        "survivor": f"Recovering from {picture.member(survivor[0]).name if survivor else 'the most advanced member'}.",
    }[source]
    size = max([record.size, *(ordinal + 1 for ordinal in founders)])
    return save(
        record,
        why,
        "Founding" if source == "empty" else "Restoring",
        swap=swap,
        restore=restore,
        size=size,
        asleep=False,
        **changes,
    )


def restore_changed(
    record: Record, phase: Literal["Preparing", "Restoring", "Succeeded", "Failed"], message: str, **changes: Any
) -> Restore:
    assert record.restore
    return record.restore.model_copy(update={"phase": phase, "message": message, **changes})


def fail_restore(record: Record, why: str) -> Save | None:
    return save(record, why, "RestoreFailed", True, restore=restore_changed(record, "Failed", why), swap=None)
