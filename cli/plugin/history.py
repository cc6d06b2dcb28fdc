"""Reads a stretch of the change log."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from backup.catalog.location import Location
from backup.format.layout import Segment
from cli.plugin.kubernetes.deletion_pb2 import StoredObject
from cli.plugin.kubernetes.objects import ENCRYPTED, MALFORMED, PROTOBUF
from common.api.model import Json
from common.keys import escape
from common.units import exact

HEADER = f"{'REVISION':<16}   {'TIME':<27}   {'TYPE':<6}   {'BYTES':>7}   KEY"
Encoding = Literal["", "protobuf", "json", "encrypted"]


class Change(NamedTuple):
    """One write, without its value, because values are often secrets."""

    revision: int
    time: datetime
    type: str
    key: bytes
    size: int
    created: int = 0
    """The revision at which the key was created."""
    leased: bool = False
    encoding: Encoding = ""
    """How a Kubernetes API server has stored the value, if one has."""
    marked: datetime | None = None
    """When Kubernetes began to delete the object, which it writes into it first if there is anything to wait for."""
    timeline: str = ""
    """Set if its revision means this change only on that timeline."""

    def __str__(self) -> str:
        size = self.size if self.type == "PUT" else "-"
        return f"{self.revision:<16}   {exact(self.time)}   {self.type:<6}   {size:>7}   {escape(self.key)}"

    def dump(self) -> Json:
        position = {"revision": self.revision, "time": exact(self.time)}
        return position | {"type": self.type, "key": escape(self.key), "valueBytes": self.size}


def noting_gaps(log: Iterable[Segment], gaps: list[tuple[int, int]]) -> Iterator[Segment]:
    """Passes one timeline's segments on, and adds the first and last revision of each stretch that is missing."""
    reached = 0
    for segment in log:
        if 0 < reached < segment.first - 1:
            gaps.append((reached + 1, segment.first - 1))
        reached = max(reached, segment.last)
        yield segment


def read(location: Location, log: Iterable[Segment], needles: Sequence[bytes] = (b"",)) -> Iterator[Change]:
    for time, event in location.changes(log, needles):
        kv = event.kv
        value = kv.value
        yield Change(
            revision=kv.mod_revision,
            time=time,
            type="DELETE" if event.type else "PUT",
            key=kv.key,
            size=len(value),
            created=kv.create_revision,
            leased=bool(kv.lease),
            encoding=_encoding(value),
            marked=marked_at(value),
        )


def _encoding(value: bytes) -> Encoding:
    if value.startswith(PROTOBUF):
        return "protobuf"
    if value.startswith(ENCRYPTED):
        return "encrypted"
    return "json" if value.startswith(b"{") and b'"apiVersion":' in value and b'"uid":' in value else ""


def marked_at(value: bytes) -> datetime | None:
    """When the deletion of a stored Kubernetes object began. Its deletionTimestamp is the end of the grace period."""
    try:
        if value.startswith(PROTOBUF):
            stored = StoredObject.FromString(value[len(PROTOBUF) :]).object.metadata
            if stored.HasField("deletion_timestamp"):
                seconds = stored.deletion_timestamp.seconds - stored.deletion_grace_period_seconds
                return datetime.fromtimestamp(seconds, UTC)
        elif b'"deletionTimestamp"' in value and _encoding(value) == "json":
            metadata = json.loads(value)["metadata"]
            end = datetime.fromisoformat(metadata["deletionTimestamp"]).astimezone(UTC)
            return end - timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0))
    except MALFORMED:
        pass
    return None
