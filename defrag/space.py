"""How full a cluster is."""

from dataclasses import dataclass

from common.members import quorum

NEAR = 0.8
"""From this share of the quota a member is rescued, if that gives back a share of WORTH."""
WORTH = 0.1
FULL = 0.9
_LARGEST_REQUEST = 1536 * 1024


@dataclass(frozen=True)
class Member:
    """A voter. The sizes of one that does not answer are zero."""

    name: str
    healthy: bool = True
    """It serves linearizable reads, which a member under NOSPACE does."""
    leads: bool = False
    size: int = 0
    in_use: int = 0
    quota: int = 0

    @property
    def reclaimable(self) -> int:
        return self.size - self.in_use

    @property
    def full(self) -> bool:
        return self.size >= FULL * self.quota > 0

    @property
    def bloated(self) -> bool:
        return self.size >= NEAR * self.quota > 0 and self.reclaimable >= WORTH * self.quota

    @property
    def has_room(self) -> bool:
        """Under a tiny quota one request can raise the alarm long before the member is full."""
        return not self.quota or not (self.full or self.quota - self.size < min(_LARGEST_REQUEST, self.quota / 2))


@dataclass(frozen=True)
class Space:
    members: tuple[Member, ...] = ()
    """Empty without a quorum."""
    alarmed: bool = False
    revision: int = 0
    volume: int = 0
    """The size of a member's volume; 0 when it has no limit."""

    @property
    def ill(self) -> list[str]:
        return [member.name for member in self.members if not member.healthy]

    @property
    def has_room(self) -> bool:
        return bool(self.members) and all(member.has_room for member in self.members)

    def fits_a_copy(self, member: Member) -> bool:
        """A defrag writes the live data to a second file. A tenth of the volume is left to the log."""
        return not self.volume or member.size + member.in_use <= 0.9 * self.volume

    def can_spare_one(self) -> bool:
        """One or two members never can, and there a defrag is a short pause."""
        voters = len(self.members)
        return not self.ill or voters - len(self.ill) - 1 >= quorum(voters)
