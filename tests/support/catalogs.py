"""Catalogs made by hand. Times are minutes after START, and a segment's revisions are evenly spaced in time."""

from datetime import UTC, datetime, timedelta

from aetcd import rpc

from backup.catalog import Catalog
from backup.envelope import Keys
from backup.format import Manifest, Segment, backup_name
from backup.segments import Batch, pack

START = datetime(2026, 1, 5, tzinfo=UTC)  # a Monday


def at(minutes):
    return START + timedelta(minutes=minutes)


def backup(minutes, revision, **fields):
    name = backup_name(at(minutes))
    known = {"name": name, "file": f"{name}.db.zst", "time": at(minutes), "reason": "schedule", "sha256": ""}
    known |= {"epoch": "1", "lineage": "a", "revision": revision, "revision_at_most": revision}
    return Manifest(size=1, stored_size=1, **known | fields)


def segment(first, last, start, end, epoch="1"):
    return Segment(f"{epoch}/{first}-{last}", epoch, first, last, at(start), at(end))


def catalog(*items, unreadable=None):
    backups = sorted((item for item in items if isinstance(item, Manifest)), key=lambda item: item.time)
    return Catalog(tuple(backups), tuple(item for item in items if isinstance(item, Segment)), unreadable or {})


def changes(log):
    for piece in log:
        for revision in range(piece.first, piece.last + 1):
            time = piece.start + (piece.end - piece.start) * (revision - piece.first) / max(1, piece.last - piece.first)
            yield time, rpc.Event(kv=rpc.KeyValue(mod_revision=revision))


def packed(piece):
    """The segment as it would lie in the bucket."""
    batches = []
    for time, event in changes([piece]):
        revision, data = event.kv.mod_revision, rpc.WatchResponse(events=[event]).SerializeToString()
        batches.append(Batch(int(time.timestamp() * 1e6), revision, revision, data))
    return pack(batches, {}, Keys())
