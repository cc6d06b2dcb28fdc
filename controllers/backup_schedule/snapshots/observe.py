"""What the loop knows about the bucket and the change log. It lists the bucket only when the planner says so."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from backup.capture.archiver import Archiver
from backup.catalog.location import Location
from backup.catalog.succession import Proof
from backup.format.layout import Manifest
from common.api.spec import Backup
from common.backoff import Backoff
from common.kube.pods import serves_v2
from controllers.backup_schedule import changelog, writes
from controllers.backup_schedule.ledgers import ledger
from controllers.backup_schedule.snapshots.state import BackupConfig, CatalogSummary, LogState, ObservedState
from controllers.backup_schedule.source import locator
from controllers.runtime.context import Context

_RELIST_AFTER = timedelta(minutes=3)
"""So that an emptied bucket or a second writer shows within five minutes."""


@dataclass
class Notes:
    """Kept between passes. The bucket and status can tell all of it again."""

    config: BackupConfig
    location: Location
    generation: int = 1
    """The generation of the spec that `config` and `location` come from."""
    subject: object = None
    """The location, epoch and mode that the summary was made for."""
    summary: CatalogSummary | None = None
    stored_at_listing: int = 0
    written_at_listing: int = 0
    """How many writes the loops had made when the bucket was listed."""
    listed: datetime | None = None
    unproven: Proof | None = None
    """A later process finds this again, because members become witnesses only by a proof."""
    serves_v2: bool = False
    store_error: str = ""
    prune_due: bool = False
    prune_remark: str = ""
    versioned: dict[str, str] = field(default_factory=dict)
    """By store, its folder if pruning only hides objects there, and no lifecycle rule is known to remove them."""
    losses_at_listing: int = 0
    copied_at_pruning: int = 0
    """These two are the ledger's counts."""
    held_up: str = ""
    """What a needed backup waits for."""
    cut_short: int = 0
    """How often a backup has lost the Lease since the last one that succeeded."""
    window_written: datetime | None = None
    listings: Backoff = field(default_factory=lambda: Backoff(2, 30))
    checks: Backoff = field(default_factory=lambda: Backoff(1, 300))
    attempts: Backoff = field(default_factory=lambda: Backoff(2, 120))


@dataclass
class Memory:
    notes: Notes | None = None
    """None while there is no spec.backup."""


async def read_spec(ctx: Context, spec: Backup) -> Notes:
    """Raises SpecError or BackupError when the spec, or a Secret that it names, is wrong."""
    cluster = ctx.cluster
    record = cluster.status.record
    config = BackupConfig.of(spec)
    location = await ctx.read("location", locator(ctx).own)
    memory = ctx.state(Memory)
    notes = memory.notes = memory.notes or Notes(config, location)
    notes.config = config
    notes.location = location
    notes.generation = cluster.generation
    notes.attempts.reset_on_change(cluster.generation, cluster.open_request("backup"), record.backup_for, record.epoch)
    subject = (location, record.epoch, config.interval is None, record.asleep)
    if notes.subject != subject:
        ledger(ctx).doubt()  # until now this loop may have written without knowing of a copy
        notes.subject = subject
        notes.summary = None
        notes.unproven = None
        notes.listings.reset()
        notes.attempts.reset()
    if notes.copied_at_pruning != ledger(ctx).backups_copied:  # a store that has a new backup can spare an old one
        notes.copied_at_pruning = ledger(ctx).backups_copied
        notes.prune_due = True
    if location.unopened:
        ctx.forget("location")
    notes.serves_v2 = any(serves_v2(pod["spec"]) for pod in await ctx.pods()) if record.epoch else False
    return notes


def observe(ctx: Context, notes: Notes) -> ObservedState:
    archiver = changelog.current(ctx)
    newest = notes.summary.newest if notes.summary else None
    written_since = notes.written_at_listing != writes.count(ctx)
    is_old = not notes.listed or not notes.listed <= ctx.clock.now() < notes.listed + _RELIST_AFTER
    lost_a_store = notes.losses_at_listing != ledger(ctx).losses
    return ObservedState(
        now=ctx.clock.now(),
        cluster=ctx.cluster,
        config=notes.config,
        summary=notes.summary,
        listing_outdated=is_old or written_since or lost_a_store or notes.prune_due or bool(notes.store_error),
        stored_at_listing=notes.stored_at_listing,
        log=_log_state(archiver, newest) if archiver else None,
        unproven=notes.unproven or (archiver.unproven if archiver else None),
        serves_v2=notes.serves_v2,
        key_changed=bool(newest and newest.recipient != notes.location.keys.recipient),
        may_list=not notes.listings.remaining(ctx.clock),
        may_back_up=not notes.attempts.remaining(ctx.clock),
    )


def _log_state(archiver: Archiver, newest: Manifest | None) -> LogState:
    return LogState(
        stored=archiver.stored,
        stored_time=archiver.stored_time,
        lag=archiver.lag,
        interval=archiver.interval,
        broken=archiver.broken,
        error=archiver.error,
        needs_snapshot=archiver.needs_snapshot,
        auth_changed=bool(newest and archiver.observer.differs_from(newest)),
    )
