"""The flags that keep etcd's write-ahead log within a share of its volume.

etcd lets go of the log only at a snapshot, which it takes after a number of entries, however large they are.
"""

LARGEST_REQUEST = 1536 * 1024
FILE_SIZE = 64 * 10**6
USUAL_FILES = 5
_FEWEST_ENTRIES = 100
_USUAL_ENTRIES = 10_000


def snapshot_count(volume: int) -> int:
    """So many of the largest requests fill a quarter of the volume."""
    return min(max(volume // 4 // LARGEST_REQUEST, _FEWEST_ENTRIES), _USUAL_ENTRIES)


def max_wals(volume: int) -> int:
    """How many files etcd keeps although it may not need them. It never deletes one that it needs."""
    return min(max(volume // 8 // FILE_SIZE, 1), USUAL_FILES)
