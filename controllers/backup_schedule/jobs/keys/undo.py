"""A note of the key restore that is writing. It outlives the EtcdCluster, so that a later one can name the undo.

The plan goes with the EtcdCluster, because it holds keys. The note holds none.
"""

from common.api.cluster import is_made_for
from common.api.key_request import LONGEST
from common.api.model import Json
from common.api.status import KeyRestoreStatus
from common.digest import digest
from common.kube.client import data_of, secret_with
from controllers.runtime.context import Context

_LONGEST_NAME = 100  # a tenant can edit the note, and its texts go into status


async def write(ctx: Context, restore: KeyRestoreStatus, undo: str) -> None:
    data = {"request": restore.request.encode(), "epoch": restore.epoch.encode(), "undo": undo.encode()}
    await ctx.kube.apply(secret_with(ctx.cluster.lasting_metadata(_name(ctx)), data), ctx.owner.manager)


async def read(ctx: Context) -> KeyRestoreStatus | None:
    found = await _find(ctx)
    if not found:
        return None
    data = {key: value.decode(errors="replace") for key, value in data_of(found).items()}
    request = data.get("request", "")[:LONGEST]
    return KeyRestoreStatus(
        request=request,
        id=digest(request),
        epoch=data.get("epoch", "")[:_LONGEST_NAME],
        phase="Restoring",
        undo=data.get("undo", "")[:_LONGEST_NAME],
    )


async def delete(ctx: Context) -> None:
    found = await _find(ctx)
    if found:
        await ctx.kube.delete(found)


async def _find(ctx: Context) -> Json | None:
    found = await ctx.kube.get("Secret", ctx.cluster.namespace, _name(ctx))
    return found if found and is_made_for(found["metadata"], ctx.cluster.owner_reference) else None


def _name(ctx: Context) -> str:
    return f"{ctx.cluster.name}-restore-keys-undo"
