"""What may go. Never the newest good backup, what the change log's window needs, or another lineage's."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from backup.catalog import Catalog, Location
from backup.format import Manifest, Segment
from common.spec import Retention

ABANDONED_AFTER = timedelta(hours=2)  # longer than any snapshot may take
SAFETY_KEPT = timedelta(days=7)


@dataclass(frozen=True)
class Policy:
    keep: Retention
    window: timedelta | None = None
    """How far back the change log must reach, if there is one."""
    zone: tzinfo = UTC


def expired(catalog: Catalog, lineage: str, policy: Policy, now: datetime) -> tuple[list[Manifest], list[Segment]]:
    own = [b for b in catalog.backups if b.lineage == lineage]
    ordinary = [b for b in own if b.reason != "safety"]
    safety = [b for b in own if b.reason == "safety"]
    kept = ordinary[-max(1, policy.keep.keep_last) :] + safety[-1:] + [b for b in safety if now - b.time < SAFETY_KEPT]
    if ordinary:
        kept.append(max(ordinary, key=lambda b: (b.epoch == ordinary[-1].epoch, b.revision, b.time)))
    tiers: list[tuple[int, Callable[[datetime], object]]] = [
        (policy.keep.keep_daily, lambda time: time.date()),
        (policy.keep.keep_weekly, lambda time: time.isocalendar()[:2]),
        (policy.keep.keep_monthly, lambda time: (time.year, time.month)),
    ]
    for count, period in tiers:
        last_of = {period(b.time.astimezone(policy.zone)): b for b in ordinary}
        kept += list(last_of.values())[::-1][:count]

    # A restore replays from the last backup before its point, so the window needs those in it and one more.
    bases = ordinary[-1:]
    if policy.window:
        start = now - policy.window
        bases = [b for b in ordinary if b.time <= start][-1:] + [b for b in ordinary if b.time > start]
    kept += bases
    floors = {b.epoch: min(other.revision for other in bases if other.epoch == b.epoch) for b in bases}
    # An epoch may have a log and no backup yet; whose it is, only a manifest can say.
    epochs = {b.epoch for b in own}
    segments = [s for s in catalog.segments if s.epoch in epochs and s.last <= floors.get(s.epoch, s.last)]
    if policy.window:
        segments = [s for s in segments if s.end <= now - policy.window]
    names = {b.name for b in kept}
    # An epoch's last backup goes only with the last of its log, which would otherwise belong to nobody.
    gone = set(segments)
    logged = {s.epoch for s in catalog.segments if s not in gone}
    names |= {b.name for epoch, b in {b.epoch: b for b in own}.items() if epoch in logged}
    return [b for b in own if b.name not in names], segments


def prune(location: Location, catalog: Catalog, lineage: str, policy: Policy, now: datetime) -> Catalog:
    """Returns what is left."""
    backups, segments = expired(catalog, lineage, policy, now)
    store = location.store
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store.delete, (segment.key for segment in segments)))
    for backup in backups:
        # The manifest first: whatever is still listed must restore.
        store.delete(location.manifest_key(backup))
        store.delete(location.key(backup))
    prefixes = {f"{location.root}{b.epoch}/" for b in catalog.backups if b.lineage == lineage}
    for stray in catalog.strays:
        if stray.key.startswith(tuple(prefixes)) and now - stray.modified > ABANDONED_AFTER:
            store.delete(stray.key)
    gone = {*backups, *segments}
    return Catalog(
        tuple(b for b in catalog.backups if b not in gone), tuple(s for s in catalog.segments if s not in gone)
    )
