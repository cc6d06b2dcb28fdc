"""What every upload asks of the store: its own encryption, and Object Lock."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from common.api.spec import S3, ObjectLock
from common.errors import SpecError
from common.units import parse_duration

_ENCRYPTIONS = {"": "", "aes256": "AES256", "sse-s3": "AES256", "aws:kms": "aws:kms", "sse-kms": "aws:kms"}


@dataclass(frozen=True)
class Lock:
    mode: str
    duration: timedelta
    """For a restore point."""
    margin: timedelta = timedelta()
    """A point in the change log needs objects that are older than itself, by at most this much."""

    @property
    def span(self) -> timedelta:
        """For an object."""
        return self.duration + self.margin


@dataclass(frozen=True)
class Protection:
    encryption: str = ""
    kms_key: str = ""
    lock: Lock | None = None

    def locked_until(self, now: datetime) -> datetime | None:
        return now + self.lock.span if self.lock else None


def protection(s3: S3, field: str, continuous: bool) -> Protection:
    """Raises SpecError."""
    key, written = s3.kms_key_id.strip(), s3.server_side_encryption.strip()
    if (encryption := _ENCRYPTIONS.get(written.lower())) is None:
        raise SpecError(f"{field}.serverSideEncryption", f"{written!r} is not AES256 or aws:kms")
    if key and encryption == "AES256":
        raise SpecError(f"{field}.kmsKeyID", "AES256 uses no KMS key; remove it, or set serverSideEncryption: aws:kms")
    if not re.fullmatch("[!-~]*", key) or "://" in key:
        raise SpecError(f"{field}.kmsKeyID", "write the key's ID, its ARN, or alias/ and its alias")
    lock = lock_of(s3.object_lock, f"{field}.objectLock", continuous) if s3.object_lock else None
    return Protection("aws:kms" if key else encryption, key, lock)


def shortest(locks: Iterable[Lock | None]) -> Lock | None:
    """Backups that are taken often enough for this lock are so for the others."""
    return min(filter(None, locks), key=lambda lock: lock.duration, default=None)


def lock_of(spec: ObjectLock, field: str, continuous: bool) -> Lock:
    """Raises SpecError."""
    mode, duration = spec.mode.strip().upper(), parse_duration(spec.duration)
    if mode not in ("GOVERNANCE", "COMPLIANCE"):
        raise SpecError(f"{field}.mode", f"{spec.mode!r} is not Governance or Compliance")
    if not timedelta(hours=1) <= duration <= timedelta(days=3650):
        raise SpecError(f"{field}.duration", f"{spec.duration} is not from 1h to 3650d")
    return Lock(mode, duration, min(duration, timedelta(days=1)) * continuous)
