"""Requests by annotation. Taking one and remembering that it was taken are a single write, so each runs once."""

from common.cluster import digest
from common.record import Record
from controllers.cluster.goal import LONGEST_TEXT, Goal
from controllers.cluster.picture import Picture
from controllers.cluster.plan.needs import with_handled, without_comment
from controllers.cluster.plan.restore import follow_preparation, request_restore
from controllers.cluster.steps import Step, save


def take(goal: Goal, picture: Picture) -> Step | None:
    record = picture.record
    restore = record.restore
    for kind in goal.requests:
        if len(value := _open(goal, record, kind)) > LONGEST_TEXT:
            why = f"etcd.aenix.io/{kind}: the value is longer than {LONGEST_TEXT} characters."
            return save(record, why, "RequestRefused", True, handled=with_handled(record, kind, value))
    # Restored data that gets no quorum must not stand in the way of the next restore.
    under_way = record.is_restoring and (record.swap or picture.quorum)
    if (value := _open(goal, record, "restore")) and not under_way:
        if goal.bootstrap and not record.epoch:
            why = f"The restore annotation {value!r} is recorded, not run: spec.bootstrap comes first."
            return save(record, why, "RestoreIgnored", handled=with_handled(record, "restore", value))
        return request_restore(
            record, picture.token, value, f"Restoring {value!r} was requested.", cluster_uid=goal.cluster_uid
        )
    if restore and restore.phase == "Preparing":
        return follow_preparation(goal, picture, restore)
    if value := _open(goal, record, "restart"):
        handled = with_handled(record, "restart", value)
        return save(record, "A restart was requested.", "RestartRequested", restart=digest(value), handled=handled)
    if (value := _open(goal, record, "replace-member")) and picture.quorum:
        handled = with_handled(record, "replace-member", value)
        peer = next((member.peer for member in picture.members if member.name == without_comment(value)), None)
        if peer is None:
            why = f"etcd.aenix.io/replace-member: {without_comment(value)!r} is not a member of this cluster."
            return save(record, why, "RequestRefused", True, handled=handled)
        why = f"Replacing {without_comment(value)} was requested."
        return save(record, why, "ReplaceRequested", replacing=[*record.replacing, f"{peer.id:x}"], handled=handled)
    return None


def _open(goal: Goal, record: Record, kind: str) -> str:
    value = goal.requests.get(kind, "")
    return "" if digest(value) in record.handled.get(kind, []) else value
