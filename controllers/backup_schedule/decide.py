"""Whether a backup is needed, and what status says about backups. No I/O."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from backup.catalog import Catalog
from backup.format import Fork, Manifest, Reason
from backup.retention import Policy
from backup.window import Checked, covered_since
from common.cluster import Cluster, digest
from common.cron import Schedule, parse_schedule
from common.errors import SpecError
from common.model import Json
from common.record import Record
from common.report import Verdict
from common.spec import Backup
from common.status import BackupStatus
from common.units import parse_duration, timestamp

READY = "BackupReady"
GRACE = timedelta(minutes=10)  # for the queue when many clusters share a cron line
_AUTH_PACE = timedelta(minutes=10)
_WINDOW_PACE = timedelta(minutes=1)


@dataclass(frozen=True)
class Rules:
    """spec.backup, parsed."""

    schedule: Schedule | None
    policy: Policy
    interval: float | None
    fault: str
    """What is wrong with the schedule. A typo there must not stop the change log, or a backup on request."""

    @classmethod
    def of(cls, spec: Backup) -> Self:
        try:
            schedule, fault = parse_schedule(spec.schedule.strip() or "@daily", spec.time_zone, "spec.backup"), ""
        except SpecError as error:
            schedule, fault = parse_schedule("@daily", "UTC", "spec.backup"), str(error)
        active = schedule if spec.schedule.strip() and not (spec.suspend or fault) else None
        if not spec.continuous:
            return cls(active, Policy(spec.keep, None, schedule.zone), None, fault)
        interval, window = parse_duration(spec.continuous.interval), parse_duration(spec.continuous.window)
        if interval < timedelta(seconds=1):
            raise SpecError("spec.backup.continuous.interval", "must be at least 1s")
        if not interval <= window <= timedelta(days=3650):
            raise SpecError("spec.backup.continuous.window", "must be at least the interval, and at most 3650d")
        return cls(active, Policy(spec.keep, window, schedule.zone), interval.total_seconds(), fault)


@dataclass(frozen=True)
class Holdings:
    """The little of a catalog that is worth keeping between passes."""

    newest: Manifest | None = None
    has_past: bool = False
    """This cluster or an ancestor has backups."""
    covered_since: datetime | None = None
    partial: bool = False
    """The log may reach further back: not all of it has been listed yet."""
    branch: str = ""
    locked: int = 0
    """How many backups no present key opens."""
    for_auth: tuple[datetime, ...] = ()
    """When the last few backups were taken that followed a change to users or roles."""

    @classmethod
    def of(cls, catalog: Catalog, record: Record, status: BackupStatus) -> Self:
        """It blocks."""
        own = [b for b in catalog.backups if b.lineage == record.lineage and b.reason != "safety"]
        family = catalog.family(record.lineage, record.parent)
        return cls(
            own[-1] if own else None,
            any(b.lineage in family for b in catalog.backups),
            *covered_since(catalog, record.lineage, Checked.of(status, catalog)),
            catalog.branch_of(record.epoch),
            sum(b.lineage == record.lineage and not catalog.location.opens(b) for b in catalog.backups),
            tuple(b.time for b in own if b.reason == "auth")[-16:],
        )

    def may_follow_auth(self, now: datetime) -> bool:
        """The pause doubles with each such backup in the last hour, so constant changes make about ten an hour."""
        recent = [time for time in self.for_auth if now - time < timedelta(hours=1)]
        return not recent or now - recent[-1] >= min(timedelta(seconds=2 ** len(recent)), _AUTH_PACE)


@dataclass(frozen=True)
class Need:
    reason: Reason
    answers: tuple[str, ...]


def serves(record: Record) -> bool:
    """Whether there is data to read, and it is not being replaced."""
    return bool(record.epoch) and record.settled and not record.swap and not record.asleep


def need(cluster: Cluster, holdings: Holdings | None, noticed: Collection[Reason], now: datetime) -> Need | None:
    """One backup serves every reason that there is for one. `noticed` has those that status does not show."""
    record, status = cluster.status.record, cluster.status.backup
    request = cluster.open_request("backup")
    upgrade = record.backup_for if record.backup_for != status.taken_for else ""
    # Without this one, `latest` would go on meaning the data that the restore has replaced.
    restored = holdings is not None and (holdings.newest is None or holdings.newest.epoch != record.epoch)
    restored &= bool(holdings and holdings.has_past) or bool(record.restore and record.restore.phase == "Succeeded")
    reasons: dict[Reason, object] = {
        "request": request,
        "upgrade": upgrade,
        "schedule": status.next_time and status.next_time <= now,
        "fork": "fork" in noticed,
        "restore": restored,
        "key": "key" in noticed,
        "changes": "changes" in noticed,
        "auth": "auth" in noticed,
    }
    reason = next((reason for reason, holds in reasons.items() if holds), None)
    if not reason or not serves(record):
        return None
    return Need(reason, tuple(digest(token) for token in (request, upgrade) if token))


def account(cluster: Cluster, rules: Rules, newest: Manifest | None, key: str, now: datetime) -> Json:
    """What the newest backup settles. It is read off the manifest, so a crash before the report repeats nothing."""
    status, upgrade = cluster.status.backup, cluster.status.record.backup_for
    fields: Json = {
        "backup.lastName": newest and newest.name,
        "backup.lastKey": key or None,
        "backup.lastRevision": newest and newest.revision,
        "backup.lastSuccessTime": newest and newest.time,
        "backup.forkTime": newest and newest.fork and newest.fork.time,
        "backup.forkCause": newest and newest.fork and newest.fork.cause,
    }
    if not newest:
        return fields
    if newest.name != status.last_name:
        fields["backup.lastError"] = None
    if (request := cluster.open_request("backup")) and digest(request) in newest.answers:
        fields |= cluster.ended_request("backup", request)
    if upgrade and digest(upgrade) in newest.answers:
        fields["backup.takenFor"] = upgrade
    if rules.schedule and status.next_time and status.next_time <= newest.time:
        fields["backup.nextTime"] = rules.schedule.next_after(now)
    return fields


def window(
    cluster: Cluster, holdings: Holdings, archived: datetime | None, written: datetime | None, now: datetime
) -> Json:
    """The recoverable window, unless it was `written` less than a minute ago."""
    if not holdings.newest or not holdings.covered_since:
        return {"backup.recoverableFrom": None, "backup.recoverableUntil": None}
    # Status shows whole seconds, and both ends must be ones that can be restored.
    start = whole_second(holdings.covered_since)
    until = max(start, holdings.newest.time, archived or start)
    if written and now - written < _WINDOW_PACE and cluster.status.backup.recoverable_from == start:
        return {}
    return {"backup.recoverableFrom": start, "backup.recoverableUntil": until}


def whole_second(time: datetime) -> datetime:
    return (time + timedelta(microseconds=999_999)).replace(microsecond=0)


def with_fields(status: BackupStatus, fields: Json) -> BackupStatus:
    changed = status.dump() | {path.removeprefix("backup."): value for path, value in fields.items()}
    return BackupStatus.model_validate({key: value for key, value in changed.items() if value is not None})


def is_overdue(status: BackupStatus, schedule: Schedule | None, now: datetime) -> bool:
    """Late by the grace period, or by a whole slot if that is shorter."""
    due = status.next_time
    return bool(schedule and due and now > min(due + GRACE, schedule.next_after(due)))


def judge(
    status: BackupStatus,
    overdue: bool,
    store_error: str,
    log_error: str,
    remark: str,
    fork: Fork | None = None,
    locked: bool = False,
) -> Verdict:
    """`fork` is one that no backup has followed yet, and `locked` says that no present key opens the newest."""
    due = status.next_time and timestamp(status.next_time)
    troubles = {
        "BackupFailed": status.last_error,
        "StoreUnavailable": store_error,
        "HistoryForked": fork and f"The data does not continue its backups: {fork.cause}. A new backup is due.",
        "KeyMissing": locked and f"No key in the encryptionSecret opens {status.last_name}. A new backup is due.",
        "ChangeLogBehind": log_error and f"the change log is behind: {log_error}",
        "Overdue": overdue and f"the backup that was due at {due} has not been made",
    }
    for reason, message in troubles.items():
        if message:
            return Verdict(READY, False, reason, str(message), warning=True)
    if not status.last_name:
        return Verdict(READY, None, "NoBackupYet", "The bucket answers, and holds no backup of this cluster yet.")
    sentences = (f"The newest backup is {status.last_name}.", locked_remark(status.locked_backups), remark)
    return Verdict(READY, True, "BackedUp", " ".join(filter(None, sentences)))


def locked_remark(count: int) -> str:
    return f"No key in the encryptionSecret opens {count} of the backups. Add the old key to it." if count else ""
