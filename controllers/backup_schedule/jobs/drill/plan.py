"""Whether a drill runs now, and its next step. No I/O."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from backup.restore.plan import RestorePlan, VerifyResult
from common.cron import Schedule
from common.digest import digest
from controllers.backup_schedule.jobs import steps


@dataclass(frozen=True)
class ObservedState:
    now: datetime
    schedule: Schedule | None = None
    fault: str = ""
    """What is wrong with the schedule."""
    due: datetime | None = None
    has_backup: bool = False
    restoring: bool = False
    backoff: float = 0
    """The seconds until a drill that failed may be tried again."""
    has_slot: bool = True
    request: str = ""
    """The annotation's value, until that drill has ended."""
    is_annotated: bool = False
    """Without a schedule, the outcome of a request is shown for as long as its annotation stays."""
    backs_up: bool = True

    @property
    def is_overdue(self) -> bool:
        """Late by a whole slot of the schedule, but by no less than five minutes and no more than a Job may take."""
        if not (self.schedule and self.due):
            return False
        slot = self.schedule.next_after(self.due) - self.due
        return self.now > self.due + min(max(slot, timedelta(minutes=5)), timedelta(hours=2))


@dataclass(frozen=True)
class Disable:
    """The spec asks for no drills."""


@dataclass(frozen=True)
class Idle:
    why: str
    seconds: float | None = None


@dataclass(frozen=True)
class Wait:
    """A drill is due, and cannot go on yet."""

    why: str
    seconds: float


@dataclass(frozen=True)
class RunDrill:
    id: str
    schedule: Schedule | None
    request: str = ""


@dataclass(frozen=True)
class Refuse:
    request: str
    why: str


Action = Disable | Idle | Wait | RunDrill | Refuse


def plan(observed: ObservedState) -> Action:
    if observed.request and not observed.backs_up:
        return Refuse(observed.request, "there is no spec.backup, and so nothing to restore")
    if observed.request:
        return _when_free(observed, RunDrill(digest(observed.request), observed.schedule, observed.request))
    if not (observed.schedule or observed.fault or observed.is_annotated):
        return Disable()
    if not observed.schedule:
        return Idle(observed.fault or "No drill is scheduled.")
    if not observed.due:
        return Idle("Backups are suspended.")
    if observed.due > observed.now:
        return Idle("No drill is due.", (observed.due - observed.now).total_seconds())
    return _when_free(observed, RunDrill(observed.due.isoformat(), observed.schedule))


def _when_free(observed: ObservedState, run: RunDrill) -> Action:
    if observed.restoring or not observed.has_backup:
        return Idle("A restore is under way." if observed.restoring else "There is no backup yet.")
    if observed.backoff:
        return Wait("The last attempt failed.", observed.backoff)
    if not observed.has_slot:
        return Wait("Other clusters' drills have every slot.", 5)
    return run


@dataclass(frozen=True)
class Drill:
    """A drill that runs."""

    run: RunDrill
    plan: RestorePlan | None = None
    job: steps.JobState | None = None
    was_pruned: bool = False
    """The Job has failed, and its backup has gone from the bucket."""


@dataclass(frozen=True)
class Succeed:
    plan: RestorePlan
    result: VerifyResult


DrillAction = steps.MakePlan | steps.AwaitJob | Succeed


def next_step(drill: Drill) -> DrillAction | steps.Step:
    if not drill.plan or drill.was_pruned:
        return steps.MakePlan()
    failed = f"{drill.plan.source} does not restore"
    step = steps.follow(drill.plan, drill.job)
    if isinstance(step, steps.RetryJob):  # the next attempt takes the point that is newest then
        return steps.Fail(f"{failed}: {step.why}", final=False)
    if isinstance(step, VerifyResult):
        return steps.Fail(f"{failed}: {step.error}") if step.error else Succeed(drill.plan, step)
    return step
