"""What a member's /metrics says of its disk, of elections and of its peers."""

import re
from dataclasses import dataclass
from typing import Self

SLOW_FSYNC = 0.128
"""Seconds. It is the first bound of etcd's histogram above the 100 ms between two heartbeats."""
_SERIES = {
    "fsyncs": "etcd_disk_wal_fsync_duration_seconds_count",
    "fast_fsyncs": f'etcd_disk_wal_fsync_duration_seconds_bucket{{le="{SLOW_FSYNC}"}}',
    "leader_changes": "etcd_server_leader_changes_seen_total",
    "started": "process_start_time_seconds",
}
_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?(?:e\+[0-9]{1,2})?"


@dataclass(frozen=True)
class Reading:
    """The counts are since the process started."""

    member_id: str
    started: int
    fsyncs: int = 0
    fast_fsyncs: int = 0
    leader_changes: int = 0

    @classmethod
    def parse(cls, page: str) -> Self | None:
        """None unless the page has all of it."""
        member = re.search(r'\netcd_server_id\{server_id="([0-9a-f]{1,16})"\}', page)
        found = {field: re.search(rf"\n{re.escape(series)} ({_NUMBER})\n", page) for field, series in _SERIES.items()}
        numbers = {field: int(float(match[1])) for field, match in found.items() if match}
        return cls(member[1], **numbers) if member and len(numbers) == len(_SERIES) else None


def active_peers(page: str) -> set[frozenset[str]]:
    """The pairs of member IDs between which this member has a connection."""
    pattern = r'\netcd_network_active_peers\{Local="([0-9a-f]{1,16})",Remote="([0-9a-f]{1,16})"\} 1(?=\n)'
    return set(map(frozenset, re.findall(pattern, page)))
