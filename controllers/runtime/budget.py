"""Spends the disruption budget before a voter is disturbed, so that a drain cannot take a second one.

The Eviction API does the same write, and then deletes the Pod at once. That would cost an emptyDir its data even if
etcd then refused to remove the member, and a defragmentation deletes no Pod at all.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from common.api.model import Json
from common.errors import OperatorError
from common.kube.errors import KubeError, ObjectRefused
from common.kube.lease import LeaseLost
from common.units import timestamp
from controllers.runtime.context import Context

_RENEW_AFTER = 30  # Kubernetes drops an entry after two minutes


class BudgetSpent(OperatorError):
    pass


@dataclass
class _LastEntry:
    """What this loop last put into the budget's disruptedPods."""

    pod: str = ""
    time: str = ""


def allows(budget: Json, pod: str, voters: int) -> bool:
    if _costs_nothing(budget, pod, voters):
        return True
    status = budget.get("status", {})
    is_current = status.get("observedGeneration") == budget["metadata"]["generation"]
    return bool(is_current and status["disruptionsAllowed"])


async def spend(ctx: Context, budget: Json, pod: str, voters: int) -> None:
    """Kubernetes gives it back when the Pod is ready again, or after two minutes if the Pod is never deleted."""
    if _costs_nothing(budget, pod, voters):
        return
    last = ctx.state(_LastEntry)
    if not allows(budget, pod, voters):
        # Our last entry is left over if etcd refused that removal and the plan has turned to another member.
        if _disrupted(budget).get(last.pod) == last.time:
            await _patch_unchanged(ctx, budget, {"disruptedPods": {last.pod: None}})
        raise BudgetSpent(f"the disruption budget {budget['metadata']['name']} allows no further disruption")
    last.time = await _enter(ctx, budget, pod)
    last.pod = pod


@asynccontextmanager
async def spent_on(ctx: Context, budget: Json | None, pod: str) -> AsyncIterator[None]:
    """Counts a Pod that stays as disrupted, whether or not the budget `allows` that.

    After an error the entry is left to lapse, because the member may still be busy.
    """
    if not budget:
        yield
        return
    await _enter(ctx, budget, pod)
    renewal = asyncio.create_task(_keep_entry(ctx, budget, pod))
    try:
        yield
    finally:
        renewal.cancel()
    await _set_entry(ctx, budget, pod, None)


def _costs_nothing(budget: Json, pod: str, voters: int) -> bool:
    stops_every_drain = budget.get("status", {}).get("desiredHealthy", 0) >= voters
    return stops_every_drain or pod in _disrupted(budget)


def _disrupted(budget: Json) -> dict[str, str]:
    entries: dict[str, str] = budget.get("status", {}).get("disruptedPods", {})
    return entries


async def _enter(ctx: Context, budget: Json, pod: str) -> str:
    """Returns the time in the entry."""
    allowed = budget.get("status", {}).get("disruptionsAllowed", 0)
    if allowed and pod not in _disrupted(budget):
        allowed -= 1
    time = timestamp(ctx.clock.now())
    await _patch_unchanged(ctx, budget, {"disruptionsAllowed": allowed, "disruptedPods": {pod: time}})
    return time


async def _keep_entry(ctx: Context, budget: Json, pod: str) -> None:
    while True:
        await asyncio.sleep(_RENEW_AFTER)
        await _set_entry(ctx, budget, pod, timestamp(ctx.clock.now()))


async def _set_entry(ctx: Context, budget: Json, pod: str, time: str | None) -> None:
    """Kubernetes then counts again how many disruptions are allowed."""
    with suppress(KubeError, LeaseLost):
        await ctx.kube.patch(budget, {"status": {"disruptedPods": {pod: time}}}, "status")


async def _patch_unchanged(ctx: Context, budget: Json, status: Json) -> None:
    """Raises Conflict if an eviction came first."""
    patch = {"metadata": {"resourceVersion": budget["metadata"]["resourceVersion"]}, "status": status}
    with suppress(ObjectRefused):  # a missing permission must not stop the work
        await ctx.kube.patch(budget, patch, "status")
