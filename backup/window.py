"""From when on every second can be restored. Only the part of the log that is new since the last look is listed."""

from datetime import datetime, timedelta
from typing import NamedTuple

from backup.catalog import NEAR, Catalog
from backup.errors import Refusal
from backup.format import Manifest
from backup.reach import furthest, has_gap
from common.status import BackupStatus

_LOOKS = NEAR - 8  # stretches of the log that one call lists


class Checked(NamedTuple):
    """The log had no gap between these times."""

    start: datetime
    end: datetime

    @classmethod
    def of(cls, status: BackupStatus, catalog: Catalog) -> "Checked | None":
        """What status says, if that is about this place."""
        start, end = status.recoverable_from, status.recoverable_until
        if start and end and any(backup.name == status.last_name for backup in catalog.backups):
            return cls(start - timedelta(seconds=1), end)  # status rounds it up
        return None


def covered_since(catalog: Catalog, lineage: str, checked: Checked | None = None) -> tuple[datetime | None, bool]:
    """Up to the lineage's newest backup. Also whether another call, given this answer, may get further back."""
    if checked:
        catalog = catalog.around(checked.start)
        if catalog.backups and (oldest := catalog.log.oldest(catalog.backups[-1].branch)):
            catalog = catalog.around(oldest.first)
    later, looks = None, 0
    for backup in (b for b in reversed(catalog.backups) if b.lineage == lineage and not b.lagging):
        if not backup.continuous or not catalog.location.opens(backup):
            break
        if later:
            if not is_checked(backup, later, checked) and (looks := looks + 1) > _LOOKS:
                return later.time, True
            if not joins(catalog, backup, later, checked):
                break
        later = backup
    return later.time if later else None, False


def is_checked(backup: Manifest, later: Manifest, checked: Checked | None) -> bool:
    return checked is not None and checked.start < backup.time and later.time <= checked.end


def joins(catalog: Catalog, backup: Manifest, later: Manifest, checked: Checked | None) -> bool:
    """Whether the log leads from one backup to a later one."""
    if backup.branch != later.branch or later.revision <= backup.revision_at_most:
        return backup.branch == later.branch
    if is_checked(backup, later, checked):  # since then, only its start can have been pruned
        oldest = catalog.log.oldest(backup.branch)
        return oldest is not None and oldest.first <= backup.revision + 1
    try:
        return not has_gap(furthest(catalog, backup, later.revision), later)
    except Refusal:  # too long to restore
        return False
