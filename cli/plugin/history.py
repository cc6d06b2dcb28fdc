"""Reads a stretch of the change log."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from backup.ancestry import relatives
from backup.catalog import Catalog, Location
from backup.errors import Refusal
from backup.format import Segment
from cli.plugin.text import escape
from common.model import Json
from common.record import Record
from common.units import exact

HEADER = f"{'REVISION':<16}   {'TIME':<27}   {'TYPE':<6}   {'BYTES':>7}   KEY"


@dataclass(frozen=True)
class Change:
    """It has no value: those are often secrets."""

    revision: int
    time: datetime
    type: str
    key: bytes
    size: int

    def __str__(self) -> str:
        size = self.size if self.type == "PUT" else "-"
        return f"{self.revision:<16}   {exact(self.time)}   {self.type:<6}   {size:>7}   {escape(self.key)}"

    def dump(self) -> Json:
        place = {"revision": self.revision, "time": exact(self.time)}
        return place | {"type": self.type, "key": escape(self.key), "valueBytes": self.size}


def log_of(catalog: Catalog, record: Record) -> list[Segment]:
    """The segments that a restore of this cluster could use, oldest first."""
    epochs = []
    with suppress(Refusal):
        epochs = [backup.epoch for backup in relatives(catalog, record.lineage, record.parent)]
    return [segment for epoch in dict.fromkeys([*epochs, record.epoch]) for segment in catalog.log(epoch)]


def gaps(log: list[Segment]) -> Iterator[tuple[int, int]]:
    """The first and last revision of each stretch that is missing."""
    reached: dict[str, int] = {}
    for segment in log:
        last = reached.get(segment.epoch, segment.first - 1)
        if segment.first > last + 1:
            yield last + 1, segment.first - 1
        reached[segment.epoch] = max(last, segment.last)


def read(location: Location, log: list[Segment]) -> Iterator[Change]:
    for time, event in location.changes(log):
        yield Change(event.kv.mod_revision, time, "DELETE" if event.type else "PUT", event.kv.key, len(event.kv.value))
