"""The next action towards a seal. No I/O."""

from dataclasses import dataclass

from backup.format.layout import Reason
from common.api.cluster import Cluster
from common.api.record import Seal

ATTEMPTS = 3
"""After this many, status shows the error, on which a hibernation goes on."""


@dataclass(frozen=True)
class ObservedState:
    """What one attempt has found so far."""

    token: str
    restoring: bool
    has_quorum: bool = True
    fenced: bool = False
    has_timeline: bool = False
    """The archiver has stopped, and the members' data has a timeline to go on."""
    has_backup: bool = False
    """One has been taken for this request."""
    shortfall: str = ""
    """Why the change log has not led from the timeline's newest backup to the present."""
    has_made_up: bool = False
    """A snapshot has been taken for such a shortfall."""


@dataclass(frozen=True)
class LiftFence:
    """An attempt that was cut short has left it."""


@dataclass(frozen=True)
class OpenTimeline:
    pass


@dataclass(frozen=True)
class TakeBackup:
    reason: Reason
    answers: tuple[str, ...] = ()


@dataclass(frozen=True)
class ArchiveAndSeal:
    pass


@dataclass(frozen=True)
class Fail:
    why: str


Action = LiftFence | OpenTimeline | TakeBackup | ArchiveAndSeal | Fail


def open_request(cluster: Cluster) -> Seal | None:
    asked = cluster.status.record.seal
    answer = cluster.status.sealed
    is_answered = asked and answer and answer.id == asked.id and answer.point
    return None if is_answered or cluster.spec.paused else asked


def next_action(observed: ObservedState) -> Action:
    if not observed.has_quorum:
        return Fail("there is no quorum")
    if observed.fenced:
        return LiftFence()
    if not observed.has_timeline:
        return OpenTimeline()
    # A restore has its safety backup. The hash in this one also proves later that the woken data is the same.
    if not observed.restoring and not observed.has_backup:
        return TakeBackup("hibernation", (observed.token,))
    if not observed.shortfall:
        return ArchiveAndSeal()
    if observed.has_made_up:
        return Fail(observed.shortfall)
    return TakeBackup("safety" if observed.restoring else "hibernation")
