"""Outside the maintenance window, no healthy member is disturbed for a change of the spec."""

from common.api.status import AWAITING_WINDOW
from common.units import timestamp
from controllers.cluster.plan.actions import Action, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.predicates import all_have_restarted, names, needs_restart, pvc_mismatch, window_holds
from controllers.cluster.plan.state import ObservedState


def pending(desired: DesiredState, observed: ObservedState) -> list[str]:
    """What waits for the window."""
    held = [voter for voter in observed.voters if window_holds(desired, observed, voter)]
    moving = [voter for voter in held if pvc_mismatch(observed, voter)]
    restarting = [voter for voter in held if needs_restart(observed, voter) and voter not in moving]
    changes = {
        f"the change of etcd to {desired.version}": holds_version(desired, observed),
        f"the move of {names(moving)} to a new volume": moving,
        f"the restart of {names(restarting)}": restarting,
    }
    return [change for change, waits in changes.items() if waits]


def holds_version(desired: DesiredState, observed: ObservedState) -> bool:
    """Once the record has a version, any Pod that is made anew runs it. So the record waits too."""
    record = observed.record
    is_new = desired.version and str(desired.version) not in (record.version, record.running)
    may_mend = any(voter.fails_to_start and observed.is_stuck(voter) for voter in observed.voters)
    return bool(is_new and desired.window_is_closed and not (may_mend or record.restart_requested))


def end_requested_restart(desired: DesiredState, observed: ObservedState) -> Action | None:
    return save(observed.record, restart_requested=False) if all_have_restarted(desired, observed) else None


def wait(desired: DesiredState, observed: ObservedState) -> Wait | None:
    """The last rule: everything that may be done now has been done."""
    window = desired.window
    changes = pending(desired, observed)
    if window and window.fault:
        return Wait(f"{window.fault}. The window stays closed until you correct that.", "InvalidSpec")
    if window and window.opening and changes:
        why = f"Waiting for the maintenance window at {timestamp(window.opening)}: {'; '.join(changes)}."
        return Wait(why, AWAITING_WINDOW)
    return None
