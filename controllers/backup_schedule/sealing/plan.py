"""The next action towards a seal. No I/O."""

from dataclasses import dataclass
from typing import Literal

from backup.format.layout import Reason
from common.api.cluster import Cluster
from common.api.record import Record, Seal

Cause = Literal["restore", "hibernation", "handover", "takeover"]
ATTEMPTS = 3
"""After this many, status shows the error, on which a hibernation goes on."""
_REASONS: dict[Cause, Reason] = {
    "restore": "safety",
    "hibernation": "hibernation",
    "handover": "handover",
    "takeover": "takeover",
}


@dataclass(frozen=True)
class ObservedState:
    """What one attempt has found so far."""

    token: str
    cause: Cause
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


def cause_of(record: Record) -> Cause:
    return (record.seal.cause if record.seal else "") or ("restore" if record.swap else "hibernation")


def next_action(observed: ObservedState) -> Action:
    if not observed.has_quorum:
        return Fail("there is no quorum")
    if observed.fenced and observed.cause != "takeover":
        return LiftFence()
    if not observed.has_timeline:
        return OpenTimeline()
    # A restore has its safety backup. The hash in this one also proves later that the woken data is the same,
    # and another site has little of the log to replay on it.
    if observed.cause in ("hibernation", "handover") and not observed.has_backup:
        return TakeBackup(_REASONS[observed.cause], (observed.token,))
    if not observed.shortfall:
        return ArchiveAndSeal()
    if observed.has_made_up:
        return Fail(observed.shortfall)
    return TakeBackup(_REASONS[observed.cause])
