"""Where a cluster's keys begin, and whether a key stays there."""

import re
import unicodedata
from urllib.parse import unquote

MAX_KEY = 1024  # bytes, as in S3


def may_escape(path: str) -> bool:
    """Whether a path may lead out of its folder. S3 takes keys literally, but other stores and proxies resolve `..`."""
    if len(path) > MAX_KEY:
        return True
    while path != (plainer := unicodedata.normalize("NFKC", unquote(path))):
        path = plainer
    return any(re.fullmatch(r"[\s\0]*\.\.?[\s\0]*(;.*)?", part, re.DOTALL) for part in re.split(r"[/\\]", path))


def is_within(key: str, scope: str) -> bool:
    """`scope` is a folder, which ends with a slash or is the whole bucket, or else one key."""
    if scope and not scope.endswith("/"):
        return key == scope
    return key.startswith(scope) and not may_escape(key.removeprefix(scope))


def root_key(prefix: str, namespace: str, name: str) -> str:
    return "".join(f"{part}/" for part in (*prefix.strip().split("/"), namespace, name) if part)
