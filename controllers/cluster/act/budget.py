"""Spends the disruption budget before a voter is stopped, so that a drain cannot take a second one.

The Eviction API does the same write, and then deletes the Pod at once. That would cost an emptyDir its data even if
etcd then refused to remove the member.
"""

from contextlib import suppress
from dataclasses import dataclass

from common.api.model import Json
from common.errors import OperatorError
from common.kube.errors import ObjectRefused
from common.units import timestamp
from controllers.cluster.observe import Observation
from controllers.runtime.context import Context


class BudgetSpent(OperatorError):
    pass


@dataclass
class _LastEntry:
    """What this process has last put into the budget's `disruptedPods`."""

    pod: str = ""
    time: str = ""


async def spend_budget(ctx: Context, seen: Observation, ordinal: int) -> None:
    """Kubernetes gives it back when the Pod is ready again, or after two minutes if the Pod is never deleted."""
    member = seen.state.member(ordinal)
    budget = seen.inventory.disruption_budget
    if not (budget and member.in_service):
        return
    metadata = budget["metadata"]
    status = budget.get("status", {})
    disrupted = status.get("disruptedPods", {})
    stops_every_drain = status.get("desiredHealthy", 0) >= len(seen.state.voters)
    if stops_every_drain or member.name in disrupted:
        return
    last = ctx.state(_LastEntry)
    if status.get("observedGeneration") != metadata["generation"] or not status["disruptionsAllowed"]:
        # Our last entry is left over if etcd refused that removal and the plan has turned to another member.
        if disrupted.get(last.pod) == last.time:
            await _patch_status(ctx, budget, {"disruptedPods": {last.pod: None}})
        raise BudgetSpent(f"the disruption budget {metadata['name']} allows no further disruption")
    noted = timestamp(ctx.clock.now())
    spent = {"disruptionsAllowed": status["disruptionsAllowed"] - 1, "disruptedPods": {member.name: noted}}
    await _patch_status(ctx, budget, spent)
    last.pod = member.name
    last.time = noted


async def _patch_status(ctx: Context, budget: Json, status: Json) -> None:
    patch = {"metadata": {"resourceVersion": budget["metadata"]["resourceVersion"]}, "status": status}
    with suppress(ObjectRefused):  # a missing permission must not stop rollouts
        await ctx.kube.patch(budget, patch, "status")
