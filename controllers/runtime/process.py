"""The operator's process: the controllers, with the real ports."""

import asyncio
import gc
import sys
from collections.abc import Sequence
from contextlib import suppress

from backup.store.opening import open_store
from common.etcd.channels import GRPC
from common.kube.client import Kube
from common.kube.http import connect
from common.system import CLOCK, RANDOMNESS
from controllers.runtime.context import Controller
from controllers.runtime.gates import HttpGates
from controllers.runtime.host import Host
from controllers.runtime.kopf_events import KopfEvents
from controllers.runtime.member_metrics import HttpMemberMetrics
from controllers.runtime.ports import Ports
from controllers.runtime.probes import serve_probes
from controllers.runtime.settings import Settings


def real_ports(settings: Settings, kube: Kube) -> Ports:
    return Ports(CLOCK, RANDOMNESS, kube, KopfEvents(settings), GRPC, HttpGates(), HttpMemberMetrics(), open_store)


async def run(controllers: Sequence[Controller], settings: Settings) -> None:
    # Passes make many objects and few cycles. By default the collector would walk every cluster's far too often.
    gc.freeze()
    gc.set_threshold(20_000)
    # The API server stores JSON that is 10,000 levels deep, and one such spec would fail every listing and watch.
    sys.setrecursionlimit(12_000)
    kube = await connect()
    host = Host(controllers, settings, real_ports(settings, kube))
    probes = await serve_probes(settings.port, host.problem, host.ready)
    try:
        with suppress(asyncio.CancelledError):
            await host.run()
    finally:
        await probes.cleanup()
        await kube.close()
