"""A restore whose plan is lost once the members are held. Some gates may have built their data from it already."""

from contextlib import suppress
from datetime import datetime, timedelta

from backup.catalog.location import Location
from backup.catalog.resolution import resolve
from backup.catalog.restore_point import RestorePoint
from backup.catalog.succession import Identity
from backup.errors import BackupRefused
from common.api.record import Restore
from common.api.requests import TIMELINE_OPTION, PointOptions
from common.units import exact, timestamp


def same_state(location: Location, restore: Restore) -> RestorePoint:
    """The state that the record describes. `latest` has moved on, and a later backup may have the same revision."""
    catalog = location.at(restore.folder).catalog()
    points = [
        PointOptions.parse(restore.point).point,
        f"rev:{restore.revision}",
        restore.backup,
        f"{restore.backup}+log",
    ]
    with suppress(ValueError, OverflowError):
        points.append(exact(datetime.fromisoformat(restore.time) + timedelta(microseconds=999_999)))
    option = f" {TIMELINE_OPTION}={restore.timeline}" if restore.timeline else ""
    for point in points:
        with suppress(BackupRefused):
            state = resolve(point + option, catalog, Identity(), location.clock.now())
            same = (state.backup.name, timestamp(state.time)) == (restore.backup, restore.time)
            # Only the Job learns at which revision a snapshot without a log is.
            if same and state.revision <= restore.revision <= state.reached:
                return state
    raise BackupRefused(
        f"the restore's plan is lost, and backup {restore.backup} no longer gives revision {restore.revision}"
    )
