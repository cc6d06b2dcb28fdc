"""A restore whose plan is lost once the members are held. Some gates may have built their data from it already."""

import hashlib
from contextlib import suppress
from datetime import datetime, timedelta

from backup.catalog.location import Location
from backup.catalog.points import BackupName, CatalogPoint, resolve
from backup.catalog.restore_point import RestorePoint
from backup.errors import BackupRefused
from backup.restore.plan import Login
from backup.restore.planning import login_for
from common.api.record import Record, Restore
from common.etcd.client import Access
from common.units import now, timestamp


def same_state(point: CatalogPoint, location: Location, restore: Restore, record: Record) -> RestorePoint:
    """The state that the record describes. `latest` has moved on, and a later backup may have the same revision."""
    catalog, spellings = location.catalog(), [point, restore.revision, BackupName(restore.backup)]
    with suppress(ValueError, OverflowError):
        spellings.append(datetime.fromisoformat(restore.time).astimezone() + timedelta(microseconds=999_999))
    for spelling in spellings:
        with suppress(BackupRefused):
            state = resolve(spelling, catalog, location.changes, now(), record.lineage, record.parent, record.epoch)
            same = (state.backup.name, timestamp(state.time)) == (restore.backup, restore.time)
            # Only the Job learns at which revision a snapshot without a log is.
            if same and state.revision <= restore.revision <= max(state.revision, state.backup.revision_at_most):
                return state
    raise BackupRefused(
        f"the restore's plan is lost, and backup {restore.backup} no longer gives revision {restore.revision}"
    )


def same_login(access: Access, restore: Restore) -> Login:
    """The salt comes from the restore's random ID, so that each of its plans writes the same hash."""
    return login_for(access, f"$2b$10${hashlib.sha256(restore.id.encode()).hexdigest()[:21]}.".encode())
