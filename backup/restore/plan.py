"""All that a Pod needs to build one state, and what it answers. It holds presigned URLs, never S3 keys."""

import gzip
import hashlib
import zlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from backup.errors import BackupRefused
from backup.format.layout import FIRST_FORMAT, Count, Document, Fingerprint
from backup.restore.login import Login
from backup.store.port import Link
from common.api.requests import TIMELINE_OPTION

FILE = "plan"  # the key in the Secret
MAX_SIZE = 1000 * 2**10  # a Secret holds 1 MiB
MAX_UNPACKED = 16 * 2**20
_MAX_VALUES = 50_000  # two for each segment
_WHAT = "the restore's plan"


class Download(Document):
    key: str
    url: str = Field("", repr=False)


class Route(Document):
    """How a Pod reaches a store."""

    ca: str = Field("", repr=False)
    proxy: str = Field("", repr=False)


class Users(Document):
    """A later snapshot, which has the users, roles and state of authentication as they were at the point."""

    snapshot: Download
    size: int
    sha256: str


class KeyTarget(Document):
    """The serving cluster to which a restore of chosen keys writes."""

    request: str
    found: "RestorePlan"
    """The state before the restore, which undoes it. A key that has changed since then is left alone."""
    is_found_in_log: bool = False
    """`found` is no safety backup, but the change log after the point."""
    cluster_id: int
    epoch: str = ""
    """Of the data that is written to. `found` undoes nothing in other data."""
    room: int | None
    """The bytes that were left under the quota before the first attempt, if there is a quota and it is known."""
    is_retry: bool = False
    addresses: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    """For each address, the name that its certificate must have, if not that host."""
    ca: str = Field("", repr=False)
    certificate: str = Field("", repr=False)
    key: str = Field("", repr=False)
    passwords: tuple[str, ...] = Field((), repr=False)

    @property
    def undo(self) -> str:
        found = self.found
        return f"rev:{found.revision} {TIMELINE_OPTION}={found.timeline}" if self.is_found_in_log else found.backup


class KeyCounts(BaseModel):
    """How far a restore of chosen keys has come. status.restoreKeys describes the numbers."""

    revision: Count = 0
    total: Count = 0
    put: Count = 0
    deleted: Count = 0
    unchanged: Count = 0
    conflicts: Count = 0
    expired: Count = 0
    leased: Count = 0
    too_large: Count = 0
    examples: list[str] = Field(default_factory=list)
    """The first keys with a conflict."""
    is_complete: bool = False
    """Every key has been dealt with, so no write is in doubt."""

    def for_status(self) -> dict[str, int]:
        return self.model_dump(exclude={"examples", "is_complete"})


class RestorePlan(Document):
    format: int = FIRST_FORMAT
    id: str
    minor: str = Field(pattern=r"^[0-9]{1,4}\.[0-9]{1,4}$")
    """The minor version of etcd that must load the result."""
    snapshot: Download
    size: int = 0
    sha256: str = ""
    """`size` and `sha256` are unknown for an imported file."""
    segments: tuple[Download, ...] = ()
    log_size: Count = 0
    """The bytes of the segments, as they are stored."""
    revision: int = 0
    """Where the replay stops."""
    users: Users | None = None
    leases: Download | None = None
    """The observation that says which leases were still alive."""
    signed: float = Field(0, allow_inf_nan=False)
    """When the URLs were made."""
    ca: str = Field("", repr=False)
    proxy: str = Field("", repr=False)
    """The one that the controller uses for this store."""
    routes: dict[str, Route] = Field(default_factory=dict)
    """By the host in their URLs, for stores that are reached in another way than the snapshot's."""
    identities: tuple[str, ...] = Field((), repr=False)
    login: Login = Login()
    target: KeyTarget | None = None
    fingerprint: Fingerprint | None = None
    """What a drill compares the result with."""
    backup: str = ""
    timeline: str = ""
    highest_revision: Count = 0
    time: str = ""
    caveat: str = ""
    """The fields from `backup` to `caveat` are only for status."""
    folder: str = ""
    """The address of the folder that has the objects. It is empty for an imported file."""
    store: str = ""
    """The copy that a drill restores from."""
    accepts_loss: bool = False
    """The request accepts a state that is known to differ from its point."""
    may_extend: bool = False
    """A standby starts on it, so a short log is added to it without a compaction, which would be outage."""
    stand_in: str = ""
    """If no Job is to verify the plan: a random text in place of the checksum, so that all gates follow this plan."""
    checksum: str = Field("", alias="proven")
    """The checksum of the data that the Job has verified, or empty until then. A gate must build the same data."""
    verified_size: Count = 0
    """The bytes of that data."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.dump()).hexdigest()[:8]

    @property
    def source(self) -> str:
        return f"{self.backup} from the copy {self.store}" if self.store else self.backup

    def link(self, download: Download) -> Link:
        route = self.routes.get(host_of(download.url), self)
        return Link(download.key, download.url, route.ca, route.proxy)

    def pack(self) -> bytes:
        packed = gzip.compress(data := self.dump(), mtime=0)
        if len(packed) > MAX_SIZE or _is_excessive(data):
            raise BackupRefused(
                f"this point lies {len(self.segments)} segments after its backup, too many for one Secret"
            )
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """The input is untrusted, because a tenant can edit the Secret."""
        stream = zlib.decompressobj(wbits=31)
        try:
            data = stream.decompress(packed, MAX_UNPACKED + 1)
        except zlib.error as error:
            raise BackupRefused(f"{_WHAT} is damaged: {error}") from None
        if _is_excessive(data):
            raise BackupRefused(f"{_WHAT} unpacks to more than it may hold")
        if not stream.eof:
            raise BackupRefused(f"{_WHAT} is damaged: it is cut short")
        return cls.parse(data, _WHAT)

    @classmethod
    def mounted(cls, directory: Path) -> Self:
        return cls.unpack((directory / FILE).read_bytes())


def host_of(url: str) -> str:
    return url.partition("://")[2].partition("/")[0]


def _is_excessive(data: bytes) -> bool:
    """The time that parsing takes depends on the number of values."""
    return len(data) > MAX_UNPACKED or data.count(b",") > _MAX_VALUES


class VerifyResult(Document):
    """A Job's termination message."""

    format: int = FIRST_FORMAT
    plan: str = ""
    """The digest of the plan that it followed."""
    error: str = ""
    final: bool = False
    """The error is permanent: another attempt would fail in the same way."""
    revision: int = 0
    checksum: str = Field("", alias="proven")
    size: Count = 0
    """The bytes of the database, with the changes that were replayed."""
    keys: int = 0
    skipped_hash: bool = False
    """The source's hash was not compared, because it covers history that has been compacted."""
    seconds: float = 0
    counts: KeyCounts | None = None
    caveat: str = ""
