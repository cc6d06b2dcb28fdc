"""What must be in the bucket before a restore point has its meaning. No I/O."""

from dataclasses import dataclass
from datetime import datetime

from backup.catalog.points import BackupName, parse_point
from backup.catalog.restore_point import RestorePoint
from backup.catalog.succession import Proof
from backup.format.layout import Reason
from common.api.cluster import Cluster
from common.api.requests import PointOptions
from controllers.backup_schedule.jobs.restore.plan import MAX_ATTEMPTS


@dataclass(frozen=True)
class TakeBackup:
    reason: Reason


@dataclass(frozen=True)
class CatchUp:
    """Have the change log archive the last writes."""


@dataclass(frozen=True)
class Wait:
    names_alternative: bool = False
    """The message offers the newest state that the bucket has."""


def is_fixed(cluster: Cluster, text: str) -> bool:
    """Nothing that the members have could change what it means."""
    point = parse_point(text)
    return (isinstance(point, BackupName) and not point.with_log) or not cluster.status.record.epoch


def may_be_archived(text: str, log_follows: bool) -> bool:
    """After a fork that nobody has noticed yet, a revision would mean the wrong history."""
    point = parse_point(text)
    return isinstance(point, datetime) or (point != "latest" and log_follows) or bool(PointOptions.parse(text).timeline)


def is_final(cluster: Cluster, text: str, state: RestorePoint) -> bool:
    is_open_ended = parse_point(text) == "latest" and state.backup.timeline == cluster.status.backup.timeline
    return not (state.lacks_users or is_open_ended)


def for_the_keys(cluster: Cluster, proof: Proof | None, has_timeline: bool) -> TakeBackup | CatchUp | None:
    """Without a proof no member could be asked, and the bucket is all that there is to go by."""
    if has_timeline and proof and not (proof.continues or proof.lagging):
        return TakeBackup("fork" if proof.contradiction else "timeline")
    return CatchUp() if cluster.spec.backup and cluster.spec.backup.continuous else None


def without_the_log(text: str, proof: Proof | None, failures: int) -> Wait | None:
    """The change log has not caught up. None if the bucket has to do."""
    if proof and (proof.lagging or (proof.continues and proof.shared >= proof.present)):
        return None
    point = parse_point(text)
    if point == "latest" or isinstance(point, BackupName):
        return Wait(names_alternative=failures >= MAX_ATTEMPTS)
    return Wait() if failures < MAX_ATTEMPTS else None


def for_the_users(state: RestorePoint, timeline: str, auth: str) -> TakeBackup | None:
    """If the change log's timeline still has the users of the point, a snapshot can supply them."""
    return TakeBackup("auth") if state.lacks_users and (timeline, auth) == (state.backup.timeline, state.auth) else None
