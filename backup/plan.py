"""All that a Pod needs to build one state, and what it answers. It holds presigned URLs, never S3 keys."""

import gzip
import hashlib
from pathlib import Path
from typing import Self

from pydantic import Field

from backup.errors import Refusal
from backup.format import FORMAT, Document, Fingerprint

FILE = "plan"  # the key in the Secret
MAX_SIZE = 1000 * 2**10  # a Secret holds 1 MiB


class Download(Document):
    key: str
    url: str = Field("", repr=False)


class Login(Document):
    """How the operator will get into the restored data, should that have authentication on."""

    password: str = Field("", repr=False)
    password_hash: str = Field("", repr=False)
    """Made once, so that all who follow the plan write the same bytes."""
    user: str = ""
    """The client certificate's common name."""


class Plan(Document):
    format: int = FORMAT
    id: str
    minor: str
    """The etcd that must load the result."""
    snapshot: Download
    size: int = 0
    sha256: str = ""
    """These two are unknown for a file that is imported."""
    segments: tuple[Download, ...] = ()
    revision: int = 0
    """Where the replay stops."""
    signed: float = 0
    """When the URLs were made."""
    ca: str = Field("", repr=False)
    identities: tuple[str, ...] = Field((), repr=False)
    login: Login = Login()
    fingerprint: Fingerprint | None = None
    """What a drill compares the result with."""
    backup: str = ""
    lineage: str = ""
    time: str = ""
    caveat: str = ""
    """These four are for status."""
    proven: str = ""
    """The checksum of the result that the Job has proven; a gate must arrive at the same."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.dump()).hexdigest()[:8]

    def pack(self) -> bytes:
        packed = gzip.compress(self.dump(), mtime=0)
        if len(packed) > MAX_SIZE:
            raise Refusal(f"this point lies {len(self.segments)} segments after its backup, too many for one Secret")
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls.parse(gzip.decompress(packed), "the restore's plan")

    @classmethod
    def mounted(cls, directory: Path) -> Self:
        return cls.unpack((directory / FILE).read_bytes())


class ProofResult(Document):
    """A Job's termination message."""

    format: int = FORMAT
    plan: str = ""
    """The digest of the plan that it followed."""
    error: str = ""
    final: bool = False
    """Another try would end the same."""
    revision: int = 0
    proven: str = ""
    keys: int = 0
    skipped_hash: bool = False
    """The source's hash was of history that is compacted."""
    seconds: float = 0
    caveat: str = ""
