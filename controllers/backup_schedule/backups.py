"""The loop that takes backups, prunes them, and tends the change log."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from backup.catalog import Catalog, Location
from backup.errors import BackupError
from backup.format import Reason
from backup.position import Position
from backup.retention import ABANDONED_AFTER, prune
from common.errors import SpecError
from common.etcd import EtcdError
from common.lease import LeaseBusy
from common.model import Json
from common.report import Owner, Verdict
from common.units import format_bytes, now
from controllers.backup_schedule import changelog, decide, metrics
from controllers.backup_schedule.decide import READY, Holdings, Need, Rules
from controllers.backup_schedule.pacing import Backoff, next_slot, turn
from controllers.backup_schedule.source import (
    find_fork,
    forget_fork,
    has_restarted,
    locator,
    noticed_fork,
    take_snapshot,
    taken_key,
)
from controllers.runtime.context import UNTIL_CHANGED, Context

_WINDOW = ("backup.recoverableFrom", "backup.recoverableUntil", "backup.archivedRevision")
_PLANNED = ("backup.nextTime", *_WINDOW)
_LAST = ("lastName", "lastKey", "lastRevision", "lastSuccessTime", "lastError")
_PAST = ("request", "handled", "takenFor", *_LAST, "forkTime", "forkCause", "lockedBackups")
OWNER = Owner("backup", (*_PLANNED, *(f"backup.{name}" for name in _PAST)), (READY,))
_TRIES_PER_REQUEST = 3
_FLUSH_SECONDS = 5


@dataclass
class Notes:
    """Caches and pacing. The bucket and status can tell all of it again."""

    subject: object = None
    location: Location | None = None
    holdings: Holdings | None = None
    store_error: str = ""
    remark: str = ""
    held_up: str = ""
    archived: int = 0
    """How far the change log had come when the bucket was last listed."""
    taken: str | None = None
    """The last backup that any loop had taken by then."""
    unpruned: bool = False
    generation: int = 1
    """Of the spec that this pass's rules come from."""
    window_written: datetime | None = None
    listings: Backoff = field(default_factory=lambda: Backoff(30))
    attempts: Backoff = field(default_factory=lambda: Backoff(120))


async def reconcile(ctx: Context) -> float | None:
    notes: Notes = ctx.notes.setdefault("notes", Notes())
    spec, record = ctx.cluster.spec.backup, ctx.cluster.status.record
    if not spec:
        await _stand_down(ctx)
        return UNTIL_CHANGED
    notes.generation = ctx.cluster.generation
    notes.attempts.about(ctx.cluster.generation, ctx.cluster.open_request("backup"), record.backup_for, record.epoch)
    try:
        rules = Rules.of(spec)
        location = await ctx.read("location", locator(ctx).own)
    except (SpecError, BackupError) as error:
        metrics.ready.set(ctx.cluster, 0)
        await ctx.report({}, Verdict(READY, False, "InvalidSpec", str(error), warning=True))
        return 5  # nothing watches the Secret that may be missing
    awake = record.epoch and not record.asleep
    due = next_slot(rules.schedule if awake else None, ctx.cluster.status.backup.next_time, now())
    await ctx.report({"backup.nextTime": due})

    if notes.subject != (subject := (location, record.epoch, rules.interval is None)):
        notes.subject, notes.location, notes.holdings = subject, location, None
        forget_fork(ctx)
        notes.listings.reset()
        notes.attempts.reset()
    await changelog.tend(ctx, location, rules.interval)
    lacks_archiver = rules.interval and decide.serves(record) and not changelog.current(ctx)
    if (lacks_archiver or _is_stale(ctx, notes)) and not notes.listings.remaining:
        await _take_stock(ctx, rules, location, notes)
    if notes.holdings and notes.holdings.newest and not rules.interval and decide.serves(record):
        await _look_for_fork(ctx, location)
    if (run := ctx.cluster.status.defrag.run) and run.cause == "Alarm" and (archiver := changelog.current(ctx)):
        await archiver.flush(run.revision, 1)
    if not _need(ctx, notes):
        notes.held_up = ""
    await _report(ctx, rules, notes)
    if _need(ctx, notes) and not notes.attempts.remaining:
        await _back_up(ctx, rules, location, notes)

    waits = [wait for wait in (notes.attempts.remaining, notes.listings.remaining) if wait]
    if (due := ctx.cluster.status.backup.next_time) and due > now():
        waits.append((due - now()).total_seconds())
    if _need(ctx, notes) or notes.unpruned:
        waits.append(1)
    elif changelog.current(ctx):
        waits.append(3 if ctx.cluster.status.backup.recoverable_from else 0.5)
    return min(waits, default=None)


async def cleanup(ctx: Context) -> None:
    ctx.shared.pop(taken_key(ctx), None)
    await changelog.stop(ctx)


async def _stand_down(ctx: Context) -> None:
    await cleanup(ctx)
    ctx.notes.clear()
    for gauge in (metrics.ready, metrics.overdue, metrics.last_success, metrics.size, metrics.lag, metrics.interval):
        gauge.clear(ctx.cluster)
    if request := ctx.cluster.open_request("backup"):
        refusal = Verdict(READY, False, "NotConfigured", "A backup was requested without spec.backup.", warning=True)
        await ctx.report(dict.fromkeys(_PLANNED) | ctx.cluster.ended_request("backup", request), refusal)
    elif ctx.cluster.condition(READY).reason != "NotConfigured" or not ctx.cluster.annotation("backup"):
        await ctx.report(dict.fromkeys(_PLANNED) | {"backup.lastError": None}, drop=(READY,))


def _need(ctx: Context, notes: Notes) -> Need | None:
    archiver, holdings = changelog.current(ctx), notes.holdings
    newest = holdings.newest if holdings else None
    noticed: dict[Reason, object] = {"fork": noticed_fork(ctx), "changes": archiver and archiver.needs_snapshot}
    if holdings and newest:
        # A safety backup may have begun the branch.
        noticed["fork"] = noticed["fork"] or (newest.branch != holdings.branch and "." in holdings.branch)
        noticed["key"] = notes.location and newest.recipient != notes.location.keys.recipient
    if holdings and newest and archiver:
        # No window starts at a backup that was taken without a log.
        noticed["changes"] = noticed["changes"] or not holdings.covered_since
        noticed["auth"] = archiver.observer.differs_from(newest) and holdings.may_follow_auth(now())
    return decide.need(ctx.cluster, holdings, [reason for reason, holds in noticed.items() if holds], now())


async def _look_for_fork(ctx: Context, location: Location) -> None:
    """With a change log, the archiver does this whenever it connects."""
    with suppress(BackupError, SpecError):  # the next backup looks again, and says what is wrong
        if not noticed_fork(ctx) and await has_restarted(ctx):
            await find_fork(ctx, location)


def _is_stale(ctx: Context, notes: Notes) -> bool:
    if not notes.holdings or notes.store_error or notes.unpruned or notes.taken != ctx.shared.get(taken_key(ctx)):
        return True
    archiver, newest, since = changelog.current(ctx), notes.holdings.newest, notes.holdings.covered_since
    if notes.holdings.partial and since and ctx.cluster.status.backup.recoverable_from == decide.whole_second(since):
        return True
    # A listing made before the log had reached the newest backup shows a gap that is none.
    return bool(archiver and newest and notes.archived < newest.revision <= archiver.stored)


async def _take_stock(ctx: Context, rules: Rules, location: Location, notes: Notes) -> None:
    archiver = changelog.current(ctx)
    notes.archived, taken = archiver.stored if archiver else 0, ctx.shared.get(taken_key(ctx))
    try:
        catalog = await location.run(location.catalog)
        if notes.unpruned:
            catalog = await _prune(ctx, rules, location, notes, catalog)
        record = ctx.cluster.status.record
        holdings = await location.run(Holdings.of, catalog, record, ctx.cluster.status.backup)
        if archiver and archiver.branch != holdings.branch:
            await changelog.stop(ctx)
        if rules.interval and decide.serves(record) and not changelog.current(ctx):
            position = await location.run(Position.of, catalog, record.lineage, record.epoch)
            changelog.start(ctx, location, position, rules.interval)
    except BackupError as error:
        notes.store_error = str(error)
        notes.listings.fail()
        return
    if notes.holdings and notes.holdings.branch != holdings.branch:  # a restore's backup has followed the fork
        forget_fork(ctx)
    notes.holdings, notes.taken, notes.store_error = holdings, taken, ""
    notes.listings.reset()
    await _account(ctx, rules, location, notes, holdings)


async def _account(ctx: Context, rules: Rules, location: Location, notes: Notes, holdings: Holdings) -> None:
    if newest := holdings.newest:
        metrics.size.set(ctx.cluster, newest.stored_size)
        if archiver := changelog.current(ctx):
            archiver.based_on(newest)
    if holdings.locked > ctx.cluster.status.backup.locked_backups:
        await ctx.event("BackupsLocked", decide.locked_remark(holdings.locked), warning=True)
    fields = decide.account(ctx.cluster, rules, newest, location.key(newest) if newest else "", now())
    await _report(ctx, rules, notes, fields | {"backup.lockedBackups": holdings.locked or None})


async def _back_up(ctx: Context, rules: Rules, location: Location, notes: Notes) -> None:
    epoch = ctx.cluster.status.record.epoch
    try:
        async with turn(ctx), ctx.maintenance("backup", yields=True):
            if ctx.cluster.status.record.epoch != epoch or not (need := _need(ctx, notes)):
                return
            if notes.held_up:
                notes.held_up = ""
                await _report(ctx, rules, notes)
            started = time.monotonic()
            backup = await take_snapshot(ctx, location, need.reason, need.answers)
    except (BackupError, EtcdError, SpecError) as error:
        await _fail(ctx, rules, notes, str(error))
        return
    except LeaseBusy as busy:
        notes.held_up = f"The next backup is held up: {busy}."
        await _report(ctx, rules, notes)
        return
    except BaseException:
        notes.holdings = None  # the manifest may have been written all the same
        raise
    notes.attempts.reset()
    metrics.duration.set(ctx.cluster, seconds := time.monotonic() - started)
    facts = f"revision {backup.revision}, {format_bytes(backup.stored_size)}, {seconds:.1f} s"
    notes.holdings = None  # so that the bucket is asked again if this pass ends early
    await ctx.event("BackedUp", f"Took backup {backup.name} ({facts}; reason: {backup.reason}).")
    if archiver := changelog.current(ctx):
        await archiver.flush(backup.revision, _FLUSH_SECONDS)
    notes.unpruned = True
    await _take_stock(ctx, rules, location, notes)
    if not notes.holdings:  # the need stands until the bucket shows this backup
        notes.attempts.fail()
        await _report(ctx, rules, notes)


async def _fail(ctx: Context, rules: Rules, notes: Notes, cause: str) -> None:
    notes.attempts.fail()
    metrics.failures.add(ctx.cluster)
    fields: Json = {"backup.lastError": cause[:1000]}
    if (request := ctx.cluster.open_request("backup")) and notes.attempts.failures >= _TRIES_PER_REQUEST:
        fields |= ctx.cluster.ended_request("backup", request)
    await _report(ctx, rules, notes, fields)


async def _prune(ctx: Context, rules: Rules, location: Location, notes: Notes, catalog: Catalog) -> Catalog:
    """Returns what is left."""
    await ctx.look_again()
    if ctx.cluster.generation != notes.generation:  # the next pass prunes, by the rules that hold now
        return catalog
    record, notes.unpruned = ctx.cluster.status.record, False
    if record.has_open_restore or rules.fault:  # a restore may need any of them, and days need their time zone
        return catalog
    ctx.check()
    notes.remark = ""
    try:
        await location.run(location.store.abort_uploads, location.root, now() - ABANDONED_AFTER)
    except BackupError as error:
        notes.remark = f"Unfinished uploads, if there are any, stay: {error}"
    ctx.check()
    try:
        left, notes.unpruned = await location.run(prune, catalog, record.lineage, rules.policy, now())
        return left
    except BackupError as error:
        notes.remark = f"Expired backups stay: {error}"
        metrics.prune_failures.add(ctx.cluster)
        await ctx.event("PruneFailed", notes.remark, warning=True)
        return await location.run(location.catalog)  # some of it may be gone


async def _report(ctx: Context, rules: Rules, notes: Notes, fields: Json | None = None) -> None:
    """The fields and the condition go in one write, so whoever sees a request ended also sees how."""
    fields, archiver, log_error = dict(fields or {}), changelog.current(ctx), ""
    fork, newest = noticed_fork(ctx), notes.holdings and notes.holdings.newest
    locked = bool(newest and notes.location and not notes.location.opens(newest))
    if not rules.interval or fork or locked:
        fields |= dict.fromkeys(_WINDOW)
    elif archiver and notes.holdings and not archiver.broken:
        fields |= decide.window(ctx.cluster, notes.holdings, archiver.stored_time, notes.window_written, now())
        # A rescue waits for this before it compacts.
        run = ctx.cluster.status.defrag.run
        if "backup.recoverableUntil" in fields or (run and run.cause == "Alarm"):
            fields["backup.archivedRevision"] = archiver.stored
    if archiver:
        metrics.lag.set(ctx.cluster, archiver.lag)
        metrics.interval.set(ctx.cluster, archiver.interval)
        if archiver.lag > 2 * archiver.interval + 10 and decide.serves(ctx.cluster.status.record):
            log_error = archiver.error or "it is catching up"
    else:
        metrics.lag.clear(ctx.cluster)
    before = ctx.cluster.status.backup
    after = decide.with_fields(before, fields)
    overdue = decide.is_overdue(after, rules.schedule, now())
    verdict = decide.judge(after, overdue, notes.store_error, log_error, notes.remark, fork, locked)
    if rules.fault and verdict.holds is not False:
        verdict = Verdict(READY, False, "InvalidSpec", rules.fault, warning=True)
    if notes.held_up:
        verdict = replace(verdict, message=f"{verdict.message.rstrip('.')}. {notes.held_up}")
    await ctx.report(fields, verdict)
    if ctx.cluster.status.backup.recoverable_until != before.recoverable_until:
        notes.window_written = now()
    metrics.ready.set(ctx.cluster, verdict.holds is not False)
    metrics.overdue.set(ctx.cluster, overdue)
    for counter in (metrics.failures, metrics.prune_failures):
        counter.add(ctx.cluster, 0)  # increase() misses a first failure unless it has seen the 0
    if succeeded := after.last_success_time:
        metrics.last_success.set(ctx.cluster, succeeded.timestamp())
