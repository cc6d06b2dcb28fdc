"""Backs off from a destructive action that keeps repeating, as when a webhook undoes its effect."""

from common.backoff import Backoff
from controllers.cluster.plan.actions import Action, DeletePVC, RemoveMember, RestartPods, Wait
from controllers.cluster.plan.state import ObservedState
from controllers.runtime.context import Context

_FREE_TRIES = 5
_BACKOFF = Backoff(10, 600)


def held_back(ctx: Context, observed: ObservedState, action: Action | None) -> Wait | None:
    taken = _taken(ctx, observed)
    if action is None:
        taken.clear()
    if not action or (count := len(times := taken.get(action.why, []))) < _FREE_TRIES:
        return None
    if ctx.clock.monotonic() > times[-1] + _BACKOFF.delay(count - _FREE_TRIES + 1):
        return None
    why = f"The operator did this {count} times without effect, and now backs off: {action.why}"
    return Wait(f"{why} Look for a webhook or a controller that changes the Pods or PVCs.", "NoProgress")


def note(ctx: Context, observed: ObservedState, action: Action) -> None:
    if isinstance(action, RestartPods | RemoveMember | DeletePVC):
        _taken(ctx, observed).setdefault(action.why, []).append(ctx.clock.monotonic())


def _taken(ctx: Context, observed: ObservedState) -> dict[str, list[float]]:
    """When each action was taken. A new spec or request starts the count anew."""
    subject = (ctx.cluster.generation, observed.record.handled, observed.record.next_epoch)
    if ctx.notes.get("repeats", (None,))[0] != subject:
        ctx.notes["repeats"] = (subject, {})
    taken: dict[str, list[float]] = ctx.notes["repeats"][1]
    return taken
