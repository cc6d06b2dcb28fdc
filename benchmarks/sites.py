"""How long a cluster of 400 MB takes to serve at another site. Both sites are one node, and share one store."""

import time
from contextlib import suppress

import grpc
from aetcd import rpc

from benchmarks.figures import Figure, in_turns
from benchmarks.pauses import filled
from benchmarks.restores import FLOOR, by_hand
from benchmarks.stage import namespaces
from common.etcd.channels import sync_channel
from tests.support.node import EtcdCluster, wait

_PROBE_TIMEOUT = 0.5


def _takes_a_write(endpoint):
    with sync_channel(endpoint) as channel, suppress(grpc.RpcError):
        return rpc.KVStub(channel).Put(rpc.PutRequest(key=b"pulse"), timeout=_PROBE_TIMEOUT)
    return None


def _handover(old, new):
    """From the last write that the old site acknowledges to the first that the new one does."""
    leaving = old.endpoint()
    coming = new.endpoint()
    new.patch(standby=False)
    wait(lambda: new.status["site"].get("waiting"))
    old.patch(standby=True, backup={"suspend": True})  # its first drill would run on another region's machines
    last = time.monotonic()
    while old.status["record"]["phase"] != "Standby":
        if _takes_a_write(leaving):
            last = time.monotonic()
        time.sleep(0.05)
    wait(lambda: _takes_a_write(coming), pause=0.02)
    seconds = time.monotonic() - last
    old.patch(backup={"suspend": False})
    return seconds


def _takeover(old, new):
    """The old site is frozen, and its members are taken away. So they cost no processor, as in another region."""
    coming = new.endpoint()
    old.patch(paused=True).wait_for("Synchronized", "False", "Paused")
    old.kubectl("scale", f"statefulset/{old.name}", "--replicas=0")
    wait(lambda: not old.pods())
    started = time.monotonic()
    new.patch(standby=False).request("takeover", time.time_ns())
    wait(lambda: _takes_a_write(coming), pause=0.02)
    seconds = time.monotonic() - started
    old.patch(paused=False, standby=True)
    return seconds


def moves(rounds):
    def trial(move):
        for site, type in zip(sites, ("BackupReady", "StandbyReady"), strict=True):
            site.wait_for(type)
            site.settled()
        seconds = move(*sites)
        sites.reverse()
        sites[1].wait_for("StandbyReady")
        sites[0].wait_for("BackupReady")
        return seconds

    with namespaces() as (namespace,):
        east, plain = filled(namespace)
        east.patch(backup={"continuous": {}}).finished("backup", "now")
        spec = east.get()["spec"]
        backup = spec["backup"] | {"folder": f"{namespace}/{east.name}"}
        sites = [east, EtcdCluster(namespace, "west").apply(**spec | {"standby": True, "backup": backup})]
        handovers, takeovers, floor = in_turns(
            rounds, lambda: trial(_handover), lambda: trial(_takeover), lambda: by_hand(sites[0], plain)
        )
    yield Figure("Downtime of a planned handover of 400 MB", "s", "2", handovers, FLOOR, floor)
    yield Figure("From a takeover of 400 MB to serving", "s", "2", takeovers, FLOOR, floor)
