"""Where a cluster's keys begin, and whether a key stays there."""

import re
import unicodedata
from urllib.parse import unquote

MAX_KEY = 1024  # bytes, as in S3


def may_climb(path: str) -> bool:
    """To S3 a key is text, but other stores and the proxies before them decode it, tidy it and follow its dots."""
    if len(path) > MAX_KEY:
        return True
    while path != (plainer := unicodedata.normalize("NFKC", unquote(path))):
        path = plainer
    return any(re.fullmatch(r"[\s\0]*\.\.?[\s\0]*(;.*)?", part, re.DOTALL) for part in re.split(r"[/\\]", path))


def is_within(key: str, place: str) -> bool:
    """`place` is a folder, which ends with a slash or is the whole bucket, or else one key."""
    if place and not place.endswith("/"):
        return key == place
    return key.startswith(place) and not may_climb(key.removeprefix(place))


def root_key(prefix: str, namespace: str, name: str) -> str:
    return "".join(f"{part}/" for part in (*prefix.strip().split("/"), namespace, name) if part)
