"""Whether a store is further behind than it should be. No I/O."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from backup.capture.copier import Progress, earliest
from common.units import round_up_to_second, timestamp

_WITHOUT_LOG = timedelta(minutes=1)
_SLACK = timedelta(seconds=10)
_FOR_A_BACKUP = timedelta(minutes=30)  # as long as taking it may last


@dataclass(frozen=True)
class Trouble:
    reason: str
    cause: str


def allowed_lag(interval: float | None) -> timedelta:
    """Of anything but a backup."""
    return timedelta(seconds=2 * interval) + _SLACK if interval else _WITHOUT_LOG


def lag(progress: Progress, now: datetime) -> timedelta:
    return max(timedelta(), now - (earliest(progress.log, progress.backups, progress.failing) or now))


def trouble(progress: Progress, interval: float | None, now: datetime) -> Trouble | None:
    limit = now - allowed_lag(interval)
    log_is_late = progress.log and progress.log < limit
    if progress.failing and (progress.failing < limit or log_is_late):
        return Trouble("StoreUnavailable", f"has been failing since {timestamp(progress.failing)}: {progress.error}")
    since = earliest(progress.log, progress.backups)
    if since and (log_is_late or since < now - _FOR_A_BACKUP):
        return Trouble("CopyBehind", f"is catching up, and lacks what was stored at {timestamp(since)}")
    return None


def copied_until(progress: Progress, reported: datetime | None) -> datetime | None:
    """An idle cluster keeps its time, so that status does not change."""
    if not progress.is_compared:
        return reported
    since = earliest(progress.log, progress.backups)
    if since:
        return since.replace(microsecond=0)
    return max(filter(None, (reported, progress.newest and round_up_to_second(progress.newest))), default=None)
