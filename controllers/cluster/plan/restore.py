"""A restore from its request until the gates are held. Up to there nothing has stopped."""

from datetime import timedelta
from typing import Any, Literal

from common.record import Record, Restore, Source, Swap
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Member, Picture
from controllers.cluster.plan.needs import next_epoch, outdated, with_handled, without_comment
from controllers.cluster.steps import Save, Step, Wait, save

_SCHEDULING = timedelta(minutes=1)
_REVISION_MARGIN = 10_000_000


def request_restore(record: Record, id: str, value: str, why: str, **cause: Any) -> Save | None:
    restore = Restore(id=id, request=value, point=without_comment(value), phase="Preparing", message=why, **cause)
    handled = record.handled if restore.automatic or restore.bootstrap else with_handled(record, "restore", value)
    return save(record, why, "RestoreRequested", restore=restore, swap=None, handled=handled)


def follow_preparation(goal: Goal, picture: Picture, restore: Restore) -> Step | None:
    record, answer = picture.record, picture.prepared
    if restore.bootstrap:
        if not goal.bootstrap or (without_comment(goal.bootstrap.point), goal.origin) != (
            restore.point,
            restore.origin,
        ):
            return save(record, restore=None)
    elif not (goal.recover if restore.automatic else goal.requests.get("restore") == restore.request):
        return fail_restore(record, "The restore was cancelled: its request was taken away. Nothing was stopped.")
    if (restore.from_survivor or restore.automatic) and picture.quorum:
        return fail_restore(record, "The cluster has a quorum, so there is nothing to recover. Nothing was stopped.")
    if restore.from_survivor and picture.shut_out:
        why = "The kubelet says that a quorum is ready, and only the operator gets no answer."
        return fail_restore(record, f"{why} Nothing was stopped.")
    if restore.from_survivor and goal.persistent and not restore.bootstrap:
        if not record.epoch:
            return fail_restore(record, "The cluster has never had data, so no member can have survived.")
        left = picture.survivors
        if left and all(voter.claim and voter.claim.deleting for voter in left):
            why = f"The claim of {left[0].name} is being deleted, and would go with its Pod."
            return fail_restore(record, f"{why} Take a backup and restore that. Nothing was stopped.")
        return begin(goal, picture, "survivor", restore_changed(record, "Restoring", "Stopping the members."))
    if not (goal.backs_up or restore.bootstrap):
        return fail_restore(record, "spec.backup: it is not set, so there is nothing to restore from.")
    if answer is None or (answer.id, answer.epoch) != (restore.id, record.epoch):
        return None
    if restore.bootstrap and goal.bootstrap and answer.missing and goal.bootstrap.if_missing == "Empty":
        return begin(goal, picture, "empty", None)
    if answer.error or answer.missing:
        return None if restore.bootstrap else fail_restore(record, answer.error or "There is no backup.")
    fault = goal.certificate_fault(range(goal.replicas))
    if fault and picture.quorum:
        return fail_restore(record, f"The members could not start again. {fault}. Nothing was stopped.")
    if record.epoch and (hindered := [m for m in picture.members[: goal.replicas] if _cannot_found(picture, m)]):
        why = f"{hindered[0].name} could not start on the new data: {picture.trouble(hindered[0])[1]}."
        return fail_restore(record, f"{why} Nothing was stopped.")
    proven = answer.model_dump(include={"backup", "revision", "time", "caveat", "safety_backup", "lineage"})
    return begin(goal, picture, "backup", restore_changed(record, "Restoring", "Stopping the members.", **proven))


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
    cause = picture.prepared.error if picture.prepared and picture.prepared.id == restore.id else ""
    return Wait(f"Waiting for the backup controller to prove {restore.point!r}. {cause}".strip(), "PreparingRestore")


def begin(
    goal: Goal, picture: Picture, source: Source, restore: Restore | None, survivor: list[int] | None = None
) -> Save | None:
    """Holds the gates for a new epoch."""
    record = picture.record
    founders = (survivor or []) if source == "survivor" else list(range(goal.replicas or len(record.voters) or 1))
    # The clock in microseconds outruns any write rate, so this needs no memory of earlier revisions.
    seen = [member.state.revision + _REVISION_MARGIN for member in picture.members if member.state]
    revision = 0 if source == "empty" else max([int(picture.now.timestamp() * 1e6), *seen])
    epoch, since = next_epoch(picture), picture.now.replace(microsecond=0)
    swap = Swap(epoch=epoch, source=source, founders=founders, revision=revision, since=since, origin=goal.origin)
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
    )


def restore_changed(
    record: Record, phase: Literal["Restoring", "Succeeded", "Failed"], message: str, **changes: Any
) -> Restore:
    assert record.restore
    return record.restore.model_copy(update={"phase": phase, "message": message, **changes})


def fail_restore(record: Record, why: str) -> Save | None:
    return save(record, why, "RestoreFailed", True, restore=restore_changed(record, "Failed", why), swap=None)
