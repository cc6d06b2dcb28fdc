"""`kubectl etcd status`: a cluster's state on one screen."""

import asyncio
from collections.abc import Iterator
from datetime import datetime

from cli.plugin import live
from cli.plugin.advice import advise
from cli.plugin.live import MemberMetrics
from cli.plugin.session import Session
from cli.plugin.text import age, printable, table, when
from common.api.cluster import Cluster
from common.api.model import Json
from common.api.standby import STANDBY, STANDBY_READY
from common.api.status import PREPARING, RECONCILING, STALLED, Condition
from common.units import format_bytes, timestamp

_INTERNAL = ("record", "prepared", "sealed")
_FOR_LACK_OF_MEMBERS = (STANDBY, "NoAnswer")


async def show(session: Session) -> None:
    cluster = session.cluster
    metrics, lease = await asyncio.gather(live.member_metrics(session.kube, cluster), live.lease(session.kube, cluster))
    advice = advise(cluster, session.flags, metrics.revision)
    status = {key: value for key, value in cluster.raw.get("status", {}).items() if key not in _INTERNAL}
    members = [member | metrics.of(member["name"]) for member in status.get("members", [])]
    data = {"name": cluster.name, "namespace": cluster.namespace, **status}
    session.print(data | {"members": members, "lease": lease, "next": advice}, render(cluster, metrics, lease, advice))


def render(cluster: Cluster, metrics: MemberMetrics, lease: Json | None, advice: list[str]) -> str:
    conditions = [
        (c.type, c.status, age(c.last_transition_time) if c.last_transition_time else "-", c.reason, c.message)
        for c in cluster.status.conditions
        if _is_worth_showing(c, cluster)
    ]
    parts = (
        table(_summary(cluster, lease)),
        _members(cluster, metrics),
        table([("CONDITION", "STATUS", "FOR", "REASON", "MESSAGE"), *conditions]) if conditions else "",
        "\n".join(["Next:", *(f"  {printable(line)}" for line in advice)]) if advice else "Nothing to do.",
    )
    return "\n\n".join(filter(None, parts))


def _is_worth_showing(condition: Condition, cluster: Cluster) -> bool:
    ready = cluster.condition("Ready")
    if condition.type == STANDBY_READY:  # it says what a takeover would lose
        return True
    if cluster.status.record.standby and condition.status == "Unknown" and condition.reason in _FOR_LACK_OF_MEMBERS:
        return False
    if condition.type == "Synchronized" and condition.message == ready.message:
        return False
    if condition.type in ("Restoring", "RestorePrepared"):
        return condition.reason in PREPARING or (condition.reason, ready.reason) == ("Refused", "Forming")
    if condition.reason in ("NoDrillYet", "NotMeasured"):  # nothing is wrong
        return False
    repeats_others = condition.type in ("Initialized", "AllMembersReady", RECONCILING, STALLED)
    return not repeats_others and condition.status != "True"


def _summary(cluster: Cluster, lease: Json | None) -> Iterator[tuple[str, str]]:
    spec, status, ready = cluster.spec, cluster.status, cluster.condition("Ready")
    backup, defrag, restore = status.backup, status.defrag, status.restore
    yield "Cluster:", _join(f"{cluster.namespace}/{cluster.name}", status.version and f"etcd {status.version}")
    state = "Ready" if ready.status == "True" else ready.reason or "Unknown"
    counts = cluster.wanted_voters and f"{status.ready_replicas} of {cluster.wanted_voters} members ready"
    yield "State:", _join(state, counts or "")
    if spec.backup and not status.record.standby:
        last = backup.last_success_time and f"{backup.last_name} ({age(backup.last_success_time)} ago)"
        yield "Backup:", _join(last or "none yet", _next(backup.next_time, spec.backup.suspend))
    if backup.recoverable_from and backup.recoverable_until:
        window = f"from {timestamp(backup.recoverable_from)} to at least {when(backup.recoverable_until)}"
        yield "Change log:", _join(window, "and older ranges in `kubectl etcd backups`" if restore else "")
    for copy in backup.copies:
        until = f"has all until {when(copy.copied_until)}" if copy.copied_until else "has nothing yet"
        yield "Copy:", f"{copy.name} {until}"
    if spec.backup and spec.backup.drill:
        last = backup.last_drill_time and f"passed {age(backup.last_drill_time)} ago"
        yield "Drill:", _join(last or "none has passed yet", _next(backup.next_drill_time, spec.backup.suspend))
    last = defrag.last_success_time and f"{age(defrag.last_success_time)} ago"
    running = defrag.run and cluster.condition("DefragReady").message
    yield "Defrag:", running or _join(last or "none yet", _next(defrag.next_time, spec.defrag.suspend))
    if restore:
        safety_backup = restore.safety_backup and f" Safety backup: {restore.safety_backup}"
        undo = f" Undo: {restore.undo}" if restore.undo else safety_backup
        point = restore.request.partition("#")[0] or "automatic"
        yield "Restore:", f"{restore.phase} ({point}). {restore.message}{undo}"
    if keys := status.restore_keys:
        yield "Key restore:", f"{keys.phase}. {keys.message}"
    if status.maintenance and status.maintenance.next_window:
        yield "Window:", _join(f"next at {when(status.maintenance.next_window)}", *status.maintenance.pending)
    yield "Lease:", describe_lease(lease)


def describe_lease(lease: Json | None) -> str:
    if not lease:
        return "cannot be read" if lease is None else "free"
    held = f"{lease['holder']} for {age(datetime.fromisoformat(lease['since']))}: {lease['operation']}"
    return held + (" (no longer renewed)" if lease["expired"] else "")


def _members(cluster: Cluster, metrics: MemberMetrics) -> str:
    rows: list[tuple[object, ...]] = [("MEMBER", "ROLE", "STATUS", "SIZE", "IN USE", "QUOTA", "REVISION", "LAG")]
    remarks, own = [], () if cluster.spec.external else [member.name for member in cluster.declared_members]
    for member in cluster.status.members:
        seen = metrics.of(member.name)
        sizes = (format_bytes(seen[key]) if key in seen else "-" for key in ("sizeBytes", "inUseBytes", "quotaBytes"))
        state = member.status if member.status == "Ready" else member.reason or member.status
        rows.append((member.name, member.role or "-", state, *sizes, seen.get("revision", "-"), seen.get("lag", "-")))
        if member.message:
            remarks.append(printable(f"{member.name}: {member.message}"))
        elif member.status == "Ready" and not seen and not metrics.forbidden and member.name in own:
            remarks.append(f"{member.name}: the API server gets no answer from its metrics port.")
    if metrics.forbidden:
        remarks.append("Sizes and lag need the permission to get pods/proxy.")
    return "\n".join([table(rows), *remarks]) if cluster.status.members else ""


def _next(time: datetime | None, suspended: bool) -> str:
    return "suspended" if suspended else f"next at {when(time)}" if time else "none scheduled"


def _join(*parts: str) -> str:
    return ", ".join(filter(None, parts))
