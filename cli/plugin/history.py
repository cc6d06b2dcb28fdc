"""Reads a stretch of the change log."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from backup.catalog.location import Location
from backup.format.layout import Segment
from common.api.model import Json
from common.keys import escape
from common.units import exact

HEADER = f"{'REVISION':<16}   {'TIME':<27}   {'TYPE':<6}   {'BYTES':>7}   KEY"
Encoding = Literal["", "protobuf", "json", "encrypted"]

# The numbers of the fields in Kubernetes' messages runtime.Unknown, any object, ObjectMeta and Time.
_OBJECT = 2
_METADATA = 1
_DELETION_TIMESTAMP = 9
_GRACE_PERIOD = 10
_SECONDS = 1


@dataclass(frozen=True)
class Change:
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


def read(location: Location, log: Iterable[Segment]) -> Iterator[Change]:
    for time, event in location.changes(log):
        kv = event.kv
        yield Change(
            revision=kv.mod_revision,
            time=time,
            type="DELETE" if event.type else "PUT",
            key=kv.key,
            size=len(kv.value),
            created=kv.create_revision,
            leased=bool(kv.lease),
            encoding=_encoding(kv.value),
            marked=marked_at(kv.value),
        )


def _encoding(value: bytes) -> Encoding:
    if value.startswith(b"k8s\0"):
        return "protobuf"
    if value.startswith(b"k8s:enc:"):
        return "encrypted"
    return "json" if value.startswith(b"{") and b'"apiVersion":' in value and b'"uid":' in value else ""


def marked_at(value: bytes) -> datetime | None:
    """When the deletion of a stored Kubernetes object began. Its deletionTimestamp is the end of the grace period."""
    encoding = _encoding(value)
    # Any client can write a value that only looks like an object.
    with suppress(DecodeError, LookupError, TypeError, ValueError, OverflowError, OSError, RecursionError):
        if encoding == "json" and b'"deletionTimestamp"' in value:
            metadata = json.loads(value)["metadata"]
            end = datetime.fromisoformat(metadata["deletionTimestamp"]).astimezone(UTC)
            return end - timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0))
        if encoding == "protobuf":
            metadata = _fields(_fields(_fields(value[4:])[_OBJECT])[_METADATA])
            seconds = _fields(metadata[_DELETION_TIMESTAMP])[_SECONDS]
            return datetime.fromtimestamp(seconds - metadata.get(_GRACE_PERIOD, 0), UTC)
    return None


def _fields(message: bytes) -> dict[int, Any]:
    fields = UnknownFieldSet(Empty.FromString(message))
    return {fields[index].field_number: fields[index].data for index in range(len(fields))}
