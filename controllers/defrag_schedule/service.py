"""Takes a member out of the client Service, and puts it back."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from common.api.model import Json
from common.api.names import DRAIN_SECONDS, SERVING
from controllers.runtime.context import Context


@asynccontextmanager
async def out_of_service(ctx: Context, member: str) -> AsyncIterator[None]:
    """The only member that serves stays in the Service: it is better that clients wait than that they are refused."""
    pods = {pod["metadata"]["name"]: pod for pod in await _own_pods(ctx)}
    pod = pods.pop(member, None)
    if not pod or not any(_serves(other) for other in pods.values()):
        yield
        return
    try:
        await _label(ctx, pod, "false")
        await asyncio.sleep(DRAIN_SECONDS)
        yield
    finally:
        await _label(ctx, pod, "true")


async def put_back(ctx: Context) -> None:
    """Returns to the Service a member that a controller took out before it died."""
    for pod in await _own_pods(ctx):
        if pod["metadata"]["labels"].get(SERVING) == "false":
            await _label(ctx, pod, "true")


async def _own_pods(ctx: Context) -> list[Json]:
    """The Pods of members that someone else runs are never changed."""
    return [] if ctx.cluster.status.record.unmanaged else await ctx.children("Pod")


async def _label(ctx: Context, pod: Json, value: str) -> None:
    ctx.forget_all()
    await ctx.kube.patch(pod, {"metadata": {"labels": {SERVING: value}}})


def _serves(pod: Json) -> bool:
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
    return ready and pod["metadata"]["labels"].get(SERVING) == "true" and "deletionTimestamp" not in pod["metadata"]
