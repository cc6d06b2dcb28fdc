"""Whether backups are late, by this machine's clock. A stopped operator leaves its last good status behind."""

from datetime import timedelta
from typing import NamedTuple

from cli.plugin.text import age
from common.api.cluster import Cluster
from common.system import CLOCK
from common.units import parse_duration

_BACKUP_GRACE = timedelta(minutes=10)
_STATUS_GRACE = timedelta(minutes=2)
"""Status follows the change log only once a minute."""
_FAR_BEHIND = 100
"""Revisions. The first few writes after a quiet hour are not an hour late."""


class Lateness(NamedTuple):
    reason: str
    message: str


def lateness(cluster: Cluster, revision: int) -> Lateness | None:
    """`revision` is the members' own, or 0 if they did not tell it."""
    spec = cluster.spec.backup
    status = cluster.status.backup
    if not (spec and cluster.status.record.has_data):
        return None
    if status.next_time and not spec.suspend and CLOCK.now() > status.next_time + _BACKUP_GRACE:
        return Lateness("Overdue", f"A backup has been due for {age(status.next_time)}.")
    archived_at = status.recoverable_until or status.last_success_time
    behind = revision - max(status.archived_revision, status.last_revision)
    if not (spec.continuous and archived_at and behind >= _FAR_BEHIND):
        return None
    if CLOCK.now() > archived_at + 2 * parse_duration(spec.continuous.interval) + _STATUS_GRACE:
        message = f"The change log ends {age(archived_at)} ago, {behind} revisions behind the members."
        return Lateness("ChangeLogBehind", message)
    return None
