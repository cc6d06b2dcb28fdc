"""The cap on how many clusters roll at once.

It paces and guards nothing, so memory will do. A rollout that is stuck gives up its turn after a while.
"""

import time

from controllers.runtime.context import Context

_TURN_SECONDS = 600


def _turns(context: Context) -> dict[str, float]:
    turns: dict[str, float] = context.shared.setdefault("rollouts", {})
    return turns


def may_roll(context: Context) -> bool:
    rolling = [uid for uid, since in _turns(context).items() if time.monotonic() < since + _TURN_SECONDS]
    return context.cluster.uid in rolling or len(rolling) < context.settings.max_rollouts


def take(context: Context) -> bool:
    allowed = may_roll(context)
    if allowed:
        _turns(context)[context.cluster.uid] = time.monotonic()
    return allowed


async def give_back(context: Context) -> None:
    _turns(context).pop(context.cluster.uid, None)
