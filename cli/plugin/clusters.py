"""`kubectl etcd list`: every cluster on a line, the worst first."""

import asyncio
from contextlib import suppress

from cli.plugin import live
from cli.plugin.arguments import Target
from cli.plugin.session import connection, print_result
from cli.plugin.terminal import Colour, paint
from cli.plugin.text import age, say, table
from common.api.cluster import Cluster
from common.api.model import Json
from common.api.status import AWAITING, UNDER_WAY
from common.kube.client import Kube
from common.units import timestamp

_HEALTHS: dict[str, Colour] = {"Down": "red", "Unknown": "red", "Degraded": "yellow", "Changing": "yellow"}
_HEALTHS |= {"Hibernating": "green", "Healthy": "green"}
_MUST_HOLD = ("SpaceAvailable", "BackupReady", "BackupVerified", "DefragReady", "UsersReady", "AllMembersReady")
_HEADING = ("NAMESPACE", "NAME", "HEALTH", "REASON", "MEMBERS", "VERSION", "SPACE", "BACKUP", "DRILL")
_AT_ONCE, _PATIENCE = 16, 15


def health(cluster: Cluster) -> tuple[str, str]:
    """One of `_HEALTHS`, and the reason of the condition that decides it."""
    ready, synchronized = cluster.condition("Ready"), cluster.condition("Synchronized")
    if ready.reason == "Hibernating":
        return "Hibernating", ""
    changing = synchronized.status == "False" and synchronized.reason in UNDER_WAY
    if ready.status != "True":
        starting = changing and ready.reason in ("Forming", "Starting", "Restoring")
        return "Changing" if starting else "Down" if ready.status == "False" else "Unknown", ready.reason
    if synchronized.status == "False" and not changing and synchronized.reason not in AWAITING:
        return "Degraded", synchronized.reason
    for condition in map(cluster.condition, _MUST_HOLD[:-1] if changing else _MUST_HOLD):
        if condition.status == "False":
            return "Degraded", condition.reason
    return "Changing" if changing else "Healthy", synchronized.reason * (synchronized.status == "False")


async def show(target: Target, everywhere: bool) -> None:
    async with connection(target) as (kube, _, namespace):
        clusters = [Cluster(body) async for body in kube.each("EtcdCluster", "" if everywhere else namespace)]
        space = await _space(kube, clusters)
    clusters.sort(
        key=lambda c: (list(_HEALTHS).index(health(c)[0]), -_share(space.get(c.uid, {})), c.namespace, c.name)
    )
    rows = [_row(cluster, space.get(cluster.uid, {})) for cluster in clusters]
    heading, *lines = table(row[not everywhere :] for row in (_HEADING, *rows)).split("\n")
    lines = [paint(line, _HEALTHS[health(cluster)[0]]) for line, cluster in zip(lines, clusters, strict=True)]
    items = [_item(cluster) | space.get(cluster.uid, {}) for cluster in clusters]
    print_result(target.output, {"items": items}, "\n".join([heading, *lines]) if lines else "")
    if not clusters:
        say("No EtcdClusters found." if everywhere else f"No EtcdClusters found in namespace {namespace}.")


async def _space(kube: Kube, clusters: list[Cluster]) -> dict[str, dict[str, int]]:
    """By UID, the size and quota of each cluster's leader. What does not come in time is left out."""
    found, slots = dict[str, dict[str, int]](), asyncio.Semaphore(_AT_ONCE)

    async def ask(cluster: Cluster) -> None:
        for leader in (member.name for member in cluster.status.members if member.role == "Leader"):
            async with slots:
                seen = (await live.member_metrics(kube, cluster, [leader])).of(leader)
            found[cluster.uid] = {key: seen[key] for key in ("sizeBytes", "quotaBytes") if key in seen}

    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            await asyncio.gather(*map(ask, clusters))
    return found


def _share(space: dict[str, int]) -> float:
    return space.get("sizeBytes", 0) / space["quotaBytes"] if space.get("quotaBytes") else -1


def _row(cluster: Cluster, space: dict[str, int]) -> tuple[str, ...]:
    status, (state, reason) = cluster.status, health(cluster)
    ages = (age(time) if time else "-" for time in (status.backup.last_success_time, status.backup.last_drill_time))
    members, used = f"{status.ready_replicas}/{cluster.wanted_voters}", _share(space)
    facts = (members, status.version or "-", f"{used:.0%}" if used >= 0 else "-")
    return cluster.namespace, cluster.name, state, reason or "-", *facts, *ages


def _item(cluster: Cluster) -> Json:
    status, (state, reason) = cluster.status, health(cluster)
    times = {"lastBackupTime": status.backup.last_success_time, "lastDrillTime": status.backup.last_drill_time}
    item = {"namespace": cluster.namespace, "name": cluster.name, "health": state, "reason": reason}
    sizes = {"readyReplicas": status.ready_replicas, "replicas": cluster.wanted_voters, "version": status.version}
    return {**item, **sizes, **{key: time and timestamp(time) for key, time in times.items()}}
