"""`kubectl etcd list`: every cluster on a line, the worst first."""

import asyncio
from contextlib import suppress

from cli.plugin import live
from cli.plugin.arguments import Target
from cli.plugin.lateness import lateness
from cli.plugin.session import connection, print_result
from cli.plugin.terminal import Colour, paint
from cli.plugin.text import age, say, table
from common.api.cluster import Cluster
from common.api.health import health as health_by_conditions
from common.api.model import Json
from common.kube.client import Kube
from common.units import timestamp

_HEALTHS: dict[str, Colour] = {"Down": "red", "Unknown": "red", "Degraded": "yellow", "Changing": "yellow"}
_HEALTHS |= {"Hibernating": "green", "Standby": "green", "Healthy": "green"}
_HEADING = ("NAMESPACE", "NAME", "HEALTH", "REASON", "MEMBERS", "VERSION", "SPACE", "BACKUP", "DRILL")
_AT_ONCE, _PATIENCE = 16, 15


def health(cluster: Cluster, revision: int = 0) -> tuple[str, str]:
    """One of `_HEALTHS`, and the reason that decides it. `revision` is the leader's, if it has told it."""
    found = health_by_conditions(cluster.status.conditions)
    late = cluster.condition("Ready").status == "True" and found.state != "Degraded" and lateness(cluster, revision)
    return ("Degraded", late.reason) if late else (found.state, found.reason)


async def show(target: Target, everywhere: bool) -> None:
    async with connection(target) as (kube, _, namespace):
        clusters = [Cluster(body) async for body in kube.each("EtcdCluster", "" if everywhere else namespace)]
        leaders = await _leaders(kube, clusters)
    clusters.sort(key=lambda cluster: _rank(cluster, leaders[cluster.uid]))
    rows = [_row(cluster, leaders[cluster.uid]) for cluster in clusters]
    heading, *lines = table(row[not everywhere :] for row in (_HEADING, *rows)).split("\n")
    items = [_item(cluster, leaders[cluster.uid]) for cluster in clusters]
    lines = [paint(line, _HEALTHS[item["health"]]) for line, item in zip(lines, items, strict=True)]
    print_result(target.output, {"items": items}, "\n".join([heading, *lines]) if lines else "")
    if not clusters:
        say("No EtcdClusters found." if everywhere else f"No EtcdClusters found in namespace {namespace}.")


async def _leaders(kube: Kube, clusters: list[Cluster]) -> dict[str, dict[str, int]]:
    """By UID, the metrics of each cluster's leader. They are empty if they do not come in time."""
    found: dict[str, dict[str, int]] = {cluster.uid: {} for cluster in clusters}
    slots = asyncio.Semaphore(_AT_ONCE)

    async def ask(cluster: Cluster) -> None:
        for leader in (member.name for member in cluster.status.members if member.role == "Leader"):
            async with slots:
                found[cluster.uid] = (await live.member_metrics(kube, cluster, [leader])).of(leader)

    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            await asyncio.gather(*map(ask, clusters))
    return found


def _share(space: dict[str, int]) -> float:
    return space.get("sizeBytes", 0) / space["quotaBytes"] if space.get("quotaBytes") else -1


def _rank(cluster: Cluster, leader: dict[str, int]) -> tuple[int, float, str, str]:
    state, _ = health(cluster, leader.get("revision", 0))
    return list(_HEALTHS).index(state), -_share(leader), cluster.namespace, cluster.name


def _row(cluster: Cluster, leader: dict[str, int]) -> tuple[str, ...]:
    status = cluster.status
    state, reason = health(cluster, leader.get("revision", 0))
    ages = (age(time) if time else "-" for time in (status.backup.last_success_time, status.backup.last_drill_time))
    members = f"{status.ready_replicas}/{cluster.wanted_voters}"
    used = _share(leader)
    facts = (members, status.version or "-", f"{used:.0%}" if used >= 0 else "-")
    return cluster.namespace, cluster.name, state, reason or "-", *facts, *ages


def _item(cluster: Cluster, leader: dict[str, int]) -> Json:
    status = cluster.status
    state, reason = health(cluster, leader.get("revision", 0))
    space: Json = {key: leader[key] for key in ("sizeBytes", "quotaBytes") if key in leader}
    times = {"lastBackupTime": status.backup.last_success_time, "lastDrillTime": status.backup.last_drill_time}
    item = {"namespace": cluster.namespace, "name": cluster.name, "health": state, "reason": reason}
    sizes = {"readyReplicas": status.ready_replicas, "replicas": cluster.wanted_voters, "version": status.version}
    return {**item, **sizes, **{key: time and timestamp(time) for key, time in times.items()}, **space}
