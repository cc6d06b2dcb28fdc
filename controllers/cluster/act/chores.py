"""Carries out one chore. If that fails, the next pass plans it again."""

from contextlib import suppress
from typing import assert_never

from aetcd.rpc import rpc_pb2

from common.api.names import SERVING
from common.etcd.errors import EtcdError
from common.kube.lease import LeaseBusy
from controllers.cluster.act import etcd
from controllers.cluster.observe import Observation
from controllers.cluster.plan.chores import AddIdleEntry, CancelDowngrade, Chore, ReturnToService
from controllers.runtime.context import Context


async def do_chore(ctx: Context, seen: Observation, chore: Chore) -> None:
    with suppress(EtcdError, LeaseBusy):
        match chore:
            case ReturnToService():
                async with ctx.maintenance("Returning a member to the Service"):
                    for pod in filter(None, map(seen.inventory.pod, chore.ordinals)):
                        await ctx.kube.patch(pod, {"metadata": {"labels": {SERVING: "true"}}})
            case AddIdleEntry():
                await etcd.client(seen).add_idle_entry(timeout=1)
            case CancelDowngrade():
                await etcd.client(seen).send(rpc_pb2.DowngradeRequest(action="CANCEL"))
            case _:
                assert_never(chore)
