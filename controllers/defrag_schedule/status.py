"""What the defrag controller says: its fields, DefragReady, SpaceAvailable and metrics.

Messages name no size that moves with every write, so that a busy cluster causes no more API writes than an idle one.
"""

from common.api.cluster import Cluster
from common.api.status import DefragRun, DefragStatus
from common.kube.report import ConditionUpdate, Owner
from common.metrics import ClusterCounter, ClusterGauge
from common.units import format_bytes
from controllers.defrag_schedule.observe import Observation
from controllers.runtime.context import Context
from defrag.policy import ObservedState, is_overdue, rest_until
from defrag.space import Space

READY, SPACE = "DefragReady", "SpaceAvailable"
OWNER = Owner("defrag", tuple(f"defrag.{info.alias}" for info in DefragStatus.model_fields.values()), (READY, SPACE))

db_size = ClusterGauge("db_size_bytes", "The size of a member's database file.", "member")
db_in_use = ClusterGauge("db_in_use_bytes", "The part of that file that a defrag would keep.", "member")
db_quota = ClusterGauge("db_quota_bytes", "The size at which a member raises NOSPACE.", "member")
alarmed = ClusterGauge("nospace_alarm", "1 while NOSPACE refuses writes.")
last_success = ClusterGauge("defrag_last_success_timestamp_seconds", "When the last good defrag run ended.")
overdue = ClusterGauge("defrag_overdue", "1 while a defrag run has been open for too long.")
reclaimed = ClusterCounter("defrag_reclaimed_bytes", "What defragmentation has given back.")
failures = ClusterCounter("defrag_failures", "Defragmentations of a member that failed.")


async def report_idle(ctx: Context, seen: Observation) -> None:
    await ctx.report(_fields(seen, None), space_condition(seen), idle_condition(ctx.cluster, seen))


async def report_run(ctx: Context, seen: Observation, run: DefragRun, reason: str, message: str) -> None:
    await ctx.report(_fields(seen, run), space_condition(seen), run_condition(seen, run, reason, message))


def _fields(seen: Observation, run: DefragRun | None) -> DefragStatus:
    """A slot that has come stays in status until its run ends: so missed slots make exactly one run."""
    patch = DefragStatus(run=run) if seen.state.due else DefragStatus(run=run, next_time=seen.next_slot)
    if seen.state.space.members and not seen.state.space.alarmed:
        patch |= DefragStatus(full_revision=0, full_until=None)
    return patch


def publish_metrics(cluster: Cluster, observed: ObservedState, run: DefragRun | None) -> None:
    for gauge in (db_size, db_in_use, db_quota):
        gauge.clear(cluster)
    for member in observed.space.members:
        for gauge, value in ((db_size, member.size), (db_in_use, member.in_use), (db_quota, member.quota)):
            if value:
                gauge.set(cluster, value, member.name)
    alarmed.set(cluster, observed.space.alarmed)
    overdue.set(cluster, bool(run and is_overdue(run, observed.now)))
    reclaimed.add(cluster, 0)
    failures.add(cluster, 0)
    if observed.status.last_success_time:
        last_success.set(cluster, observed.status.last_success_time.timestamp())


def space_condition(seen: Observation) -> ConditionUpdate:
    observed = seen.state
    space = observed.space
    if space.overcommitted and not space.alarmed:
        member = space.overcommitted[0]
        quota = f"a quota of {format_bytes(member.quota)}" if member.quota else "no quota"
        message = (
            f"{member.name} has {quota}, but its volume of {format_bytes(member.volume)} can hold only "
            f"{format_bytes(member.capacity)} beside etcd's log. etcd would exit on a full disk before it raises an "
            f"alarm. {seen.how_to_fit_the_quota}"
        )
        return ConditionUpdate(SPACE, False, "QuotaExceedsVolume", message, warning=True)
    if not space.members:
        return ConditionUpdate(SPACE, None, "NoAnswer", seen.spec_error or "No quorum answers.")
    if space.alarmed and observed.status.full_revision and space.unknown_quota:
        message = (
            "NOSPACE: the rescue made too little room, and writes are refused. Delete keys, or raise "
            "quota-backend-bytes in etcd's own configuration and then run etcdctl alarm disarm."
        )
        return ConditionUpdate(SPACE, False, "QuotaFull", message, warning=True)
    if space.alarmed and observed.status.full_revision and not space.has_room:
        quota = format_bytes(min(member.quota or 0 for member in space.members if not member.has_room))
        message = f"NOSPACE: live data fills the quota of {quota}, and writes are refused; {seen.how_to_make_room}."
        return ConditionUpdate(SPACE, False, "QuotaFull", message, warning=True)
    if space.alarmed:
        message = "NOSPACE: writes are refused until the rescue has made room."
        message += "" if observed.rescues else " Set spec.defrag to allow a rescue."
        return ConditionUpdate(SPACE, False, "NoSpace", message, warning=True)
    if full := [member.name for member in space.members if member.full]:
        message = f"{', '.join(full)}: over 90% of the quota. If that is live data, {seen.how_to_make_room}."
        return ConditionUpdate(SPACE, False, "NearQuota", message, warning=True)
    if space.unknown_quota:
        message = (
            f"There is no alarm, but the quota of {', '.join(space.unknown_quota)} is unknown: etcd reports it only "
            "from 3.6 on, and the Pod does not show it. Watch etcd's metric etcd_server_quota_backend_bytes."
        )
        return ConditionUpdate(SPACE, None, "QuotaUnknown", message)
    if seen.log_warning:
        return ConditionUpdate(SPACE, None, "LogUnbounded", seen.log_warning, warning=True)
    return ConditionUpdate(SPACE, True, "BelowQuota", "Every member that answers is under 90% of its quota.")


def idle_condition(cluster: Cluster, seen: Observation) -> ConditionUpdate:
    """Between runs, the condition keeps the outcome of the last one."""
    old = cluster.condition(READY)
    if seen.spec_error:
        return ConditionUpdate(READY, False, "InvalidSpec", seen.spec_error, warning=True)
    fix = seen.state.space.missing_fix
    if fix and seen.next_slot:
        message = (
            f"Scheduled runs are skipped, because before etcd {fix} a defragmentation can corrupt a member's data. "
            f"Upgrade to {fix} or later. Rescues and requested runs go on."
        )
        return ConditionUpdate(READY, False, "UnsafeVersion", message, warning=True)
    if old.reason in ("Succeeded", "NotNeeded", "Failed"):
        return ConditionUpdate(READY, old.status == "True", old.reason, old.message)
    return ConditionUpdate(READY, True, "NotNeeded", "No run is due.")


def pause_remark(space: Space) -> str:
    if not space.can_spare_one():
        return f" While {space.unhealthy[0]} is not healthy, requests pause."
    return " With fewer than three members, requests pause." if len(space.members) < 3 else ""


def run_condition(seen: Observation, run: DefragRun, reason: str, message: str) -> ConditionUpdate:
    if run.error:
        return ConditionUpdate(READY, False, "Retrying", f"{message} {run.member} failed: {run.error}", warning=True)
    if seen.spec_error:
        return ConditionUpdate(READY, False, "InvalidSpec", seen.spec_error, warning=True)
    if is_overdue(run, seen.state.now):
        return ConditionUpdate(READY, False, "Overdue", message, warning=True)
    return ConditionUpdate(READY, True, reason, message)


def outcome(cluster: Cluster, seen: Observation, run: DefragRun) -> tuple[DefragStatus, ConditionUpdate]:
    """The fields and the condition that close a run."""
    observed = seen.state
    patch = DefragStatus(run=None)
    if run.cause == "Request":
        patch |= DefragStatus(request=run.request, handled=cluster.requests.add("defrag", run.request)["defrag"])
    if run.cause == "Schedule":
        patch |= DefragStatus(next_time=seen.next_slot)
    if run.cause == "Alarm" and observed.space.alarmed:
        patch |= DefragStatus(full_revision=run.revision, full_until=rest_until(run, observed.now))
    if run.error and not run.is_rescue:
        return patch, ConditionUpdate(READY, False, "Failed", f"{run.member} failed: {run.error}", warning=True)
    patch |= DefragStatus(last_success_time=observed.now)
    if not run.done:
        return patch, ConditionUpdate(READY, True, "NotNeeded", "No member had enough to give back.")
    message = f"Defragmented {', '.join(run.done)} and reclaimed {format_bytes(run.reclaimed_bytes)}."
    return patch | DefragStatus(reclaimed_bytes=run.reclaimed_bytes), ConditionUpdate(READY, True, "Succeeded", message)
