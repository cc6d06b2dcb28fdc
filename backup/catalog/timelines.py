"""Reads the timelines of one folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from backup.catalog import format1
from backup.catalog.manifests import Manifests
from backup.format.layout import Manifest, moment
from backup.format.timeline import HEADER, MARK, MAX_HEADER, SEAL, Header, Seal, Writer, is_id

_MAX_MARKS = 10_000


@dataclass(frozen=True)
class Timeline:
    header: Header
    seal: Seal | None = None
    claimed: datetime | None = None
    """When its writer last said that it is still there."""
    abandoned: datetime | None = None
    """When a person last said that its writer is gone."""
    stored: bool = False
    """Its header is in the bucket. Otherwise that was made up from what else is known."""
    assumed_watched: datetime | None = None
    """Format 1 did not note when nobody was watching. Up to this time, its silence is taken for idleness."""

    @property
    def id(self) -> str:
        return self.header.id

    @property
    def is_open(self) -> bool:
        """Its writer may add to it."""
        return self.stored and not self.seal


def read_timelines(manifests: Manifests, folders: Sequence[str], backups: Sequence[Manifest]) -> dict[str, Timeline]:
    """By ID, the oldest first."""
    oldest = {backup.timeline: backup for backup in reversed(backups)}
    read = manifests.store.each(lambda id: _read(manifests, id, oldest.get(id)), folders)
    found = dict(zip(folders, read, strict=True))
    timelines = [timeline for timeline in found.values() if timeline and is_id(timeline.id)]
    for header, watched in format1.timelines(backups):
        timelines.append(replace(found[header.id] or Timeline(header), header=header, assumed_watched=watched))
    return {timeline.id: timeline for timeline in sorted(timelines, key=lambda timeline: timeline.header.began)}


def _read(manifests: Manifests, id: str, oldest: Manifest | None) -> Timeline | None:
    entries = dict(islice(manifests.named(id, "timeline."), _MAX_MARKS))
    header = manifests.document(Header, entries[HEADER], MAX_HEADER) if HEADER in entries else None
    seal = manifests.document(Seal, entries[SEAL]) if SEAL in entries else None
    marks = {found[1]: moment(int(found[2])) for found in map(MARK.fullmatch, entries) if found}
    stored = isinstance(header, Header) and header.id == id
    if not (isinstance(header, Header) and stored):
        if not oldest:
            return None
        # Its backups still restore, as a history of their own.
        header = Header(id=id, began=oldest.time, cause="unknown", writer=Writer(since=oldest.time))
    return Timeline(
        header, seal if isinstance(seal, Seal) else None, marks.get("claimed"), marks.get("abandoned"), stored
    )
