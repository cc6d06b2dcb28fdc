"""What is said of the disks: status.disks, DiskHealthy and metrics."""

from common.api.names import METRICS_PORT
from common.api.status import DISK_HEALTHY, DisksStatus, Status
from common.etcd.metrics import SLOW_FSYNC
from common.kube.report import ConditionUpdate, Owner
from common.metrics import ClusterCounter, ClusterGauge
from controllers.defrag_schedule.disks.plan import SLOW_SHARE, ObservedState
from controllers.runtime.context import Context

OWNER = Owner("disks", ("disks",), (DISK_HEALTHY,))

disk_slow = ClusterGauge("disk_slow", "1 while a member's fsync stays slow.", "member")
leader_changes = ClusterCounter("leader_changes", "How often the members have seen a new leader.")


async def report(ctx: Context, observed: ObservedState) -> None:
    disks = observed.status | DisksStatus(slow=[member.id for member in observed.slow])
    await ctx.report(Status(disks=disks), _condition(observed), owner=OWNER)
    disk_slow.clear(ctx.cluster)
    for member in observed.members:
        if member.disk or member in observed.slow:
            disk_slow.set(ctx.cluster, member in observed.slow, member.name)


async def report_move(ctx: Context, observed: ObservedState) -> None:
    disks = observed.status | DisksStatus(leader_moved_time=observed.now.replace(microsecond=0))
    await ctx.report(Status(disks=disks), owner=OWNER)


def _condition(observed: ObservedState) -> ConditionUpdate:
    if observed.slow:
        message = (
            f"{', '.join(member.name for member in observed.slow)}: more than {SLOW_SHARE:.0%} of the fsyncs take over"
            f" {SLOW_FSYNC * 1000:.0f} ms, which delays writes and can cost elections. Find what else uses that disk,"
            " or move to a faster storage class."
        )
        return ConditionUpdate(DISK_HEALTHY, False, "SlowFsync", message, warning=True)
    if any(member.disk for member in observed.members):
        return ConditionUpdate(DISK_HEALTHY, True, "FastEnough", "No member that answers has a slow disk.")
    message = f"No member has answered on its metrics port {METRICS_PORT}."
    return ConditionUpdate(DISK_HEALTHY, None, "NotMeasured", message, quiet=True)
