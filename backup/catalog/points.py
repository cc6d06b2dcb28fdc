"""What a person can type as a restore point."""

import re
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from backup.errors import BackupRefused
from common.api.record import SKIP_SAFETY_BACKUP
from common.api.requests import ACCEPT_LOSS, TIMELINE_OPTION, PointOptions

MAX_POINT = 2048  # an S3 key has up to 1,024 bytes
_FORMS = "latest, a backup's name, NAME+log, a time such as 2026-01-31T02:40:00Z, rev:N, s3://bucket/key or survivor"


class ObjectURL(NamedTuple):
    bucket: str
    key: str


class BackupName(NamedTuple):
    name: str
    with_log: bool = False


CatalogPoint = Literal["latest"] | BackupName | datetime | int
Point = CatalogPoint | Literal["survivor"] | ObjectURL


def parse_point(text: str) -> Point:
    """The point itself. PointOptions reads what may follow it."""
    text = text.partition("#")[0].strip()
    if len(text) > MAX_POINT:
        raise BackupRefused(f"a restore point has at most {MAX_POINT} characters, and this one has {len(text)}")
    text = PointOptions.parse(text).point
    if unknown := re.search(r"\s(--\S*)", text.partition("://")[0]):
        known = f"{TIMELINE_OPTION}=ID, {ACCEPT_LOSS} and, for a whole restore, {SKIP_SAFETY_BACKUP}"
        raise BackupRefused(f"{unknown[1]!r} is not an option of a point; those are {known}")
    if (word := text.lower()) in ("latest", "survivor"):
        return "latest" if word == "latest" else "survivor"
    if found := re.fullmatch(r"rev:\s*([0-9]{1,18})", word):
        return int(found[1])
    if found := re.fullmatch(r"(?:s3|azure)://([^/\s]+)/++(.*[^/])", text):
        return ObjectURL(found[1], found[2])
    if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
        try:
            time = datetime.fromisoformat(re.sub(r"(?<! ) ++(?=Z$|[+-][0-9:]+$)", "", text.upper().replace("UTC", "Z")))
            if time.tzinfo:
                return time.astimezone(UTC)
        except (ValueError, OverflowError):
            raise BackupRefused(f"{text!r} is not a valid time; write it like 2026-01-31T02:40:00Z") from None
        raise BackupRefused(f"the time {text!r} has no zone; add Z or an offset such as +02:00")
    if found := re.fullmatch(r"(?i)([\w.-]+)( ?\+ ?log)?", text):
        return BackupName(found[1], with_log=bool(found[2]))
    raise BackupRefused(f"{text!r} is not a restore point; give {_FORMS}")
