"""What the loop reports: status.backup.copies, CopiesReady and metrics."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from backup.capture.copier import Progress
from backup.store.ledger import title
from common.api.status import BackupStatus, CopyStatus
from common.kube.report import ConditionUpdate, Owner
from controllers.backup_schedule import metrics
from controllers.backup_schedule.copies import plan
from controllers.runtime.context import Context

READY = "CopiesReady"
OWNER = Owner("copies", ("backup.copies",), (READY,))
_PACE = timedelta(minutes=1)
_FIRST = "(first)"  # no copy can have this name


@dataclass
class _Memory:
    written: datetime | None = None


async def report(
    ctx: Context, stores: Mapping[str, Progress], faults: Mapping[str, str], interval: float | None
) -> None:
    """`faults` has the copies whose settings are wrong."""
    now = ctx.clock.now()
    update = _condition(stores, faults, interval, now)
    memory = ctx.state(_Memory)
    before = ctx.cluster.status.backup
    copies = _copies(ctx, stores)
    is_news = _outline(copies, before.last_success_time) != _outline(before.copies, before.last_success_time)
    has_turned = update and update.reason != ctx.cluster.condition(READY).reason
    is_due = is_news or has_turned or not memory.written or now - memory.written >= _PACE
    await ctx.report(BackupStatus(copies=copies) if is_due else None, *filter(None, [update]))
    if is_due and copies != before.copies:
        memory.written = now
    metrics.copies_ready.set(ctx.cluster, ctx.cluster.condition(READY).status != "False")
    metrics.copy_lag.clear(ctx.cluster)
    metrics.copy_backlog.clear(ctx.cluster)
    for name, progress in stores.items():
        metrics.copy_lag.set(ctx.cluster, plan.lag(progress, now).total_seconds(), name or _FIRST)
        metrics.copy_backlog.set(ctx.cluster, progress.left, name or _FIRST)


async def report_invalid(ctx: Context, cause: str) -> None:
    metrics.copies_ready.set(ctx.cluster, 0)
    await ctx.report(None, ConditionUpdate(READY, False, "InvalidSpec", cause, warning=True))


async def report_nothing(ctx: Context) -> None:
    metrics.copies_ready.clear(ctx.cluster)
    metrics.copy_lag.clear(ctx.cluster)
    metrics.copy_backlog.clear(ctx.cluster)
    await ctx.report(BackupStatus(copies=[]), drop=(READY,))


def _copies(ctx: Context, stores: Mapping[str, Progress]) -> list[CopyStatus]:
    assert ctx.cluster.spec.backup
    reported = {copy.name: copy.copied_until for copy in ctx.cluster.status.backup.copies}
    names = (copy.name for copy in ctx.cluster.spec.backup.copies)
    return [
        CopyStatus(name=name, copied_until=plan.copied_until(stores.get(name, Progress()), reported.get(name)))
        for name in names
    ]


def _outline(copies: list[CopyStatus], backed_up: datetime | None) -> list[tuple[str, bool]]:
    """Which copies have the newest backup. People wait for that, so it is reported at once."""
    return [(copy.name, bool(backed_up and copy.copied_until and copy.copied_until > backed_up)) for copy in copies]


def _condition(
    stores: Mapping[str, Progress], faults: Mapping[str, str], interval: float | None, now: datetime
) -> ConditionUpdate | None:
    """None while too little is known to change it."""
    if faults:
        return ConditionUpdate(READY, False, "InvalidSpec", next(iter(faults.values())), warning=True)
    found = {name: plan.trouble(progress, interval, now) for name, progress in stores.items()}
    troubles = {name: trouble for name, trouble in found.items() if trouble}
    if troubles:
        message = " ".join(f"{_sentence(title(name))} {trouble.cause}." for name, trouble in troubles.items())
        reason = max(trouble.reason for trouble in troubles.values())
        return ConditionUpdate(READY, False, reason, message, warning=True)
    if all(progress.is_compared and not progress.failing for progress in stores.values()):
        return ConditionUpdate(READY, True, "Copied", "No store is further behind than it should be.")
    return None


def _sentence(start: str) -> str:
    return start[0].upper() + start[1:]
