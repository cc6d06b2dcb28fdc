"""How full a cluster is."""

import math
from dataclasses import dataclass

from common.etcd import wal
from common.etcd.members import quorum
from common.etcd.versions import Version, defrag_fix

NEAR = 0.8
"""A member is rescued from this share of a limit on, if a defrag would free at least WORTH of that limit."""
WORTH = 0.1
FULL = 0.9
_MINUTE_OF_WRITES = 2**30
_LOG = (wal.USUAL_FILES + 1) * wal.FILE_SIZE  # etcd keeps one more file ready


@dataclass(frozen=True)
class Member:
    """A voter. The sizes of one that does not answer are zero."""

    name: str
    healthy: bool = True
    """It serves linearizable reads, which a member under NOSPACE does."""
    is_leader: bool = False
    size: int = 0
    in_use: int = 0
    quota: int | None = 0
    """None if it is unknown."""
    volume: int = 0
    """The size of its volume. For this and the quota, 0 stands for no limit."""
    version: Version | None = None

    @property
    def capacity(self) -> float:
        """What the log leaves of the volume. Two copies of the default quota always fit."""
        return self.volume - max(0.1 * self.volume, min(_LOG, 0.4 * self.volume)) if self.volume else math.inf

    @property
    def overcommitted(self) -> bool:
        """The volume would be full before the quota raises an alarm."""
        return self.quota is not None and (self.quota or math.inf) > self.capacity

    @property
    def fits_a_copy(self) -> bool:
        """A defrag writes the live data to a second file."""
        return self.size + self.in_use <= self.capacity

    @property
    def reclaimable(self) -> int:
        return self.size - self.in_use

    @property
    def full(self) -> bool:
        return self.size >= FULL * (self.quota or 0) > 0

    @property
    def bloated(self) -> bool:
        """Near the quota, or near the size at which the volume has no room for a defrag any more."""
        limits = ((self.size, self.quota or math.inf), (self.size + self.in_use, self.capacity))
        return any(need >= NEAR * limit and self.reclaimable >= WORTH * limit for need, limit in limits)

    @property
    def has_room(self) -> bool:
        """Under a tiny quota one request can raise the alarm long before the member is full."""
        if not self.healthy:  # a rescue passes over it; if it is still full when it returns, it raises the alarm again
            return True
        if self.quota is None:  # only a rescue can tell
            return False
        return not self.quota or not (self.full or self.quota - self.size < min(wal.LARGEST_REQUEST, self.quota / 2))


@dataclass(frozen=True)
class Space:
    members: tuple[Member, ...] = ()
    """Empty without a quorum."""
    alarmed: bool = False
    revision: int = 0
    overcommitted: tuple[Member, ...] = ()
    """These are known even without a quorum, because a full volume may be why there is none."""

    @property
    def unhealthy(self) -> list[str]:
        return [member.name for member in self.members if not member.healthy]

    @property
    def has_room(self) -> bool:
        return bool(self.members) and all(member.has_room for member in self.members)

    @property
    def unknown_quota(self) -> list[str]:
        return [member.name for member in self.members if member.healthy and member.quota is None]

    @property
    def missing_fix(self) -> Version | None:
        """The release that the members need before a defragmentation is sure not to corrupt one."""
        fixes = (defrag_fix(member.version) for member in self.members if member.version)
        return max(filter(None, fixes), default=None)

    def has_gained_room(self, reclaimed: int) -> bool:
        """Where a quota is unknown, the size at which etcd raised the alarm stands in for it."""
        if not all(member.has_room or member.quota is None for member in self.members):
            return False
        size = sum(member.size for member in self.members)
        return bool(self.unknown_quota) and size < FULL * (size + reclaimed)

    @property
    def is_roomy(self) -> bool:
        """Every member is healthy, and could take a minute of heavy writes."""
        room = (min(m.quota or 0, m.capacity) - m.size if m.healthy else 0 for m in self.members)
        return not self.alarmed and min(room, default=0) >= _MINUTE_OF_WRITES

    @property
    def has_quorum(self) -> bool:
        """Without the members that are on their way out."""
        return len(self.members) - len(self.unhealthy) >= quorum(len(self.members))

    def can_spare_one(self) -> bool:
        """One or two members never can, and there a defrag is a short pause."""
        voters = len(self.members)
        return not self.unhealthy or voters - len(self.unhealthy) - 1 >= quorum(voters)
