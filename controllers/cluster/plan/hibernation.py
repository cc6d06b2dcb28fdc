"""spec.replicas: 0 stops every member, and keeps the volumes."""

from dataclasses import replace

from common.api.phase import Phase
from common.api.record import Record
from common.api.status import Sealed
from common.kube.lease import Priority
from controllers.cluster.plan.actions import Action, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.predicates import names
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap import seal


def begin(desired: DesiredState, observed: ObservedState) -> Action | None:
    if not seal.should_hibernate(desired, observed):
        return None
    can_seal = desired.backs_up and observed.quorum and observed.record.settled
    if can_seal and (action := seal.before_hibernation(observed)):
        return action
    why = "Stopping every member, because spec.replicas is 0. The volumes stay."
    answer = observed.sealed or Sealed(error="The backup controller does not answer.")
    unsealed = can_seal and not answer.point
    if unsealed:
        why += f" Only they have the last writes, which could not be archived. {answer.error}"
    timeline = answer.timeline if answer.point and observed.fenced else ""
    changes = {"phase": Phase.HIBERNATING, "seal": None, "sealed_timeline": timeline}
    action = save(observed.record, why, "Hibernating", unsealed, **changes)
    return action and replace(action, lease=Priority.ROUTINE)


def reject_on_empty_dirs(desired: DesiredState) -> Wait | None:
    why = "spec.replicas: 0 would lose the data of an emptyDir cluster, so the members keep running."
    return None if desired.replicas or desired.persistent else Wait(why, "InvalidSpec")


def wakes_for_a_backup(record: Record) -> bool:
    return record.restore is not None and record.restore.is_open and not record.restore.skip_safety_backup


def end_or_wait(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    if desired.replicas or record.is_restoring:
        return save(record, "Starting the members again after hibernation.", "Waking", phase=record.interrupted_phase)
    if wakes_for_a_backup(record):
        why = "Starting the members, so that their data is backed up before the restore replaces it."
        return save(record, why, "Waking", phase=record.interrupted_phase)
    running = [member for member in observed.members if member.pod]
    return Wait(f"Waiting for {names(running)} to stop.") if running else None
