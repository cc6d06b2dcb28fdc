"""How far a timeline has come, as the bucket tells it."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Self

from backup.catalog.location import Catalog
from backup.catalog.timelines import Timeline
from backup.format.layout import Manifest, Segment

MAX_SEGMENTS = 1000  # after one snapshot; beyond that a replay would be slow, and its plan large


@dataclass(frozen=True)
class Head:
    """The end of a timeline."""

    timeline: Timeline
    backups: tuple[Manifest, ...]
    """Sorted by revision, the highest last."""
    segment: Segment | None

    @classmethod
    def of(cls, catalog: Catalog, timeline: Timeline) -> Self:
        """This reads from the bucket, so call it in a thread."""
        backups = sorted(catalog.of(timeline.id), key=lambda backup: (backup.revision, backup.time))
        newest = catalog.log.newest(timeline.id, backups[-1].revision if backups else 0)
        return cls(timeline, tuple(backups), newest[-1] if newest else None)

    @property
    def logged(self) -> int:
        return self.segment.last if self.segment else 0

    @property
    def revision(self) -> int:
        return max(self.logged, self.backups[-1].revision if self.backups else 0)


@dataclass(frozen=True)
class Position:
    """Where the change log goes on."""

    head: Head
    base: int
    """The revision of the snapshot that the log follows."""
    segments: int
    bytes: int
    """`segments` and `bytes` measure the log after that snapshot."""
    stored: int
    since: int
    """The log has no gap from this revision on."""

    @classmethod
    def of(cls, catalog: Catalog, timeline: Timeline, any_base: bool = False) -> Self:
        """With `any_base`, the log may also follow a backup that was taken while none was kept."""
        head = Head.of(catalog, timeline)
        base = next((backup.revision for backup in reversed(head.backups) if backup.continuous or any_base), 0)
        chain = list(islice(catalog.log.chain(timeline.id, base), 2 * MAX_SEGMENTS)) if base else []
        stored = max(head.logged, base) if any_base else head.logged or base
        since = base if chain and chain[-1].last == stored else stored
        return cls(head, base, len(chain), sum(segment.size for segment in chain), stored, since)

    @property
    def quiet_until(self) -> datetime:
        """What follows the stored log is known to have been written after this time."""
        if segment := self.head.segment:
            return segment.start if segment.late else segment.end
        return self.head.timeline.header.began
