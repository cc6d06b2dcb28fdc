"""Which disks are slow, and who should lead instead. No I/O.

Three things keep leadership from flapping: a disk must be slow for several samples in a row, the successor's must have
been fast for as many, and there is a long rest after each move.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from common.api.status import DisksStatus
from common.etcd.metrics import Reading

SLOW_SHARE = 0.1
"""A sample is slow if more of its fsyncs are."""
_IN_A_ROW = 3
_FEWEST_FSYNCS = 5
_REST = timedelta(minutes=30)


@dataclass(frozen=True)
class Disk:
    baseline: Reading
    """Where the present sample began."""
    slow_samples: int = 0
    """How many in a row, up to the last."""
    fast_samples: int = 0

    def after(self, reading: Reading) -> "Disk":
        """An idle member says nothing about its disk, so a sample lasts until it has enough fsyncs."""
        if reading.started != self.baseline.started:
            return replace(self, baseline=Reading(reading.member_id, reading.started)).after(reading)
        fsyncs = reading.fsyncs - self.baseline.fsyncs
        slow = fsyncs - (reading.fast_fsyncs - self.baseline.fast_fsyncs)
        if fsyncs < _FEWEST_FSYNCS:
            return self
        if slow > SLOW_SHARE * fsyncs:
            return Disk(reading, slow_samples=self.slow_samples + 1)
        return Disk(reading, fast_samples=self.fast_samples + 1)


@dataclass(frozen=True)
class Member:
    name: str
    id: str
    disk: Disk | None = None
    """None if its metrics cannot be read."""
    is_leader: bool = False
    can_lead: bool = False
    """It is a voter that serves linearizable reads."""
    raft_index: int = 0

    @property
    def stays_slow(self) -> bool:
        return self.disk is not None and self.disk.slow_samples >= _IN_A_ROW

    @property
    def stays_fast(self) -> bool:
        return self.disk is not None and self.disk.fast_samples >= _IN_A_ROW


@dataclass(frozen=True)
class ObservedState:
    now: datetime
    members: tuple[Member, ...]
    status: DisksStatus
    halted: bool = False

    @property
    def slow(self) -> list[Member]:
        """Status remembers them, so a new process does not call a slow disk healthy."""
        return [m for m in self.members if m.stays_slow or (m.id in self.status.slow and not m.stays_fast)]


@dataclass(frozen=True)
class MoveLeader:
    leader: str
    successor: str

    @property
    def why(self) -> str:
        return f"Moving leadership to {self.successor}, because the disk of {self.leader} stays slow."


def plan(observed: ObservedState) -> MoveLeader | None:
    moved = observed.status.leader_moved_time
    if observed.halted or (moved and observed.now < moved + _REST):
        return None
    leaders = [member for member in observed.members if member.is_leader]
    candidates = [member for member in observed.members if member.can_lead and member.stays_fast]
    if len(leaders) != 1 or not (leaders[0].stays_slow and candidates):
        return None
    # Writes are dropped until the successor has caught up.
    return MoveLeader(leaders[0].name, max(candidates, key=lambda member: member.raft_index).name)


def leader_changes(before: Mapping[str, Reading], after: Mapping[str, Reading]) -> int:
    """Between two rounds of readings. A member that has restarted would count the leader that it found."""
    pairs = ((before[id], after[id]) for id in before.keys() & after.keys())
    return max([0, *(new.leader_changes - old.leader_changes for old, new in pairs if new.started == old.started)])
