"""Requests by annotation. Taking one and remembering that it was taken are a single write, so each runs once."""

from dataclasses import replace

from common.api.record import Record
from common.api.requests import without_comment
from common.api.standby import TAKEOVER
from common.digest import digest
from controllers.cluster.plan import standby
from controllers.cluster.plan.actions import Action, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap.restore import WOULD_SPLIT, fail_restore, follow_preparation, request_restore


def take(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    restore = record.restore
    if (value := open_request(desired, record, "restore-keys")) and not record.epoch:
        why = "The restore-keys annotation is ignored, because the cluster has no data yet."
        return save(record, why, "RestoreIgnored", handled=record.requests.add("restore-keys", value))
    if value := open_request(desired, record, TAKEOVER):
        return standby.take_takeover(desired, observed, value)
    if (value := open_request(desired, record, "restore")) and (record.standby or observed.taken_over):
        return _restore_in_turn(desired, observed, value)
    # Restored data that gets no quorum must not stand in the way of the next restore.
    under_way = record.is_restoring and (record.swap or observed.quorum)
    if (value := open_request(desired, record, "restore")) and not under_way:
        if desired.bootstrap and not record.epoch:
            why = f"The restore annotation {value!r} is ignored, because spec.bootstrap supplies the first data."
            return save(record, why, "RestoreIgnored", handled=record.requests.add("restore", value))
        if desired.joins and not record.epoch:
            return refuse_restore(observed, value, "spec.bootstrap.join supplies the first data.")
        if observed.source_may_run:
            return refuse_restore(observed, value, WOULD_SPLIT)
        why = f"Restoring {value!r} was requested."
        return request_restore(record, observed.token, value, why, cluster_uid=desired.cluster_uid)
    if restore and restore.phase == "Preparing":
        return follow_preparation(desired, observed, restore)
    if value := open_request(desired, record, "restart"):
        changes = {"restart": digest(value), "restart_requested": desired.window is not None}
        handled = record.requests.add("restart", value)
        return save(record, "A restart was requested.", "RestartRequested", handled=handled, **changes)
    if (value := open_request(desired, record, "replace-member")) and observed.quorum:
        handled = record.requests.add("replace-member", value)
        peer = next((member.peer for member in observed.members if member.name == without_comment(value)), None)
        if peer is None:
            why = f"etcd.aenix.io/replace-member: {without_comment(value)!r} is not a member of this cluster."
            return save(record, why, "RequestRefused", True, handled=handled)
        why = f"Replacing {without_comment(value)} was requested."
        return save(record, why, "ReplaceRequested", replacing=[*record.replacing, f"{peer.id:x}"], handled=handled)
    for kind, applies in (("adopt", False), ("cutover", record.join and not record.join.cutover)):
        if (value := open_request(desired, record, kind)) and record.epoch and not applies:
            why = f"etcd.aenix.io/{kind}: this cluster waits for no such request."
            return save(record, why, "RequestRefused", True, handled=record.requests.add(kind, value))
    return None


def _restore_in_turn(desired: DesiredState, observed: ObservedState, value: str) -> Action | None:
    """A standby whose turn it is may start from another point than the one that it was given."""
    record = observed.record.model_copy(update={"handled": observed.record.requests.add("restore", value)})
    if standby.grant(desired, observed):
        return standby.request_restore(replace(observed, record=record), value, f"Restoring {value!r} was requested.")
    why = "etcd.aenix.io/restore: it is another site's turn to serve, so restore there."
    return save(observed.record, why, "RequestRefused", True, handled=record.handled)


def refuse_restore(observed: ObservedState, value: str, why: str) -> Action | None:
    """In one write, so that the backup controller never begins to prepare it."""
    taken = request_restore(observed.record, observed.token, value, why)
    assert taken
    handled = observed.record.requests.add("restore", value)
    return fail_restore(taken.record.model_copy(update={"handled": handled}), f"{why} Nothing was stopped.")


def open_request(desired: DesiredState, record: Record, kind: str) -> str:
    return "" if record.requests.has(kind, value := desired.requests.get(kind, "")) else value
