"""The cap on how many clusters roll at once.

Safety does not depend on it, so it is kept in memory. A rollout that is stuck loses its slot after a while.
"""

from controllers.runtime.context import Context

_SLOT_SECONDS = 600


class _Slots(dict[str, float]):
    """By the UID of a cluster: when its rollout last made a step."""


def has_rollout_slot(ctx: Context) -> bool:
    rolling = [uid for uid, since in ctx.shared_state(_Slots).items() if ctx.clock.monotonic() < since + _SLOT_SECONDS]
    return ctx.cluster.uid in rolling or len(rolling) < ctx.settings.max_rollouts


def acquire(ctx: Context) -> bool:
    allowed = has_rollout_slot(ctx)
    if allowed:
        ctx.shared_state(_Slots)[ctx.cluster.uid] = ctx.clock.monotonic()
    return allowed


async def release(ctx: Context) -> None:
    ctx.shared_state(_Slots).pop(ctx.cluster.uid, None)
