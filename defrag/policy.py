"""The next step, from what is observed and what status remembers. No I/O.

A run visits each member at most once, one at a time, and the leader last. Only an alarm, under which no write
succeeds anyway, is worth stalling a member that the quorum needs. A member gets its turn only once it serves
linearizable reads, so no snapshot from the leader is on its way to it.
Only an alarm leads to compaction, and only new revisions lead to another, so a full cluster causes no loop.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from common.api.status import DefragRun, DefragStatus
from common.backoff import Backoff
from common.units import format_bytes
from defrag.space import Member, Space

LOG_WAIT = timedelta(seconds=20)
MOVING_LOG_WAIT = timedelta(seconds=35)
"""Noticing the alarm and three members' turns take the rest of a minute."""
RECOVERY_WAIT = timedelta(minutes=5)
"""Under an alarm, a member that has not come back from its turn then counts as down."""
ATTEMPTS = 3
_RETRY = Backoff(5, 3600, factor=4)
LONG_STALL = 64 * 1024**2
"""A leader renews no lease during its defrag, but a move can cost one write its timeout. From this size, move."""


@dataclass(frozen=True)
class ObservedState:
    now: datetime
    space: Space
    status: DefragStatus
    request: str = ""
    due: bool = False
    """A slot of the schedule has come."""
    min_reclaim: int = 0
    halted: str = ""
    """Why nothing at all may be done."""
    rescues: bool = True
    """False for members that someone else runs, unless the spec has a defrag section."""
    changing: bool = False
    archived: int | None = None
    """How far the change log has come, if there is one."""
    slow_disks: frozenset[str] = frozenset()
    """These members are the last to get leadership."""


@dataclass(frozen=True)
class Wait:
    why: str


@dataclass(frozen=True)
class Defragment:
    member: str
    compact_to: int = 0
    transferee: str = ""
    """Who takes over leadership first."""


@dataclass(frozen=True)
class Compact:
    member: str


@dataclass(frozen=True)
class DisarmAlarm:
    pass


@dataclass(frozen=True)
class Finish:
    pass


Step = Wait | Compact | Defragment | DisarmAlarm | Finish


def current_run(observed: ObservedState) -> DefragRun | None:
    """The most urgent run that is called for: the one in status if that is it, else a new one."""
    space = observed.space
    status = observed.status
    run = status.run
    ongoing = run.cause if run else None
    # Without a quorum nothing is known about space, and a rescue keeps its place.
    if run and run.is_rescue and not space.members:
        return run
    # Keys that are deleted while a rescue has no room for a copy count only after another compaction.
    if run and run.compacted and space.revision > run.revision and not all(m.fits_a_copy for m in space.members):
        rest = rest_until(run, observed.now)
        run = run.model_copy(update={"revision": space.revision, "compacted": [], "retry_time": rest})
    has_new_writes = space.revision > status.full_revision and observed.now >= (status.full_until or observed.now)
    # The last member's defrag makes the room that ends the alarm, and the run must still be closed.
    if observed.rescues and (ongoing == "Alarm" or (space.alarmed and (has_new_writes or space.has_room))):
        wanted = DefragRun(cause="Alarm", since=observed.now, revision=space.revision, archived=observed.archived or 0)
    elif observed.rescues and (ongoing == "Quota" or any(m.healthy and m.bloated for m in space.members)):
        wanted = DefragRun(cause="Quota", since=observed.now)
    elif observed.request:
        wanted = DefragRun(cause="Request", since=observed.now, request=observed.request)
    elif observed.due and not space.missing_fix:
        wanted = DefragRun(cause="Schedule", since=observed.now)
    else:
        return None
    if run and (run.cause, run.request) == (wanted.cause, wanted.request):
        return run
    return wanted.model_copy(update={"member": run.member}) if run else wanted


def next_step(observed: ObservedState, run: DefragRun) -> Step:
    space = observed.space
    if observed.halted or not space.members:
        return Wait(observed.halted or "the cluster has no quorum")
    if run.cause == "Alarm" and (space.has_room or not space.alarmed):
        return DisarmAlarm() if space.alarmed else Finish()
    if not run.is_rescue:
        if run.failures >= ATTEMPTS:
            return Finish()
        if observed.changing or space.unhealthy:
            return Wait("the cluster is changing" if observed.changing else f"{space.unhealthy[0]} is not healthy")
    # A call that timed out, or whose caller died, goes on inside the member.
    is_given_up = run.cause == "Alarm" and observed.now >= (run.retry_time or run.since) + RECOVERY_WAIT
    if run.member in space.unhealthy and not is_given_up:
        return Wait(f"{run.member} has not recovered from its defragmentation")
    left = [m for m in space.members if m.healthy and m.name not in run.done and _needs(m, run, observed.min_reclaim)]
    if not left:
        return DisarmAlarm() if run.cause == "Alarm" and space.has_gained_room(run.reclaimed_bytes) else Finish()
    member = min(left, key=lambda member: (member.is_leader, member.name))
    if not (space.can_spare_one() or (run.cause == "Alarm" and space.has_quorum)):
        return Wait(f"{space.unhealthy[0]} is not healthy, and the quorum cannot spare another member")
    if run.retry_time and observed.now < run.retry_time:
        return Wait("the last attempt failed" if run.error else "the last compaction made too little room")
    limit = LOG_WAIT if observed.archived == run.archived else MOVING_LOG_WAIT
    if observed.archived is not None and observed.archived < run.revision and observed.now < run.since + limit:
        return Wait(f"the change log has yet to reach revision {run.revision}")
    if not member.fits_a_copy:
        if run.cause == "Alarm" and member.name not in run.compacted:  # until then `in_use` counts history
            return Compact(member.name)
        volume = format_bytes(member.volume)
        return Wait(f"a volume of {volume} has no room for a copy of {member.name}'s data; raise spec.storage.size")
    candidates = [other.name for other in space.members if other.healthy and other is not member]
    candidates.sort(key=lambda name: name in observed.slow_disks)
    moves = candidates and member.is_leader and member.in_use >= LONG_STALL
    return Defragment(member.name, run.revision, candidates[0] if moves else "")


def _needs(member: Member, run: DefragRun, min_reclaim: int) -> bool:
    match run.cause:
        case "Alarm":
            # Whatever `in_use` says: it counts history, and pages that are half empty.
            return not member.has_room
        case "Quota":
            return member.bloated
        case "Request":
            return True
        case "Schedule":
            return member.reclaimable >= min_reclaim


def after_success(run: DefragRun, reclaimed: int, seconds: float) -> DefragRun:
    sums = {"reclaimed_bytes": run.reclaimed_bytes + reclaimed, "busy_seconds": run.busy_seconds + round(seconds)}
    cleared = {"member": "", "failures": 0, "error": "", "retry_time": None}
    return run.model_copy(update={"done": [*run.done, run.member], **sums, **cleared})


def after_failure(run: DefragRun, error: str, now: datetime) -> DefragRun:
    """Each attempt stalls a member, so they grow further apart."""
    pause = timedelta(seconds=_RETRY.delay(run.failures + 1))
    return run.model_copy(update={"failures": run.failures + 1, "error": error, "retry_time": now + pause})


def rest_until(run: DefragRun, now: datetime) -> datetime:
    """After a rescue that made no room. Expiring leases bring new revisions all the time, but little space."""
    return now + timedelta(seconds=max(10, run.busy_seconds * 10))


def is_overdue(run: DefragRun, now: datetime) -> bool:
    return now - run.since > timedelta(minutes=5 if run.is_rescue else 60)
