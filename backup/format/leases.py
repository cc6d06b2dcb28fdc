"""The content of an observation: the leases that were alive. A lease that ends without keys leaves no event."""

import struct
from collections.abc import Set
from typing import NamedTuple

from backup.errors import BackupRefused
from backup.format.envelope import Keys
from backup.format.layout import FIRST_FORMAT, Observation, check_format
from backup.format.segments import Unsealed, seal

MAX_ALIVE = 2**21  # more than fit into one of etcd's replies
_MAGIC = b"etcd-leases\0"
_HEAD = struct.Struct(">12sII")  # magic, format, number of leases


class LiveLeases(NamedTuple):
    leases: frozenset[int]
    revision: int
    """Any lease that was in use up to this revision, and is not among them, has ended."""


def pack(leases: Set[int], keys: Keys) -> bytes:
    return seal([_HEAD.pack(_MAGIC, FIRST_FORMAT, len(leases)), struct.pack(f">{len(leases)}q", *sorted(leases))], keys)


def unpack(key: str, stored: bytes, keys: Keys) -> LiveLeases:
    source, observation = Unsealed(key, stored, keys), Observation.from_key(key)
    if observation and len(head := source.read(_HEAD.size)) == _HEAD.size and head.startswith(_MAGIC):
        _, number, count = _HEAD.unpack(head)
        check_format(number, key)
        if count <= MAX_ALIVE and len(table := source.read(8 * count + 1)) == 8 * count:
            return LiveLeases(frozenset(struct.unpack(f">{count}q", table)), observation.revision)
    raise BackupRefused(f"{key} is damaged: it is not a list of leases")
