"""Tells from the last words of an etcd that has exited whether its data is to blame."""

import re

WIPED = "cannot fetch cluster info from peer urls"
DIVERGED = "found data inconsistency with peers"
_DAMAGE = re.compile(
    "|".join(
        (
            WIPED,
            DIVERGED,
            "crc mismatch",
            "max entry size limit exceeded",
            "wal: (file|snapshot) not found",
            "walpb: .*",
            'proto: .*(illegal|wrong|unexpected|cannot parse)[^"]*',
            "failed to find database snapshot file",
            "failed to recover v3 backend",
            "failed to unmarshal mvccpb.KeyValue",
            "invalid database",
            "checksum error",
            "file size too small",
            "freepages: failed",
            "assertion failed: Page",
            "invalid page type",
            r"page \d+ already freed",
            "unexpected fault address",
            r"tocommit\(\d+\) is out of range",
        )
    )
)
_SURROUNDINGS = re.compile("no space left|permission denied|read-only file system|cannot allocate|too many open files")
_LAST_WORDS = re.compile(r'"level":"(fatal|panic)"|^panic: |^unexpected fault|^fatal error|does not start on this data')


def last_words(log: str) -> list[str]:
    return [line for line in log.splitlines() if _LAST_WORDS.search(line)]


def damage_in(log: str) -> str:
    """The words that prove the data lost or corrupt. Empty when there is any other explanation."""
    words = "\n".join(last_words(log))
    found = _DAMAGE.search(words)
    return found[0][:100] if found and not _SURROUNDINGS.search(words) else ""
