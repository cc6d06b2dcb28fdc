"""Whether to list the bucket, check the history or take a backup. No I/O.

These do not exclude each other, so a pass asks each of RULES once, in order, with what the ones before have left.
"""

from collections.abc import Callable
from dataclasses import dataclass

from backup.catalog.timelines import Timeline
from backup.format.layout import Reason
from common.api.cluster import Cluster
from common.digest import digest
from common.kube.lease import Priority
from common.units import round_up_to_second
from controllers.backup_schedule.snapshots.state import CatalogSummary, ObservedState

_TRIES_PER_REQUEST = 3
_MOST_CUT_SHORT = 10
"""Enough for a rollout of nine members. After that, routine work waits, so that it cannot starve a slow backup."""


@dataclass(frozen=True)
class RefreshCatalog:
    """List the bucket, prune it if that is due, and start the archiver if there is none."""


@dataclass(frozen=True)
class CheckHistory:
    """Prove that members which have restarted continue the timeline, and note them as its witnesses."""


@dataclass(frozen=True)
class FlushLog:
    revision: int


@dataclass(frozen=True)
class Report:
    """Bring status up to date, because a backup can take long."""


@dataclass(frozen=True)
class TakeBackup:
    why: Reason
    answers: tuple[str, ...]
    """Hashes of the requests that it serves. They go into its manifest."""


Action = RefreshCatalog | CheckHistory | FlushLog | Report | TakeBackup


def refresh_catalog(observed: ObservedState) -> RefreshCatalog | None:
    timeline = observed.summary and observed.summary.timeline
    has_log = observed.config.interval and observed.cluster.status.record.has_data and timeline and timeline.is_open
    lacks_archiver = has_log and not observed.log
    return RefreshCatalog() if observed.may_list and (lacks_archiver or _is_stale(observed)) else None


def _is_stale(observed: ObservedState) -> bool:
    if not (summary := observed.summary) or observed.listing_outdated:
        return True
    since, newest, log = summary.covered_since, summary.newest, observed.log
    if summary.partial and since and observed.cluster.status.backup.recoverable_from == round_up_to_second(since):
        return True  # status has the part that was listed, so the next listing can go further back
    # A listing from before the log reached the newest backup shows a gap that does not exist.
    return bool(log and newest and observed.stored_at_listing < newest.revision <= log.stored)


@dataclass(frozen=True)
class Finding:
    """What a listing means."""

    timeline: Timeline | None
    """The one that the change log goes on with."""
    has_gap: bool
    has_lost: bool
    """Something that was stored has gone."""

    def stops_log(self, of_timeline: str) -> bool:
        return self.has_lost or self.has_gap or not self.timeline or self.timeline.id != of_timeline


def judge_listing(cluster: Cluster, summary: CatalogSummary, misses_a_store: bool, has_gap: bool) -> Finding:
    timeline = summary.timeline if summary.timeline and summary.timeline.is_open else None
    return Finding(timeline, has_gap, has_lost=not misses_a_store and (has_gap or _lost_backup(cluster, summary)))


def _lost_backup(cluster: Cluster, summary: CatalogSummary) -> bool:
    """Retention never deletes the newest backup."""
    known = cluster.status.backup
    if cluster.status.record.standby:  # the site that serves prunes them
        return False
    if not (known.last_success_time and known.listed_folder == cluster.backup_place):
        return False
    return not summary.newest or summary.newest.time < known.last_success_time


def may_prune(observed: ObservedState) -> bool:
    """A restore may need any backup, and days need their time zone."""
    status = observed.cluster.status
    restores_keys = status.restore_keys and status.restore_keys.is_open
    return not (status.record.has_open_restore or restores_keys or observed.config.fault)


def check_history(observed: ObservedState) -> CheckHistory | None:
    status = observed.cluster.status
    goes_on = observed.summary and observed.summary.is_backed_up and not observed.unproven
    return CheckHistory() if goes_on and status.record.has_data and status.ready else None


def flush_log(observed: ObservedState) -> FlushLog | None:
    return FlushLog(observed.rescue.revision) if observed.rescue and observed.log else None


def take_backup(observed: ObservedState) -> TakeBackup | None:
    return needed_backup(observed) if observed.may_back_up else None


def yields_to(times_cut_short: int) -> Priority:
    return Priority.ROUTINE if times_cut_short < _MOST_CUT_SHORT else Priority.URGENT


def gives_up_request(cluster: Cluster, failures: int) -> bool:
    return bool(cluster.open_request("backup")) and failures >= _TRIES_PER_REQUEST


def needed_backup(observed: ObservedState) -> TakeBackup | None:
    """One backup serves every reason that there is for one, and is named for the first.

    Each reason must turn false once its backup is the newest, or backups would repeat for ever.
    """
    record = observed.cluster.status.record
    status = observed.cluster.status.backup
    summary = observed.summary or CatalogSummary()
    newest = observed.newest
    log = observed.log
    request = observed.cluster.open_request("backup")
    upgrade = record.backup_for if record.backup_for != status.taken_for else ""
    # A cluster that began empty in an empty folder waits for its schedule. Any other must show what it has now.
    has_past = summary.has_backups or status.lost_time or (record.began and record.began.source != "empty")
    lacks_backup = observed.summary and not summary.is_backed_up and (has_past or observed.config.interval)
    lacks_backup = lacks_backup and observed.cluster.status.ready  # members that are waking up cannot give one yet
    cause = summary.timeline.header.cause if summary.timeline else ""
    is_restored = cause in ("restore", "rebuild", "clone") or (not summary.timeline and record.restore)
    reasons: dict[Reason, object] = {
        "request": request,
        "upgrade": upgrade,
        "schedule": status.next_time and status.next_time <= observed.now,
        "fork": (observed.unproven and observed.unproven.contradiction) or (lacks_backup and cause == "fork"),
        "restore": lacks_backup and is_restored and not (summary.timeline and summary.timeline.seal),
        "timeline": observed.unproven or (lacks_backup and has_past),
        "key": observed.key_changed,
        # The log needs a backup to start from, and one that was taken while the log was off will not do.
        "changes": lacks_backup or (log and (log.needs_snapshot or (newest and not summary.covered_since))),
        "auth": log and log.auth_changed and summary.may_follow_auth(observed.now),
        "lock": _outlasts_its_base(observed),
        # Only a backup shows that backups work again, and the request that failed may have ended.
        "retry": status.last_error and observed.cluster.status.ready,
    }
    reason = next((reason for reason, holds in reasons.items() if holds), None)
    if not reason or not record.has_data:
        return None
    return TakeBackup(reason, tuple(digest(token) for token in (request, upgrade) if token))


def _outlasts_its_base(observed: ObservedState) -> bool:
    """Whether a point from now would be locked for longer than the backup that it starts from."""
    lock, newest = observed.config.lock, observed.newest
    if not (lock and newest):
        return False
    return not newest.locked_until or bool(observed.log and newest.locked_until < observed.now + lock.duration)


RULES: tuple[Callable[[ObservedState], Action | None], ...] = (
    refresh_catalog,
    check_history,
    flush_log,
    lambda _: Report(),
    take_backup,
)
