"""How far the change log of an epoch has come, as the bucket tells it."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from backup.capture.forks import BranchHead
from backup.catalog.location import Catalog

MAX_SEGMENTS = 1000  # after one snapshot; beyond that a replay would be slow, and its plan large


@dataclass(frozen=True)
class Position:
    lineage: str
    epoch: str
    head: BranchHead
    base: int
    """The revision of the snapshot that the log follows."""
    segments: int
    bytes: int
    """`segments` and `bytes` measure the log after that snapshot."""
    stored: int
    stored_time: datetime | None
    since: int
    """The log has no gap from this revision on."""

    @classmethod
    def of(cls, catalog: Catalog, lineage: str, epoch: str) -> "Position":
        """This reads from the bucket, so call it in a thread."""
        head = BranchHead.of(catalog, lineage, epoch)
        base = next((backup.revision for backup in reversed(head.backups) if backup.continuous), 0)
        chain = list(islice(catalog.log.chain(head.branch, base), 2 * MAX_SEGMENTS)) if base else []
        stored, time = head.logged or base, head.segments[-1].end if head.segments else None
        since = base if chain and chain[-1].last == stored else stored
        return cls(lineage, epoch, head, base, len(chain), sum(segment.size for segment in chain), stored, time, since)
