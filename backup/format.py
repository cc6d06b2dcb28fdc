"""What lies in the bucket, and under which names. docs/backup-format.md describes the same for people."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from backup.errors import Refusal

FORMAT = 1
MAX_MANIFEST = 64 * 2**10
_YEAR_1970 = datetime(1970, 1, 1, tzinfo=UTC)
_SEGMENT = re.compile(r"(?:.*/)?([^/]+)/changes/([0-9]{19})-([0-9]{19})-([0-9]{16})-([0-9]{16})\.log\.zst(?:\.age)?")

Reason = Literal["schedule", "request", "upgrade", "restore", "changes", "safety"]
Count = Annotated[int, Field(ge=0, lt=2**63)]


class Document(BaseModel):
    """JSON that outlives a release: fields that a later one adds are ignored, and a later format is refused."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, populate_by_name=True)

    @classmethod
    def parse(cls, data: bytes, what: str) -> Self:
        try:
            check_format(json.loads(data)["format"], what)
            return cls.model_validate_json(data)
        except ValidationError as error:
            first = error.errors()[0]
            raise Refusal(f"{what} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        except (ValueError, TypeError, KeyError, RecursionError):
            raise Refusal(f"{what} is damaged: it is not a JSON object with a format") from None

    def dump(self) -> bytes:
        return self.model_dump_json(by_alias=True, indent=1).encode()


class Fingerprint(Document):
    """What etcd's HashKV said. Two hashes compare only at the same two revisions."""

    revision: Count
    compacted: Count
    hash: Count

    @classmethod
    def of(cls, reply: Any, revision: int) -> Self:
        """etcd says -1 until its first compaction."""
        return cls(revision=revision, compacted=max(reply.compact_revision, 0), hash=reply.hash)


class Manifest(Document):
    """Written after its snapshot, which makes the backup exist."""

    format: int = FORMAT
    name: str
    file: str = Field(pattern=r"^[\w.-]+$")
    time: AwareDatetime
    reason: Reason | str
    answers: tuple[str, ...] = ()
    """Hashes of the requests that it was taken for."""
    epoch: str
    lineage: str
    parent: str = ""
    cluster_id: str = ""
    etcd_version: str = ""
    revision: Count
    revision_at_most: Count
    """etcd does not say which revision it streams: it is one from `revision` to this."""
    size: Count
    stored_size: Count
    sha256: str
    recipient: str = ""
    continuous: bool = False
    fingerprint: Fingerprint | None = None


@dataclass(frozen=True, slots=True)
class Segment:
    """A piece of the change log. Its key says all this, so a listing is enough to plan a restore."""

    key: str
    epoch: str
    first: int
    last: int
    start: datetime
    end: datetime
    size: int = 0

    @classmethod
    def from_key(cls, key: str, size: int) -> Self | None:
        found = _SEGMENT.fullmatch(key)
        if not found or int(found[2]) > int(found[3]):
            return None
        return cls(key, found[1], int(found[2]), int(found[3]), moment(int(found[4])), moment(int(found[5])), size)


def root_key(prefix: str, namespace: str, name: str) -> str:
    return "".join(f"{part}/" for part in (*prefix.strip().split("/"), namespace, name) if part)


def snapshot_key(root: str, epoch: str, file: str) -> str:
    return f"{root}{epoch}/snapshots/{file}"


def segment_key(root: str, epoch: str, first: int, last: int, start: int, end: int, suffix: str) -> str:
    return f"{root}{epoch}/changes/{first:019}-{last:019}-{start:016}-{end:016}.log{suffix}"


def backup_name(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y%m%d-%H%M%S-%f")


def moment(microseconds: int) -> datetime:
    return _YEAR_1970 + timedelta(microseconds=microseconds)


def check_format(number: object, what: str) -> None:
    if isinstance(number, int) and number > FORMAT:
        raise Refusal(f"{what} has format {number}, and this operator reads format {FORMAT}: upgrade the operator")
    if number != FORMAT:
        raise Refusal(f"{what} is damaged: it names no known format")
