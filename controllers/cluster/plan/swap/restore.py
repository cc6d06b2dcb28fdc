"""A restore, from its request until the swap begins. No member is stopped before that."""

import re
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

from common.api.phase import Phase
from common.api.record import MEMBER_OPTION, SKIP_SAFETY_BACKUP, Record, Restore, Source
from common.api.requests import ACCEPT_LOSS, PointOptions, without_comment
from common.api.status import BACKUPS_EXIST, Prepared
from controllers.cluster.plan import deletions
from controllers.cluster.plan.actions import Action, SaveRecord, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.predicates import (
    discard_command,
    initial_ordinals,
    lacks_room,
    names,
    outdated,
    restore_command,
    voters_losing_pvc,
)
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap import staging, template

_SCHEDULING = timedelta(minutes=1)
WOULD_SPLIT = (
    "A restore would split these members off the source, which still runs."
    " Restore chosen keys with --prefix, or cut over first."
)
_FACTS = {"backup", "folder", "timeline", "revision", "time", "caveat", "safety_backup", "checksum"}
_CANCELLED = "The restore was cancelled, because its request was removed or replaced."


def request_restore(record: Record, id: str, value: str, why: str, **cause: Any) -> SaveRecord | None:
    point, skips = re.subn(rf"(?i)\s{SKIP_SAFETY_BACKUP}(?!\S)", "", without_comment(value))
    if member := re.search(rf"(?i)\s{MEMBER_OPTION}[= ](\S+)", point):
        point = point.replace(member[0], "")
        cause = cause | {"member": member[1].lower()}
    restore = Restore(
        id=id,
        request=value,
        point=point.strip(),
        phase="Preparing",
        message=why,
        skip_safety_backup=bool(skips),
        **cause,
    )
    handled = record.handled if restore.automatic or restore.bootstrap else record.requests.add("restore", value)
    phase = record.phase_without_swap
    return save(record, why, "RestoreRequested", phase=phase, restore=restore, seal=None, handled=handled)


def follow_preparation(desired: DesiredState, observed: ObservedState, restore: Restore) -> Action | None:
    """None while the backup controller has not answered."""
    record = observed.record
    answer = observed.prepared
    if restore.bootstrap and (not desired.bootstrap or desired.origin != restore.origin):  # origin has the point
        return save(record, restore=None)
    if why := _request_error(desired, observed, restore):
        return _refuse(record, why)
    if _is_blocked(observed):
        return None
    if restore.from_survivor and desired.persistent and not restore.bootstrap:
        return _begin_from_survivor(desired, observed)
    if why := _storage_error(desired, observed, restore):
        return _refuse(record, why)
    if answer is None or (answer.id, answer.epoch) != (restore.id, record.epoch):
        return None
    return _follow_answer(desired, observed, restore, answer)


def _refuse(record: Record, why: str) -> SaveRecord | None:
    return fail_restore(record, f"{why} Nothing was stopped.")


def _request_error(desired: DesiredState, observed: ObservedState, restore: Restore) -> str:
    if not (restore.bootstrap or observed.record.standby or _is_wanted(desired, restore)):
        return _CANCELLED
    if observed.source_may_run:
        return WOULD_SPLIT
    if (restore.from_survivor or restore.automatic) and observed.quorum:
        return "The cluster has a quorum, so there is nothing to recover."
    if restore.from_survivor and observed.operator_locked_out:
        return "The kubelet says that a quorum is ready. Only the operator gets no answer, so check its network."
    if restore.member and not (restore.from_survivor and desired.persistent):
        return f"{MEMBER_OPTION} works only with survivor, and only on persistent volumes."
    has_v2_keys = observed.record.epoch and any(member.pod.serves_v2 for member in observed.members if member.pod)
    if has_v2_keys and not PointOptions.parse(restore.point).accepts_loss:
        command = restore_command(desired, observed.record, f"{restore.point} {ACCEPT_LOSS}")
        return f"The members serve the v2 API, whose keys are in no backup. To give those keys up, run: {command}."
    return ""


def _begin_from_survivor(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    if not record.epoch:
        return _refuse(record, "The cluster has never had data, so no member can have survived.")
    for member in voters_losing_pvc(observed):
        why = f"The PVC {member.identity.pvc} is being deleted, and would go with its Pod."
        return _refuse(record, f"{why} Take a backup and restore that, or delete the Pod to give its data up.")
    restoring = restore_changed(record, "Restoring", "Stopping the members.")
    return begin_swap(desired, observed, "survivor", restoring, positions=record.positions | observed.positions)


def _storage_error(desired: DesiredState, observed: ObservedState, restore: Restore) -> str:
    if not (desired.backs_up or restore.bootstrap):
        return "spec.backup: it is not set, so there is nothing to restore from."
    for member in voters_losing_pvc(observed) if observed.quorum else ():
        return f"The PVC {member.identity.pvc} is being deleted. Ask again when {member.name} has been replaced."
    for member in deletions.kept_from_restore(desired, observed):
        why = f"The data of {member.name} is kept for writes that only it may hold. The restore would overwrite it."
        return f"{why} Copy what you need, run {discard_command(desired, [member])}, and ask again."
    return ""


def _follow_answer(desired: DesiredState, observed: ObservedState, restore: Restore, answer: Prepared) -> Action | None:
    record = observed.record
    if deletions.may_do_without_backup(desired, restore, answer):
        why = f"Bootstrapping an empty cluster, as spec.bootstrap.restore.ifMissing says: {answer.error}."
        return (action := begin_swap(desired, observed, "empty", None)) and replace(action, why=why, warning=True)
    if answer.error or answer.missing:
        return None if restore.bootstrap else fail_restore(record, answer.error or "There is no backup.")
    if why := _member_error(desired, observed):
        return _refuse(record, why)
    if staging.unfinished(observed) or deletions.not_backed_up(desired, observed, restore, answer):
        return None
    facts = answer.model_dump(include=_FACTS)
    needs_undo = observed.quorum and not restore.skip_safety_backup
    restoring = restore_changed(record, "Restoring", "Stopping the members.", needs_undo=needs_undo, **facts)
    return begin_swap(desired, observed, "backup", restoring)


def _member_error(desired: DesiredState, observed: ObservedState) -> str:
    if observed.quorum and (fault := desired.certificate_fault(range(desired.replicas))):
        return f"The members could not start again. {fault}."
    if observed.quorum and (why := template.mount_error(observed)):
        return why
    needed = initial_ordinals(desired, observed)
    full = [member for member in map(observed.member, needed) if lacks_room(observed, member)]
    if full and observed.quorum:
        return f"There is no room for the restored data on {names(full)} ({observed.how_to_make_room(full[0])})."
    for member in observed.members[: desired.replicas]:
        if observed.record.epoch and _cannot_start(observed, member, member.ordinal in needed):
            return f"{member.name} could not start on the new data: {observed.problem(member).message}."
    for member in filter(_may_never_stop, observed.members) if observed.may_serve else ():
        advice = f"Confirm that its machine is off, run kubectl delete pod {member.name} --force, and ask again."
        return f"{member.name} cannot be stopped, because its node does not answer. {advice}"
    return ""


def _is_wanted(desired: DesiredState, restore: Restore) -> bool:
    return desired.recover if restore.automatic else desired.requests.get("restore") == restore.request


def cancel(desired: DesiredState, observed: ObservedState) -> Action | None:
    """Removing the request ends a swap. On emptyDirs that have been stopped there is nothing to go back to."""
    record = observed.record
    restore = observed.record.restore
    if not (record.swap and record.epoch and restore) or restore.bootstrap or record.standby:
        return None
    if observed.source_may_run:
        return fail_restore(record, f"{WOULD_SPLIT} The old data stays.")
    if _is_wanted(desired, restore):
        return save(record, restore=restore.model_copy(update={"cluster_uid": desired.cluster_uid}))
    inherited = restore.cluster_uid != desired.cluster_uid and not desired.requests.get("restore")
    if inherited or not (desired.persistent or all(voter.healthy for voter in observed.voters)):
        return None
    return fail_restore(record, f"{_CANCELLED} The old data stays.")


def _is_blocked(observed: ObservedState) -> bool:
    """Whether the restore must wait for an object that the API server refuses. Synchronized names that object."""
    stale = observed.stuck_template not in ("", observed.record.template) and not observed.record.kept_template
    return stale or any(blocker.stops for blocker in observed.blockers)


def _may_never_stop(member: Member) -> bool:
    """The node controller turns a lost node's Pods unready, while their containers' status stands still."""
    if not (pod := member.pod):
        return False
    return member.is_stranded or bool(pod.unready_cause and not member.listens and not pod.terminating)


def _cannot_start(observed: ObservedState, member: Member, needed: bool) -> bool:
    pod = member.pod
    if pod is None or outdated(observed, member):
        return False
    # Every member would restart on this template, and those that serve now would not come back.
    old_template_works = any(voter.healthy and outdated(observed, voter) for voter in observed.voters)
    fails = pod.reason and not pod.was_ready and not (member.is_pinned or member.out_of_space)
    breaks_others = fails and old_template_works and not template.to_keep(observed)
    no_node = needed and pod.stage == "unscheduled" and observed.now > pod.created + _SCHEDULING
    return bool(breaks_others or no_node or observed.has_foreign_data(member))


def wait_for_preparation(desired: DesiredState, observed: ObservedState) -> Wait | None:
    """Rollouts and scaling down wait for a restore."""
    restore = observed.record.restore
    if not (restore and restore.phase == "Preparing"):
        return None
    if _is_blocked(observed):
        return Wait("The restore waits until that is resolved.")
    if not observed.is_verifying and (building := staging.unfinished(observed)):
        return Wait(f"Waiting for {names(building)} to build the restored data beside the old.", "PreparingRestore")
    answer = observed.prepared if observed.prepared and observed.prepared.id == restore.id else Prepared()
    if answer.checksum and (members := deletions.not_backed_up(desired, observed, restore, answer)):
        return _wait_for_safety_backup(desired, observed, restore, members)
    if answer.needs_choice and not observed.record.epoch:
        return Wait(f"The cluster waits for your choice, because {answer.error}", BACKUPS_EXIST)
    if answer.error:
        why = f"{restore.point!r} cannot be restored, and the operator keeps trying: {answer.error}"
        return Wait(why, "RestoreRefused")
    return Wait(f"Waiting for the backup controller to verify {restore.point!r}.", "PreparingRestore")


def _wait_for_safety_backup(
    desired: DesiredState, observed: ObservedState, restore: Restore, members: list[Member]
) -> Wait:
    why = f"The restore waits for a safety backup, because {names(members)} may hold writes that no backup has."
    skipping = restore_command(desired, observed.record, f"{restore.point} {SKIP_SAFETY_BACKUP}")
    if observed.survivors and not observed.quorum:
        survivor = restore_command(desired, observed.record, "survivor")
        why += f" To keep those writes, bring the members back, or first run: {survivor}."
    return Wait(f"{why} To give them up, run: {skipping}", "AwaitingSafetyBackup")


def begin_swap(
    desired: DesiredState,
    observed: ObservedState,
    source: Source,
    restore: Restore | None,
    survivor: list[int] | None = None,
    **changes: Any,
) -> SaveRecord | None:
    """Holds the gates for a new epoch."""
    record = observed.record
    initial_members = (survivor or []) if source == "survivor" else initial_ordinals(desired, observed)
    swap = staging.new_swap(desired, observed, source, initial_members)
    restore = restore and restore.model_copy(update={"staging": None})  # another attempt gets another epoch
    if record.epoch:
        started = record.swap.started if record.swap else swap.since
        served = record.swap.served if record.swap else observed.may_serve
        swap = swap.model_copy(update={"started": started, "served": served})
    why = {
        "empty": "Bootstrapping an empty cluster.",
        "backup": "Giving the members the backup's data."
        if record.standby
        else "The backup is verified. Stopping the members to give them its data.",
        "survivor": f"Recovering from {observed.member(survivor[0]).name if survivor else 'the most advanced member'}.",
    }[source]
    absent = names(member for member in observed.members[: desired.replicas] if member.ordinal not in initial_members)
    if absent and source != "survivor":
        why += f" There is no working node or no room for {absent}, which will join later."
    size = max([record.size, *(ordinal + 1 for ordinal in initial_members)])
    reason = "Founding" if source == "empty" else "Restoring"
    phase = Phase.RESTORING if record.epoch else Phase.BOOTSTRAPPING
    changes["kept_template"] = template.to_keep(observed)
    return save(record, why, reason, phase=phase, swap=swap, restore=restore, size=size, **changes)


def restore_changed(
    record: Record, phase: Literal["Preparing", "Restoring", "Succeeded", "Failed"], message: str, **changes: Any
) -> Restore:
    assert record.restore
    return record.restore.model_copy(update={"phase": phase, "message": message, **changes})


def fail_restore(record: Record, why: str) -> SaveRecord | None:
    # An emptyDir that was stopped is gone, and then only the undo has its last writes.
    restore = restore_changed(record, "Failed", why, staging=None)
    return save(record, why, "RestoreFailed", True, phase=record.phase_without_swap, restore=restore, seal=None)
