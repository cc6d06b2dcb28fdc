"""The time since which every second can be restored. Only the part of the log that is new since last time is listed."""

from datetime import datetime, timedelta
from typing import NamedTuple

from backup.catalog.location import NEAR, Catalog
from backup.catalog.restore_point import furthest_point, has_gap
from backup.errors import BackupRefused
from backup.format.layout import Manifest
from common.api.status import BackupStatus

_MAX_LISTINGS = NEAR - 8  # stretches of the log that one call lists


class CheckedRange(NamedTuple):
    """The log had no gap between these times."""

    start: datetime
    end: datetime

    @classmethod
    def of(cls, status: BackupStatus, catalog: Catalog) -> "CheckedRange | None":
        """The range in status, if status describes this location."""
        start, end = status.recoverable_from, status.recoverable_until
        if start and end and any(backup.name == status.last_name for backup in catalog.backups):
            return cls(start - timedelta(seconds=1), end)  # status rounds it up
        return None


def covered_since(catalog: Catalog, timeline: str, checked: CheckedRange | None = None) -> tuple[datetime | None, bool]:
    """When the window up to the timeline's newest backup starts, and whether another call may find an earlier start."""
    if checked:
        catalog = catalog.around(checked.start)
        if oldest := catalog.log.oldest(timeline):
            catalog = catalog.around(oldest.first)
    later, listings = None, 0
    for backup in reversed(catalog.of(timeline)):
        if not backup.continuous or not catalog.location.opens(backup):
            break
        if later:
            if not is_checked(backup, later, checked) and (listings := listings + 1) > _MAX_LISTINGS:
                return later.time, True
            if not log_connects(catalog, backup, later, checked):
                break
        later = backup
    return later.time if later else None, False


def is_checked(backup: Manifest, later: Manifest, checked: CheckedRange | None) -> bool:
    return checked is not None and checked.start < backup.time and later.time <= checked.end


def log_connects(catalog: Catalog, backup: Manifest, later: Manifest, checked: CheckedRange | None) -> bool:
    """Whether the log leads from one backup to a later one."""
    if backup.timeline != later.timeline or later.revision <= backup.revision_at_most:
        return backup.timeline == later.timeline
    if is_checked(backup, later, checked):  # since then, only its start can have been pruned
        oldest = catalog.log.oldest(backup.timeline)
        return oldest is not None and oldest.first <= backup.revision + 1
    try:
        return not has_gap(furthest_point(catalog, backup, later.revision), later)
    except BackupRefused:  # too long to restore
        return False
