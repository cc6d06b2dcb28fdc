"""The real runtime around a controller whose work can be counted: one new ConfigMap for each generation.

The annotation `etcd.aenix.io/fault` makes a pass misbehave. The one argument is the Settings, as JSON.
"""

import asyncio
import json
import logging
import os
import signal
import sys
from contextlib import suppress

from common.api.status import Status
from common.errors import OperatorError
from common.kube.report import ConditionUpdate, Owner
from controllers.runtime import process
from controllers.runtime.context import Controller, Loop
from controllers.runtime.settings import Settings


async def reconcile(context):
    if context.cluster.status.observed_generation == context.cluster.generation:
        return
    async with context.maintenance("change"):
        cluster = context.cluster
        await misbehave(context, *cluster.annotation("fault").partition(" ")[::2])
        metadata = {"generateName": f"{cluster.name}-", "namespace": cluster.namespace}
        data = {"change": f"{cluster.name} {cluster.generation} {context.settings.identity}"}
        await context.kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        await context.report(
            Status(observed_generation=cluster.generation), ConditionUpdate("Synchronized", True, "Done")
        )


async def misbehave(context, fault, victim):
    if victim not in ("", context.settings.identity):
        return
    if fault:
        await context.report(None, ConditionUpdate("Synchronized", False, fault.title(), warning=True))
    if fault == "fail":
        raise OperatorError("as asked")
    if fault == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    if fault == "linger":
        await asyncio.Future()
    while fault == "stick":
        with suppress(asyncio.CancelledError):
            await asyncio.Future()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(name)s %(message)s")
    logging.getLogger("etcd-operator").setLevel(logging.INFO)
    options = json.loads(sys.argv[1])
    loop = Loop(Owner("toy", ("observedGeneration",), ("Synchronized",)), reconcile, options.pop("deadline", 300))
    asyncio.run(process.run([Controller("toy", (loop,))], Settings(agent_image="", **options)))
