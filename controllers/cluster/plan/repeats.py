"""Backs off from a destructive action that keeps repeating, as when a webhook undoes its effect."""

from common.backoff import Backoff
from controllers.cluster.plan.actions import Action, DeletePVC, RemoveMember, RestartPods, Wait
from controllers.cluster.plan.state import Deed, ObservedState

_FREE_TRIES = 5
_BACKOFF = Backoff(10, 600)


def deed_of(action: Action | None) -> Deed | None:
    """None unless the action is destructive."""
    match action:
        case RestartPods():
            return Deed(RestartPods, action.ordinals)
        case RemoveMember() | DeletePVC():
            return Deed(type(action), (action.ordinal,))
    return None


def hold_back(observed: ObservedState, action: Action | None) -> Wait | None:
    deed = deed_of(action)
    if not (action and deed and deed in observed.tries):
        return None
    tries = observed.tries[deed]
    if tries.times < _FREE_TRIES or tries.seconds_ago > _BACKOFF.delay(tries.times - _FREE_TRIES + 1):
        return None
    why = f"The operator did this {tries.times} times without effect, and now backs off: {action.why}"
    return Wait(f"{why} Look for a webhook or a controller that changes the Pods or PVCs.", "NoProgress")
