"""The inputs of the backup planner."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from backup.catalog.location import Catalog
from backup.catalog.retention import Policy
from backup.catalog.succession import Identity, Proof, current, rivals
from backup.catalog.timelines import Timeline
from backup.catalog.tips import last_write
from backup.catalog.window import CheckedRange, covered_since
from backup.format.layout import Manifest
from backup.store.protection import Lock, lock_of, shortest
from common.api.cluster import Cluster
from common.api.spec import S3, Backup, store_field
from common.api.status import BackupStatus, DefragRun
from common.backoff import Backoff
from common.cron import Schedule, parse_schedule
from common.errors import SpecError
from common.units import parse_duration

_AUTH_PAUSE = Backoff(2, 600)


@dataclass(frozen=True)
class BackupConfig:
    """spec.backup, parsed."""

    schedule: Schedule | None
    policies: dict[str, Policy]
    """By the name of the store, since each has its own lock."""
    interval: float | None
    fault: str
    """A mistake that must not stop the change log or a backup on request, such as a typo in the schedule."""
    lock: Lock | None = None

    @classmethod
    def of(cls, spec: Backup) -> Self:
        try:
            schedule, fault = parse_schedule(spec.schedule.strip() or "@daily", spec.time_zone, "spec.backup"), ""
        except SpecError as error:
            schedule, fault = parse_schedule("@daily", "UTC", "spec.backup"), str(error)
        active = schedule if spec.schedule.strip() and not (spec.suspend or fault) else None
        locks = _locks(spec)
        if not spec.continuous:
            policies = dict.fromkeys(locks, Policy(spec.keep, None, schedule.zone))
            return cls(active, policies, None, fault, shortest(locks.values()))
        interval, window = parse_duration(spec.continuous.interval), parse_duration(spec.continuous.window)
        if interval < timedelta(seconds=1):
            raise SpecError("spec.backup.continuous.interval", "must be at least 1s")
        if not interval <= window <= timedelta(days=3650):
            raise SpecError("spec.backup.continuous.window", "must be at least the interval, and at most 3650d")
        policies = {}
        for name, lock in locks.items():
            if lock and lock.duration < window and not fault:
                field = f"{store_field(name, spec.stores[name])}.objectLock.duration"
                fault = f"{field}: make it at least continuous.window, which is {spec.continuous.window}"
            policies[name] = Policy(spec.keep, max(window, lock.span) if lock else window, schedule.zone)
        return cls(active, policies, interval.total_seconds(), fault, shortest(locks.values()))


def _locks(spec: Backup) -> dict[str, Lock | None]:
    """By the name of the store. Raises SpecError."""
    locks = dict[str, Lock | None].fromkeys(spec.stores)
    for name, store in spec.stores.items():
        if isinstance(store, S3) and store.object_lock:
            try:
                locks[name] = lock_of(
                    store.object_lock, f"{store_field(name, store)}.objectLock", bool(spec.continuous)
                )
            except SpecError:
                if not name:  # such a copy is not opened, and CopiesReady says why
                    raise
    return locks


@dataclass(frozen=True)
class Rival:
    """Another tip in the cluster's folder."""

    id: str
    last_write: datetime
    is_active: bool
    """It has shown life since this cluster began to write here."""


@dataclass(frozen=True)
class CatalogSummary:
    """The few facts about a catalog that are kept between passes."""

    timeline: Timeline | None = None
    """The one for the cluster's present data."""
    newest: Manifest | None = None
    """The cluster's newest backup, which may be of an earlier timeline."""
    has_backups: bool = False
    """The folder holds backups, whoever took them."""
    covered_since: datetime | None = None
    partial: bool = False
    """The log may reach further back: not all of it has been listed yet."""
    locked: int = 0
    """How many backups no present key opens."""
    for_auth: tuple[datetime, ...] = ()
    """When the last few backups were taken that followed a change to users or roles."""
    rivals: tuple[Rival, ...] = ()

    @classmethod
    def of(cls, catalog: Catalog, identity: Identity, status: BackupStatus) -> Self:
        """This reads from the bucket, so call it in a thread."""
        written = {id for id, timeline in catalog.timelines.items() if identity.wrote(timeline)}
        own = [backup for backup in catalog.backups if backup.timeline in written]
        ordinary = [backup for backup in own if backup.reason != "safety"]
        timeline = current(catalog, identity)
        summary = cls(
            timeline=timeline,
            newest=ordinary[-1] if ordinary else None,
            has_backups=catalog.has_backups if identity.epoch else not catalog.is_empty,
            locked=sum(not catalog.location.opens(backup) for backup in own),
            for_auth=tuple(backup.time for backup in ordinary if backup.reason == "auth")[-16:],
        )
        if not timeline:
            return summary
        since, partial = covered_since(catalog, timeline.id, CheckedRange.of(status, catalog))
        strangers = (rival for rival in rivals(catalog, timeline) if not _has_taken_over(rival, timeline))
        others = {rival.id: last_write(catalog, rival) for rival in strangers}
        found = tuple(Rival(id, last, last > timeline.header.writer.since) for id, last in others.items())
        return replace(summary, covered_since=since, partial=partial, rivals=found)

    @property
    def is_backed_up(self) -> bool:
        """The present data has a timeline that can go on, and a backup on it."""
        return bool(
            self.timeline and self.timeline.is_open and self.newest and self.newest.timeline == self.timeline.id
        )

    def may_follow_auth(self, now: datetime) -> bool:
        """The pause doubles with each such backup in the last hour, so constant changes make about ten an hour."""
        recent = [time for time in self.for_auth if now - time < timedelta(hours=1)]
        return not recent or now - recent[-1] >= timedelta(seconds=_AUTH_PAUSE.delay(len(recent)))


@dataclass(frozen=True)
class LogState:
    """The running archiver of the change log."""

    stored: int = 0
    """The last revision that is in the bucket."""
    stored_time: datetime | None = None
    lag: float = 0
    interval: float = 0
    broken: bool = False
    error: str = ""
    needs_snapshot: bool = False
    auth_changed: bool = False
    """Users or roles differ from those in the newest backup."""

    @property
    def is_calm(self) -> bool:
        return self.lag <= self.interval and not (self.error or self.needs_snapshot or self.auth_changed)


@dataclass(frozen=True)
class ObservedState:
    now: datetime
    cluster: Cluster
    config: BackupConfig
    summary: CatalogSummary | None = None
    """None until the bucket has been listed."""
    listing_outdated: bool = False
    """That listing is old, something was written or a later listing failed since, or pruning is left to do."""
    stored_at_listing: int = 0
    """How far the change log had come at that listing."""
    log: LogState | None = None
    unproven: Proof | None = None
    """The data is not known to continue its timeline, and no other has begun yet."""
    serves_v2: bool = False
    key_changed: bool = False
    """The newest backup is encrypted to another key than the next will be."""
    may_list: bool = True
    may_back_up: bool = True
    """`may_list` and `may_back_up` are false during the backoff after a failure."""

    @property
    def newest(self) -> Manifest | None:
        return self.summary.newest if self.summary else None

    @property
    def rescue(self) -> DefragRun | None:
        """The rescue from a NOSPACE alarm, which waits for the change log before it compacts."""
        run = self.cluster.status.defrag.run
        return run if run and run.cause == "Alarm" else None


def _has_taken_over(rival: Timeline, own: Timeline) -> bool:
    """That site is meant to serve, and this one stops for it."""
    return rival.header.cause == "takeover" and rival.header.began > own.header.began
