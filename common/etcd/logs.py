"""Reads the log of an etcd that has exited, and tells whether its data is to blame."""

import json
import re

WIPED = "cannot fetch cluster info from peer urls"
DIVERGED = "found data inconsistency with peers"
INCOMPATIBLE = "incompatible with current running cluster"
TOO_OLD = "server version is lower than determined cluster version"
_SEARCHED = 2**15
# A tenant writes the log, so no pattern may search to the end of a line and then fail.
_DAMAGE = re.compile(
    "|".join(
        (
            WIPED,
            DIVERGED,
            "crc mismatch",
            "max entry size limit exceeded",
            "wal: ((file|snapshot) not found|slice bounds out of range|snapshot mismatch)",
            "file sequence numbers .{0,300} do not increase",
            "does not match with snapshot",
            "range failed to find revision pair",
            "walpb: .*",
            r'proto:\s.{0,300}(illegal|wrong|unexpected|cannot parse|integer overflow|negative length|wiretype)[^"]*',
            "failed to find database snapshot file",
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
# etcd "repairs" a log whose first records are damaged by cutting it off there. Its panic then does not name the cause.
_EMPTIED_LOG = re.compile('"msg":"restarting local member".{0,100}"commit-index":0}')
_ENVIRONMENT_ERRORS = re.compile("permission denied|read-only file system|cannot allocate|too many open files")
# These can be mere warnings, before a fatal line that blames the data.
_DISK_FULL = re.compile("no space left|disk quota exceeded")
_DISK_TROUBLE = re.compile(f"{_DISK_FULL.pattern}|input/output error|stale (NFS )?file handle")
_FATAL = re.compile(
    r'"level":"(fatal|panic)"|\t(fatal|panic)\t|^panic: |^unexpected fault|^fatal error|does not start on this data'
)


def fatal_lines(log: str) -> list[str]:
    return [line for line in log.splitlines() if _FATAL.search(line)]


def message_of(line: str) -> str:
    """The message and the error of a line of etcd's JSON log. Any other line stays as it is."""
    try:
        entry = json.loads(line)
        words = ": ".join(str(entry[key]) for key in ("msg", "error") if key in entry)
        return words.encode(errors="replace").decode()
    except (ValueError, TypeError, RecursionError):
        return line


def blames_a_full_disk(log: str) -> bool:
    return bool(fatal_lines(log) and _DISK_FULL.search(log))


def corruption_in(log: str) -> str:
    """The words that show the data to be lost or corrupt. Empty when there is any other explanation."""
    words = "\n".join(fatal_lines(log))
    if not words or _ENVIRONMENT_ERRORS.search(words) or _DISK_TROUBLE.search(log):
        return ""
    if found := _DAMAGE.search(words[:_SEARCHED]):
        return found[0][:100]
    return "the write-ahead log has lost its entries" if _EMPTIED_LOG.search(log) else ""
