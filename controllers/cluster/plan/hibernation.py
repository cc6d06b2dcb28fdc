"""spec.replicas: 0 stops every member, and keeps the volumes."""

from dataclasses import replace

from common.kube.lease import Priority
from controllers.cluster.plan.actions import Action, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.predicates import names, voters_losing_pvc
from controllers.cluster.plan.state import ObservedState


def begin(desired: DesiredState, observed: ObservedState) -> Action | None:
    # A member whose PVC is being deleted would lose it with its Pod, so it is replaced first.
    if desired.replicas or observed.record.is_restoring or voters_losing_pvc(observed):
        return None
    if not desired.persistent:  # admission cannot know of every emptyDir, such as an adopted one
        return None
    why = "Stopping every member, because spec.replicas is 0. The volumes stay."
    action = save(observed.record, why, "Hibernating", asleep=True)
    return action and replace(action, lease=Priority.ROUTINE)


def reject_on_empty_dirs(desired: DesiredState) -> Wait | None:
    why = "spec.replicas: 0 would lose the data of an emptyDir cluster, so the members keep running."
    return None if desired.replicas or desired.persistent else Wait(why, "InvalidSpec")


def end_or_wait(desired: DesiredState, observed: ObservedState) -> Action | None:
    if desired.replicas or observed.record.is_restoring:
        return save(observed.record, "Starting the members again after hibernation.", "Waking", asleep=False)
    running = [member for member in observed.members if member.pod]
    return Wait(f"Waiting for {names(running)} to stop.") if running else None
