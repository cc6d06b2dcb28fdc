"""Takes a member out of the client Service, and puts it back."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from common.api.model import Json
from common.api.names import DRAIN_SECONDS, SERVING
from common.kube.errors import KubeError
from common.kube.pods import is_ready
from controllers.runtime.context import Context

_RESTART_SECONDS = 100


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
        ctx.forget_all()
        await put_back(ctx)


async def move_clients(ctx: Context, member: str) -> bool:
    """etcd closes its clients' connections only when it stops, so this restarts a member that is out of service.

    Returns whether it did. It does so only while nothing is wrong or pending, or the member might not come back.
    """
    cluster, pods = ctx.cluster, {pod["metadata"]["name"]: pod for pod in await _own_pods(ctx)}
    if not (cluster.spec.defrag.move_clients and cluster.spec.is_persistent and (old := pods.pop(member, None))):
        return False
    condition = cluster.condition("Synchronized")
    is_in_order = (condition.status, condition.observed_generation) == ("True", cluster.generation)
    if not (is_in_order and len(pods) >= 2 and all(map(_serves, pods.values()))):
        return False
    try:
        await ctx.kube.evict(old)
    except KubeError:  # the budget allows no eviction now, and the defrag can do without
        return False
    with suppress(TimeoutError):
        async with asyncio.timeout(_RESTART_SECONDS):
            while not await _is_back(ctx, old):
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
    metadata = pod["metadata"]
    return is_ready(pod) and metadata["labels"].get(SERVING) == "true" and "deletionTimestamp" not in metadata
