"""The limit on how many clusters roll at once. A rollout that is stuck loses its slot after a while."""

from controllers.runtime.context import Context
from controllers.runtime.slots import Limit, Slot


def _slot(ctx: Context) -> Slot:
    return Slot(ctx, Limit("rollouts", ctx.settings.max_rollouts, lapses_after=600))


def has_rollout_slot(ctx: Context) -> bool:
    return _slot(ctx).is_available


def acquire(ctx: Context) -> bool:
    return _slot(ctx).take()


async def release(ctx: Context) -> None:
    _slot(ctx).release()
