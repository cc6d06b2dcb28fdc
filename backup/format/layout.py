"""What the bucket holds, and under which names. docs/backup-format.md describes the same for people."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from backup.errors import BackupRefused

FORMAT = 2
FIRST_FORMAT = 1
"""Segments, observations and plans have not changed since, so they keep this number."""
MAX_MANIFEST = 64 * 2**10
_YEAR_1970 = datetime(1970, 1, 1, tzinfo=UTC)
_SEGMENT = re.compile(
    r"(?:.*/)?([^/]+)/changes/([0-9]{19})-([0-9]{19})-([0-9]{16})-([0-9]{16})(\.late)?\.log\.zst(?:\.age)?"
)
_OBSERVATION = re.compile(
    r"(?:.*/)?[^/]+/observations/([0-9]{16})-([0-9]{16})-([0-9]{19})-([0-9]{1,20}-on|[0-9]{1,20}-off|unknown)"
    r"\.zst(?:\.age)?"
)
UNKNOWN = "unknown"
"""Stands for the state of authentication when etcd did not report it."""

Reason = Literal[
    "schedule",
    "request",
    "upgrade",
    "restore",
    "changes",
    "safety",
    "fork",
    "timeline",
    "hibernation",
    "handover",
    "takeover",
    "key",
    "auth",
    "lock",
    "retry",
]
Count = Annotated[int, Field(ge=0, lt=2**63)]
# A tenant can write to its bucket, so whatever a manifest holds is short, and no part of a key leads upwards.
Word = Annotated[str, Field(max_length=128)]
KeyPart = Annotated[str, Field(max_length=160, pattern=r"^\w[\w.-]*$")]


def _plausible(time: datetime) -> datetime:
    if not 1970 < time.year < 2286:  # the microseconds in a key have 16 digits
        raise ValueError("it is out of range")
    return time


Time = Annotated[AwareDatetime, AfterValidator(_plausible)]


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
            raise BackupRefused(f"{what} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        except (ValueError, TypeError, KeyError, RecursionError):
            raise BackupRefused(f"{what} is damaged: it is not a JSON object with a format") from None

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
    name: KeyPart
    file: KeyPart
    time: Time
    reason: Word
    answers: tuple[Word, ...] = Field((), max_length=8)
    """Hashes of the requests that it was taken for."""
    timeline: KeyPart
    cluster_id: Word = ""
    etcd_version: Word = ""
    revision: Count
    revision_at_most: Count
    """etcd does not say which revision it streams: it is one from `revision` to this."""
    size: Count
    stored_size: Count
    sha256: Word
    recipient: Word = ""
    continuous: bool = False
    fingerprint: Fingerprint | None = None
    lagging: bool = False
    """Its member had no quorum and was behind the bucket, so it is unknown which history this backup belongs to."""
    auth: Word = ""
    """See `auth_state`. Empty if the operator that took it did not follow users and roles."""
    leases: Count | None = None
    """How many leases there were."""
    locked_until: Time | None = None
    """Object Lock keeps it at least this long."""


@dataclass(frozen=True, slots=True)
class Segment:
    """A piece of the change log. Its key says all this, so a listing is enough to plan a restore."""

    key: str
    timeline: str
    first: int
    last: int
    start: datetime
    end: datetime
    size: int = 0
    late: bool = False
    """Its changes were read from a backlog. They were made at unknown times between `start` and `end`."""

    @classmethod
    def from_key(cls, key: str, size: int) -> Self | None:
        found = _SEGMENT.fullmatch(key)
        if not found or int(found[2]) > int(found[3]):
            return None
        start, end = moment(int(found[4])), moment(int(found[5]))
        return cls(key, found[1], int(found[2]), int(found[3]), start, end, size, late=bool(found[6]))


@dataclass(frozen=True, slots=True)
class Observation:
    """What no event carries: the state of authentication and, in the object itself, which leases are alive."""

    key: str
    time: datetime
    unchanged_until: datetime
    """When authentication was last seen in the state of the previous observation."""
    revision: int
    auth: str

    @classmethod
    def from_key(cls, key: str) -> Self | None:
        found = _OBSERVATION.fullmatch(key)
        return cls(key, moment(int(found[1])), moment(int(found[2])), int(found[3]), found[4]) if found else None


def auth_state(reply: Any) -> str:
    """From etcd's AuthStatus. Its revision counts each change to users and roles, but not enabling authentication."""
    return f"{reply.authRevision}-{'on' if reply.enabled else 'off'}"


def is_known(auth: str) -> bool:
    return auth not in ("", UNKNOWN)


def snapshot_key(root: str, timeline: str, file: str) -> str:
    return f"{root}{timeline}/snapshots/{file}"


def segment_key(
    root: str, timeline: str, first: int, last: int, start: int, end: int, suffix: str, late: bool = False
) -> str:
    return f"{root}{timeline}/changes/{first:019}-{last:019}-{start:016}-{end:016}{'.late' * late}.log{suffix}"


def observation_key(root: str, timeline: str, time: int, unchanged: int, revision: int, auth: str, suffix: str) -> str:
    return f"{root}{timeline}/observations/{time:016}-{unchanged:016}-{revision:019}-{auth}{suffix}"


def backup_name(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y%m%d-%H%M%S-%f")


def time_of(name: str) -> datetime | None:
    """The reverse of `backup_name`."""
    try:
        found = re.fullmatch(r"([0-9]{8})-([0-9]{6})-([0-9]{6})", name)
        return _plausible(datetime.fromisoformat(f"{found[1]}T{found[2]}.{found[3]}Z")) if found else None
    except ValueError:
        return None


def moment(microseconds: int) -> datetime:
    return _YEAR_1970 + timedelta(microseconds=microseconds)


def microseconds(time: datetime) -> int:
    return (time - _YEAR_1970) // timedelta(microseconds=1)


def check_format(number: object, what: str) -> None:
    if isinstance(number, int) and number > FORMAT:
        raise BackupRefused(
            f"{what} has format {number}, and this operator reads format {FORMAT}: upgrade the operator"
        )
    if number not in (FIRST_FORMAT, FORMAT):
        raise BackupRefused(f"{what} is damaged: it names no known format")
