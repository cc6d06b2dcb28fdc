"""Catalogs made by hand. Times are minutes after START, and a segment's revisions are evenly spaced in time."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from backup.catalog import Catalog
from backup.format import Manifest, Segment, backup_name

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
            yield time, SimpleNamespace(kv=SimpleNamespace(mod_revision=revision))
