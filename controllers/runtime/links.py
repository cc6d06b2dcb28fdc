"""Which members do not reach each other, although each of them serves.

A DNS cache gives a new Pod's peers its old address for a while. That member dials them, which is enough for Raft. But
two such members cannot dial each other, so they have a quorum only through a third.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from common.api.model import Json
from common.api.names import METRICS_PORT
from common.etcd.members import Pair
from common.etcd.metrics import active_peers
from common.etcd.target import Probe
from common.kube.pods import is_ready, lacks_gate, pod_address
from controllers.runtime.context import Context

_PATIENCE = 90
"""Seconds, which outlast the usual caches. etcd can count a peer as inactive for good (etcd-io/etcd#14523)."""


@dataclass
class _Seen:
    addresses: object = None
    since: float = 0
    are_linked: bool = False


async def unlinked(ctx: Context, probes: Iterable[Probe], pods: Iterable[Json]) -> tuple[Pair, ...]:
    """Pairs of our members that serve, by name. Once there is none, it asks again only when an address has changed."""
    ids = {probe.name: f"{probe.state.id:x}" for probe in probes if probe.healthy and probe.state}
    serving = (pod for pod in pods if pod["metadata"]["name"] in ids and is_ready(pod) and not lacks_gate(pod["spec"]))
    addresses = {pod["metadata"]["name"]: address for pod in serving if (address := pod_address(pod, METRICS_PORT))}
    if len(addresses) < 2:
        return ()
    seen = ctx.state(_Seen)
    if seen.addresses != addresses:
        seen.addresses = addresses
        seen.since = ctx.clock.monotonic()
        seen.are_linked = False
    if seen.are_linked or ctx.clock.monotonic() > seen.since + _PATIENCE:
        return ()
    pages = await asyncio.gather(*map(ctx.ports.metrics.scrape, addresses.values()))
    links = {link for page in pages for link in active_peers(page)}
    pairs = tuple((a, b) for a, b in combinations(sorted(addresses), 2) if {ids[a], ids[b]} not in links)
    seen.are_linked = not pairs
    return pairs
