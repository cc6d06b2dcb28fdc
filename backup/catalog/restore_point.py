"""How far a backup and the change log after it reach."""

from dataclasses import dataclass, replace
from datetime import datetime

from backup.catalog.location import Catalog, Location
from backup.errors import BackupRefused
from backup.format.layout import Manifest, Observation, Segment, backup_name
from common.units import exact, timestamp

_MOST_SEGMENTS = 1000  # their URLs must fit into a plan beside the point's own


@dataclass(frozen=True)
class RestorePoint:
    backup: Manifest
    revision: int
    time: datetime
    segments: tuple[Segment, ...] = ()
    caveat: str = ""
    """What could not be checked of its users, although nothing suggests that they are wrong."""
    loss: str = ""
    """Why its users may well be wrong. A request has to accept that."""
    auth: str = ""
    """The state of authentication at the point, if that is known."""
    users: Manifest | None = None
    """The backup that has this state, if `backup` does not."""
    leases: Observation | None = None
    """The last observation of which leases were alive."""
    location: Location | None = None
    """The folder that has its objects, once the point is resolved."""

    @property
    def lacks_users(self) -> bool:
        """The users are known to have changed, and no snapshot has that change."""
        return bool(self.auth) and self.auth != (self.users or self.backup).auth

    @property
    def keys_only(self) -> "RestorePoint":
        return replace(self, users=None, leases=None, caveat="", loss="")

    @property
    def reached(self) -> int:
        """No write up to this revision is known to be missing. A snapshot's own revision is known only roughly."""
        return max(self.revision, self.backup.revision_at_most)

    @property
    def spelling(self) -> str:
        return f"rev:{self.revision}" if self.segments else self.backup.name

    def __str__(self) -> str:
        return f"{self.spelling} ({format_time(self.time)})"


def at_snapshot(backup: Manifest) -> RestorePoint:
    return RestorePoint(backup, backup.revision, backup.time)


def furthest_point(catalog: Catalog, backup: Manifest, target: int | datetime | None = None) -> RestorePoint:
    """The last state that a backup and the log after it reach. The log is listed only as far as `target`."""
    chain = list[Segment]()
    for segment in () if backup.lagging else catalog.log.chain(backup.timeline, backup.revision):
        chain.append(segment)
        enough = segment.last >= target if isinstance(target, int) else target is not None and segment.end > target
        if enough and segment.last >= backup.revision_at_most:
            break
    if not chain or chain[-1].last < backup.revision_at_most:
        return at_snapshot(backup)
    return RestorePoint(backup, chain[-1].last, max(chain[-1].end, backup.time), tuple(chain))


def log_after(catalog: Catalog, point: RestorePoint, until: int) -> RestorePoint | None:
    """The state at `until`, with only the segments after the point. None if a snapshot would be less to download."""
    end = furthest_point(catalog, point.backup, until)
    later = tuple(segment for segment in end.segments if segment.last > point.revision)
    is_short = len(later) <= _MOST_SEGMENTS and sum(segment.size for segment in later) < point.backup.stored_size
    return replace(end, revision=until, segments=later) if is_short and point.reached <= until <= end.revision else None


def has_gap(end: RestorePoint, later: Manifest) -> bool:
    """Whether writes are missing before `later`, because the log missed or pruned them. Their times are unknown."""
    return later.timeline != end.backup.timeline or later.revision > end.reached


def revision_after_gap(catalog: Catalog, end: RestorePoint) -> int:
    """The last revision that the log has beyond a gap after this end, or 0."""
    newest = catalog.log.newest(end.backup.timeline, end.reached)
    return max((segment.last for segment in newest if segment.last > end.reached), default=0)


def refuse_unreadable(catalog: Catalog, found: Manifest, until: datetime | None) -> None:
    """An older backup must not silently replace the unreadable one that was meant."""
    for name, why in catalog.unreadable.items():
        if name > found.name and (until is None or name <= backup_name(until)):
            raise BackupRefused(f"{why}; the newest readable backup before it is {found.name}")


def uncovered(what: str, before: RestorePoint | None, after: RestorePoint | str | None) -> BackupRefused:
    nearest = " and ".join(dict.fromkeys(str(state) for state in (before, after) if state))
    elsewhere = "kubectl etcd timelines shows what else the folder holds"
    return BackupRefused(f"the backups do not cover {what}; " + (f"nearest: {nearest}" if nearest else elsewhere))


def format_time(time: datetime) -> str:
    return exact(time) if time.microsecond else timestamp(time)
