"""What the loop reports: status.backup, BackupReady and metrics."""

from dataclasses import replace
from datetime import datetime, timedelta

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.standby import STANDBY, STANDBY_READY
from common.api.status import BACKUPS_EXIST, BackupStatus
from common.digest import digest
from common.kube.report import ConditionUpdate, Owner
from common.units import round_up_to_second, timestamp
from controllers.backup_schedule import metrics
from controllers.backup_schedule.commands import bootstrap_command, patch_command, plugin_command
from controllers.backup_schedule.snapshots.observe import Notes, observe
from controllers.backup_schedule.snapshots.state import ObservedState, Rival
from controllers.runtime.context import Context

READY = "BackupReady"
GRACE = timedelta(minutes=10)  # for the queue when many clusters share a cron line
_WINDOW_PACE = timedelta(minutes=1)
_NO_WINDOW = BackupStatus(recoverable_from=None, recoverable_until=None, archived_revision=0)
_VERSIONED = (
    "The bucket keeps old versions, so pruning frees no space unless it has a lifecycle rule for {} with "
    "NoncurrentVersionExpiration and ExpiredObjectDeleteMarker."
)
_V2_KEYS = "The members serve the v2 API (enable-v2), whose keys are in no backup. Move those keys to the v3 API."
_OTHERS = ("timeline", "copies")
_FIELDS = [info.alias for name, info in BackupStatus.model_fields.items() if not ("drill" in name or name in _OTHERS)]
OWNER = Owner("backup", tuple(f"backup.{name}" for name in _FIELDS), (READY,))


async def report(ctx: Context, notes: Notes, patch: BackupStatus | None = None) -> None:
    """The fields and the condition go in one write, so whoever sees a request ended also sees how."""
    observed = observe(ctx, notes)
    before = ctx.cluster.status.backup
    locked = bool(observed.newest and not notes.location.opens(observed.newest))
    patch = (patch or BackupStatus()) | (_NO_WINDOW if locked else window(observed, notes.window_written))
    patch |= BackupStatus(empty_folder=_empty_folder(observed, notes.store_error))
    after = before | patch
    versions = " ".join(_VERSIONED.format(folder) for folder in notes.versioned.values() if folder)
    remark = f"{notes.prune_remark} {versions}".strip()
    update = condition(observed, after, notes.store_error, remark, locked)
    if notes.held_up:
        update = replace(update, message=f"{update.message.rstrip('.')}. {notes.held_up}")
    await ctx.report(patch, update)
    if ctx.cluster.status.backup.recoverable_until != before.recoverable_until:
        notes.window_written = ctx.clock.now()
    _publish_metrics(observed, after, update)


def _empty_folder(observed: ObservedState, store_error: str) -> str:
    cluster, summary = observed.cluster, observed.summary
    is_empty = summary and not (summary.has_backups or store_error)
    return cluster.backup_place if is_empty and not cluster.status.record.epoch else ""


async def report_invalid(ctx: Context, cause: str) -> None:
    metrics.ready.set(ctx.cluster, 0)
    await ctx.report(BackupStatus(empty_folder=""), ConditionUpdate(READY, False, "InvalidSpec", cause, warning=True))


async def report_unconfigured(ctx: Context) -> None:
    for gauge in (metrics.ready, metrics.overdue, metrics.last_success, metrics.size, metrics.lag, metrics.interval):
        gauge.clear(ctx.cluster)
    unplanned = _NO_WINDOW | BackupStatus(next_time=None)
    if ctx.cluster.open_request("backup"):
        update = ConditionUpdate(READY, False, "NotConfigured", "A backup was requested without spec.backup.", True)
        await ctx.report(unplanned | end_request(ctx.cluster), update)
    elif ctx.cluster.condition(READY).reason != "NotConfigured" or not ctx.cluster.annotation("backup"):
        await ctx.report(unplanned | BackupStatus(last_error=""), drop=(READY,))


def end_request(cluster: Cluster) -> BackupStatus:
    request = cluster.open_request("backup")
    return BackupStatus(request=request, handled=cluster.requests.add("backup", request)["backup"])


def newest_backup(observed: ObservedState, key: str) -> BackupStatus:
    """The fields that follow from the newest backup. They come from its manifest, so a crash repeats no backup."""
    cluster, newest, schedule = observed.cluster, observed.newest, observed.config.schedule
    status, upgrade = cluster.status.backup, cluster.status.record.backup_for
    timeline = observed.summary.timeline if observed.summary else None
    fork = timeline.header if timeline and timeline.header.cause == "fork" else None
    patch = BackupStatus(
        last_name=newest.name if newest else "",
        last_key=key,
        last_revision=newest.revision if newest else 0,
        last_success_time=newest.time if newest else None,
        fork_time=fork.began if fork else None,
        fork_cause=fork.detail if fork else "",
        listed_folder=cluster.backup_place if newest else "",
        locked_backups=observed.summary.locked if observed.summary else 0,
    )
    if not newest:
        return patch
    if newest.name != status.last_name:
        patch |= BackupStatus(last_error="")
    if status.lost_time and newest.time > status.lost_time and newest.reason in ("request", "schedule"):
        patch |= BackupStatus(lost_time=None)
    if (request := cluster.open_request("backup")) and digest(request) in newest.answers:
        patch |= end_request(cluster)
    if upgrade and digest(upgrade) in newest.answers:
        patch |= BackupStatus(taken_for=upgrade)
    if schedule and status.next_time and status.next_time <= newest.time:
        patch |= BackupStatus(next_time=schedule.next_after(observed.now))
    return patch


def window(observed: ObservedState, written: datetime | None) -> BackupStatus:
    """The recoverable window, unless it was `written` less than a minute ago."""
    summary, log = observed.summary, observed.log
    if not observed.config.interval or observed.unproven or (summary and not summary.newest):
        return _NO_WINDOW
    if not summary or not log or log.broken:
        return BackupStatus()
    archived = BackupStatus(archived_revision=log.stored)
    if not summary.newest or not summary.covered_since:
        return _NO_WINDOW | archived
    # Status shows whole seconds, and both ends must be ones that can be restored.
    start = round_up_to_second(summary.covered_since)
    if written and observed.now - written < _WINDOW_PACE and observed.cluster.status.backup.recoverable_from == start:
        return archived if observed.rescue else BackupStatus()
    until = max(start, summary.newest.time, log.stored_time or start)
    return archived | BackupStatus(recoverable_from=start, recoverable_until=until)


def is_overdue(observed: ObservedState, status: BackupStatus) -> bool:
    """Late by the grace period, or by a whole slot if that is shorter."""
    due, schedule = status.next_time, observed.config.schedule
    return bool(schedule and due and observed.now > min(due + GRACE, schedule.next_after(due)))


def condition(
    observed: ObservedState, status: BackupStatus, store_error: str = "", remark: str = "", locked: bool = False
) -> ConditionUpdate:
    """`locked` says that no present key opens the newest backup."""
    if observed.cluster.status.record.standby:
        return ConditionUpdate(READY, None, STANDBY, f"A standby takes no backups. See {STANDBY_READY}.")
    due, log = status.next_time and timestamp(status.next_time), observed.log
    fork = observed.unproven and observed.unproven.contradiction
    rivals = observed.summary.rivals if observed.summary else ()
    active = [rival for rival in rivals if rival.is_active]
    behind = log and log.lag > 2 * log.interval + 10 and observed.cluster.status.record.has_data
    troubles = {
        "BackupFailed": status.last_error,
        "StoreUnavailable": store_error,
        "HistoryForked": fork and f"The data does not continue its backups: {fork}. A new backup is due.",
        BACKUPS_EXIST: _awaits_decision(observed) and _backups_exist(observed.cluster),
        "BackupsLost": status.lost_time and _lost(observed.cluster, status.lost_time),
        "SecondWriter": active and _second_writer(observed.cluster, active[-1]),
        "KeyMissing": locked and f"No key in the encryptionSecret opens {status.last_name}. A new backup is due.",
        "ChangeLogBehind": log and behind and f"The change log is behind: {log.error or 'it is catching up'}",
        "Overdue": is_overdue(observed, status) and f"The backup that was due at {due} has not been taken.",
        "InvalidSpec": observed.config.fault,
        "V2Keys": observed.serves_v2 and _V2_KEYS,
    }
    for reason, message in troubles.items():
        if message:
            return ConditionUpdate(READY, False, reason, str(message), warning=True)
    if not status.last_name:
        why = "The bucket answers, and holds no backup of this cluster yet."
        if not observed.cluster.status.record.epoch:  # what it holds may be what the cluster is rebuilt from
            why = "The bucket answers. Backups begin once the cluster has data."
        return ConditionUpdate(READY, None, "NoBackupYet", why)
    other = _other_tip(observed.cluster, rivals[-1]) if rivals else ""
    sentences = (f"The newest backup is {status.last_name}.", locked_remark(status.locked_backups), remark, other)
    return ConditionUpdate(READY, True, "BackedUp", " ".join(filter(None, sentences)))


def _awaits_decision(observed: ObservedState) -> bool:
    record, bootstrap = observed.cluster.status.record, observed.cluster.spec.bootstrap
    is_undecided = not (
        record.epoch or record.has_open_restore or bootstrap.restore or bootstrap.join or bootstrap.empty
    )
    return (
        is_undecided and not observed.cluster.spec.external and bool(observed.summary and observed.summary.has_backups)
    )


def _backups_exist(cluster: Cluster) -> str:
    return (
        "The cluster is new, and its folder holds the backups of an earlier one. "
        f"To start from their newest state, run: {bootstrap_command(cluster, 'latest')} ; "
        f"to start empty, run: {patch_command(cluster, {'empty': True})} ; "
        f"to see them, run: {plugin_command(cluster, 'timelines')}"
    )


def _lost(cluster: Cluster, time: datetime) -> str:
    return (
        f"By {timestamp(time)}, the newest backup or its change log had gone from the bucket. The operator backs up "
        f"again by itself. Find out what deleted them, and then clear this with: {plugin_command(cluster, 'backup')}"
    )


def _second_writer(cluster: Cluster, rival: Rival) -> str:
    why = "Another cluster writes to this folder, so a rebuild would wait for a choice."
    return f"{why} Give one of the two another backup.folder. {_other_tip(cluster, rival)}"


def _other_tip(cluster: Cluster, rival: Rival) -> str:
    command = f"{plugin_command(cluster, 'timelines')} --abandon={rival.id}"
    why = f"Timeline {rival.id}, last active at {timestamp(rival.last_write)}, has not ended."
    return f"{why} If its cluster is gone for good, run: {command}"


def locked_remark(count: int) -> str:
    return f"No key in the encryptionSecret opens {count} of the backups. Add the old key to it." if count else ""


def debug_fields(observed: ObservedState) -> Json:
    """For the debug log."""
    return {
        "newest": observed.newest and observed.newest.name,
        "listingOutdated": observed.listing_outdated,
        "timeline": observed.summary and observed.summary.timeline and observed.summary.timeline.id,
        "unproven": bool(observed.unproven),
        "archivedRevision": observed.log and observed.log.stored,
    }


def _publish_metrics(observed: ObservedState, status: BackupStatus, update: ConditionUpdate) -> None:
    cluster = observed.cluster
    if observed.log:
        metrics.lag.set(cluster, observed.log.lag)
        metrics.interval.set(cluster, observed.log.interval)
    else:
        metrics.lag.clear(cluster)
    metrics.ready.set(cluster, update.holds is not False)
    metrics.overdue.set(cluster, is_overdue(observed, status))
    for counter in (metrics.failures, metrics.prune_failures):
        counter.add(cluster, 0)  # increase() misses a first failure unless it has seen the 0
    if status.last_success_time:
        metrics.last_success.set(cluster, status.last_success_time.timestamp())
