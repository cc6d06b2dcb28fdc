"""Spends the disruption budget on a voter that is about to be stopped."""

from controllers.cluster.observe import Observation
from controllers.runtime import budget
from controllers.runtime.context import Context


async def spend_budget(ctx: Context, seen: Observation, ordinal: int) -> None:
    member = seen.state.member(ordinal)
    if seen.inventory.disruption_budget and member.in_service:
        await budget.spend(ctx, seen.inventory.disruption_budget, member.name, len(seen.state.voters))
