"""Takes a member out of the client Service, restarts it, and puts it back."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from common.api.model import Json
from common.api.names import DRAIN_SECONDS, SERVING
from common.kube.errors import KubeError
from common.kube.pods import is_ready
from controllers.defrag_schedule.observe import own_budget, own_pods
from controllers.runtime import budget
from controllers.runtime.context import Context

_RESTART_SECONDS = 100


@asynccontextmanager
async def out_of_service(ctx: Context, member: str) -> AsyncIterator[None]:
    try:
        if pod := (await own_pods(ctx)).get(member):
            await _label(ctx, pod, "false")
            await asyncio.sleep(DRAIN_SECONDS)
        yield
    finally:
        ctx.forget_all()
        await put_back(ctx)


async def restart(ctx: Context, member: str) -> bool:
    """Evicts a member that is out of service, and waits until it is back. Returns whether it was evicted."""
    pods = await own_pods(ctx)
    old = pods[member]
    try:
        await ctx.kube.evict(old)
    except KubeError:  # the budget allows no eviction now, and the defrag can do without
        return False
    with suppress(TimeoutError):
        async with asyncio.timeout(_RESTART_SECONDS):
            while not await _is_back(ctx, old):
                await asyncio.sleep(0.3)
            while (found := await own_budget(ctx)) and not budget.allows(found, member, len(pods)):
                await asyncio.sleep(0.3)
    return True


async def _is_back(ctx: Context, old: Json) -> bool:
    """Its successor gets the label long before it is ready, so it never enters the Service."""
    pod = await ctx.kube.get("Pod", ctx.cluster.namespace, old["metadata"]["name"])
    if not pod or pod["metadata"]["uid"] == old["metadata"]["uid"]:
        return False
    if pod["metadata"]["labels"].get(SERVING) != "false":
        await _label(ctx, pod, "false")
    return is_ready(pod)


async def put_back(ctx: Context) -> None:
    """Returns members to the Service, also one that a controller took out before it died."""
    for pod in (await own_pods(ctx)).values():
        if pod["metadata"]["labels"].get(SERVING) == "false":
            await _label(ctx, pod, "true")


async def _label(ctx: Context, pod: Json, value: str) -> None:
    ctx.forget_all()
    await ctx.kube.patch(pod, {"metadata": {"labels": {SERVING: value}}})
