"""The loop that takes backups, prunes them, and tends the change log."""

import time
from dataclasses import dataclass, field, replace
from datetime import datetime

from backup.catalog import Catalog, Location
from backup.errors import BackupError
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
from controllers.backup_schedule.source import locator, take_snapshot
from controllers.runtime.context import UNTIL_CHANGED, Context

_WINDOW = ("backup.recoverableFrom", "backup.recoverableUntil", "backup.archivedRevision")
_PLANNED = ("backup.nextTime", *_WINDOW)
_PAST = ("request", "handled", "takenFor", "lastName", "lastKey", "lastRevision", "lastSuccessTime", "lastError")
OWNER = Owner("backup", (*_PLANNED, *(f"backup.{name}" for name in _PAST)), (READY,))
_TRIES_PER_REQUEST = 3
_FLUSH_SECONDS = 5


@dataclass
class Notes:
    """Caches and pacing. The bucket and status can tell all of it again."""

    subject: object = None
    holdings: Holdings | None = None
    store_error: str = ""
    remark: str = ""
    held_up: str = ""
    archived: int = 0
    """How far the change log had come when the bucket was last listed."""
    window_written: datetime | None = None
    listings: Backoff = field(default_factory=lambda: Backoff(30))
    attempts: Backoff = field(default_factory=lambda: Backoff(120))


async def reconcile(ctx: Context) -> float | None:
    notes: Notes = ctx.notes.setdefault("notes", Notes())
    spec, record = ctx.cluster.spec.backup, ctx.cluster.status.record
    if not spec:
        await _stand_down(ctx)
        return UNTIL_CHANGED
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
        notes.subject, notes.holdings = subject, None
        notes.listings.reset()
        notes.attempts.reset()
    await changelog.tend(ctx, location, rules.interval)
    lacks_archiver = rules.interval and decide.serves(record) and not changelog.current(ctx)
    if (lacks_archiver or _is_stale(ctx, notes)) and not notes.listings.remaining:
        await _take_stock(ctx, rules, location, notes)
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
    if _need(ctx, notes):
        waits.append(1)
    elif changelog.current(ctx):
        waits.append(3 if ctx.cluster.status.backup.recoverable_from else 0.5)
    return min(waits, default=None)


async def _stand_down(ctx: Context) -> None:
    await changelog.stop(ctx)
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
    # No window starts at a backup that was taken without a log.
    baseless = holdings and holdings.newest and not holdings.covered_since
    return decide.need(ctx.cluster, holdings, bool(archiver and (archiver.needs_snapshot or baseless)), now())


def _is_stale(ctx: Context, notes: Notes) -> bool:
    if not notes.holdings or notes.store_error:
        return True
    # A listing made before the log had reached the newest backup shows a gap that is none.
    archiver, newest = changelog.current(ctx), notes.holdings.newest
    return bool(archiver and newest and notes.archived < newest.revision <= archiver.stored)


async def _list(ctx: Context, location: Location, notes: Notes) -> Catalog | None:
    archiver = changelog.current(ctx)
    notes.archived = archiver.stored if archiver else 0
    try:
        return await location.run(location.catalog)
    except BackupError as error:
        notes.store_error = str(error)
        return None


async def _take_stock(ctx: Context, rules: Rules, location: Location, notes: Notes) -> None:
    if not (catalog := await _list(ctx, location, notes)):
        notes.listings.fail()
        return
    notes.store_error = ""
    notes.listings.reset()
    if rules.interval and decide.serves(ctx.cluster.status.record) and not changelog.current(ctx):
        changelog.start(ctx, location, catalog, rules.interval)
    await _account(ctx, rules, location, notes, catalog)


async def _account(ctx: Context, rules: Rules, location: Location, notes: Notes, catalog: Catalog) -> None:
    notes.holdings = Holdings.of(catalog, ctx.cluster.status.record)
    newest = notes.holdings.newest
    if newest:
        metrics.size.set(ctx.cluster, newest.stored_size)
        if archiver := changelog.current(ctx):
            archiver.based_on(newest)
    fields = decide.account(ctx.cluster, rules, newest, location.key(newest) if newest else "", now())
    await _report(ctx, rules, notes, fields)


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
    catalog = await _list(ctx, location, notes)
    if catalog and backup in catalog.backups:
        catalog = await _prune(ctx, rules, location, notes, catalog)
    else:
        catalog = Catalog((backup,))
    await _account(ctx, rules, location, notes, catalog)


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
    record = ctx.cluster.status.record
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
        return await location.run(prune, location, catalog, record.lineage, rules.policy, now())
    except BackupError as error:
        notes.remark = f"Expired backups stay: {error}"
        metrics.prune_failures.add(ctx.cluster)
        await ctx.event("PruneFailed", notes.remark, warning=True)
        return await _list(ctx, location, notes) or catalog  # some of it may be gone


async def _report(ctx: Context, rules: Rules, notes: Notes, fields: Json | None = None) -> None:
    """The fields and the condition go in one write, so whoever sees a request ended also sees how."""
    fields, archiver, log_error = dict(fields or {}), changelog.current(ctx), ""
    if not rules.interval:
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
    verdict = decide.judge(after, overdue, notes.store_error, log_error, notes.remark)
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
