"""Slows a destructive step down that comes again and again, as when a webhook undoes what it was meant to achieve."""

import time

from controllers.cluster.picture import Picture
from controllers.cluster.steps import Discard, Remove, Restart, Step, Wait
from controllers.runtime.context import Context

_FREE_TRIES = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 10, 600


def held_back(context: Context, picture: Picture, step: Step | None) -> Wait | None:
    taken = _taken(context, picture)
    if step is None:
        taken.clear()
    if not step or (count := len(times := taken.get(step.why, []))) < _FREE_TRIES:
        return None
    if time.monotonic() > times[-1] + min(_FIRST_PAUSE * 2 ** (count - _FREE_TRIES), _LONGEST_PAUSE):
        return None
    why = f"This step was taken {count} times without effect, and is now taken ever less often: {step.why}"
    return Wait(f"{why} Look for a webhook or a controller that changes the Pods or claims.", "NoProgress")


def note(context: Context, picture: Picture, step: Step) -> None:
    if isinstance(step, Restart | Remove | Discard):
        _taken(context, picture).setdefault(step.why, []).append(time.monotonic())


def _taken(context: Context, picture: Picture) -> dict[str, list[float]]:
    """When each step was taken. A new spec or request starts the count anew."""
    subject = (context.cluster.generation, picture.record.handled, picture.record.next_epoch)
    if context.notes.get("repeats", (None,))[0] != subject:
        context.notes["repeats"] = (subject, {})
    taken: dict[str, list[float]] = context.notes["repeats"][1]
    return taken
