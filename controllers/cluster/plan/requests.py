"""Requests by annotation. Taking one and remembering that it was taken are a single write, so each runs once."""

from typing import Any, Literal

from common.cluster import digest, remember
from common.gate import epoch_number
from common.record import Record, Restore, Source, Swap
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Picture
from controllers.cluster.steps import Save, Step, Wait, save

_REVISION_MARGIN = 10_000_000


def take(goal: Goal, picture: Picture) -> Step | None:
    record = picture.record
    restore = record.restore
    if (value := _open(goal, record, "restore")) and not (restore and restore.phase == "Restoring"):
        if goal.bootstrap and not record.epoch:
            why = f"The restore annotation {value!r} is recorded, not run: spec.bootstrap comes first."
            return save(record, why, "RestoreIgnored", handled=with_handled(record, "restore", value))
        return request_restore(record, picture.token, value, f"Restoring {value!r} was requested.")
    if restore and restore.phase == "Preparing":
        return _follow_preparation(goal, picture, restore)
    if value := _open(goal, record, "restart"):
        handled = with_handled(record, "restart", value)
        return save(record, "A restart was requested.", "RestartRequested", restart=digest(value), handled=handled)
    if (value := _open(goal, record, "replace-member")) and picture.quorum:
        handled = with_handled(record, "replace-member", value)
        peer = next((member.peer for member in picture.members if member.name == _meaning(value)), None)
        if peer is None:
            why = f"etcd.aenix.io/replace-member: {_meaning(value)!r} is not a member of this cluster."
            return save(record, why, "RequestRefused", True, handled=handled)
        why = f"Replacing {_meaning(value)} was requested."
        return save(record, why, "ReplaceRequested", replacing=[*record.replacing, f"{peer.id:x}"], handled=handled)
    return None


def waiting(picture: Picture) -> Wait | None:
    """Planned changes stand back for a restore."""
    restore = picture.record.restore
    if not (restore and restore.phase == "Preparing"):
        return None
    cause = picture.prepared.error if picture.prepared and picture.prepared.id == restore.id else ""
    return Wait(f"Waiting for the backup controller to prove {restore.point!r}. {cause}".strip(), "PreparingRestore")


def request_restore(record: Record, id: str, value: str, why: str, **kind: Any) -> Save | None:
    restore = Restore(id=id, request=value, point=_meaning(value), phase="Preparing", message=why, **kind)
    handled = record.handled if kind else with_handled(record, "restore", value)
    return save(record, why, "RestoreRequested", restore=restore, swap=None, handled=handled)


def begin(
    goal: Goal, picture: Picture, source: Source, restore: Restore | None, survivor: list[int] | None = None
) -> Save | None:
    """Holds the gates for a new epoch. Each attempt has its own, so nothing built for another can ever start."""
    record = picture.record
    founders = (survivor or []) if source == "survivor" else list(range(goal.replicas or len(record.voters) or 1))
    # The clock in microseconds outruns any write rate, so this needs no memory of earlier revisions.
    seen = [member.state.revision + _REVISION_MARGIN for member in picture.members if member.state]
    revision = 0 if source == "empty" else max([int(picture.now.timestamp() * 1e6), *seen])
    epoch = f"{epoch_number(record.epoch) + 1}-{picture.token}"
    swap = Swap(
        epoch=epoch, source=source, founders=founders, revision=revision, since=picture.now.replace(microsecond=0)
    )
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


def with_handled(record: Record, kind: str, value: str) -> dict[str, list[str]]:
    return record.handled | {kind: remember(record.handled.get(kind, []), digest(value))}


def _open(goal: Goal, record: Record, kind: str) -> str:
    value = goal.requests.get(kind, "")
    return "" if digest(value) in record.handled.get(kind, []) else value


def _meaning(value: str) -> str:
    return value.partition("#")[0].strip()


def _follow_preparation(goal: Goal, picture: Picture, restore: Restore) -> Step | None:
    record, answer = picture.record, picture.prepared
    if restore.bootstrap:
        if not goal.bootstrap or _meaning(goal.bootstrap.point) != restore.point:
            return save(record, restore=None)
    elif not (goal.recover if restore.automatic else goal.requests.get("restore") == restore.request):
        return fail_restore(record, "The restore was cancelled: its request was taken away. Nothing was stopped.")
    if (restore.point == "survivor" or restore.automatic) and picture.quorum:
        return fail_restore(record, "The cluster has a quorum, so there is nothing to recover. Nothing was stopped.")
    if restore.point == "survivor" and goal.persistent and not restore.bootstrap:
        if not record.epoch:
            return fail_restore(record, "The cluster has never had data, so no member can have survived.")
        return begin(goal, picture, "survivor", restore_changed(record, "Restoring", "Stopping the members."))
    if not (goal.backs_up or restore.bootstrap):
        return fail_restore(record, "spec.backup: it is not set, so there is nothing to restore from.")
    if answer is None or (answer.id, answer.epoch) != (restore.id, record.epoch):
        return None
    if restore.bootstrap and goal.bootstrap and answer.missing and goal.bootstrap.if_missing == "Empty":
        return begin(goal, picture, "empty", None)
    if answer.error or answer.missing:
        return None if restore.bootstrap else fail_restore(record, answer.error or "There is no backup.")
    proven = answer.model_dump(include={"backup", "revision", "time", "safety_backup", "lineage"})
    return begin(goal, picture, "backup", restore_changed(record, "Restoring", "Stopping the members.", **proven))
