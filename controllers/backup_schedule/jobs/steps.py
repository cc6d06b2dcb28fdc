"""The steps that every plan takes, from its making to its Job's result. No I/O."""

from dataclasses import dataclass

from backup.restore.plan import RestorePlan, VerifyResult


@dataclass(frozen=True)
class Running:
    waits_for: str


@dataclass(frozen=True)
class Lost:
    """The Job has lost its Pod or its node, which says nothing about the plan."""


JobState = Running | Lost | VerifyResult


@dataclass(frozen=True)
class MakePlan:
    pass


@dataclass(frozen=True)
class StartJob:
    plan: RestorePlan


@dataclass(frozen=True)
class AwaitJob:
    why: str


@dataclass(frozen=True)
class RestartJob:
    """Save the plan, and delete the Job that was lost."""

    plan: RestorePlan


@dataclass(frozen=True)
class RetryJob:
    """The point stays as it was fixed. New URLs make it another plan, which gets another Job."""

    plan: RestorePlan
    why: str


@dataclass(frozen=True)
class Fail:
    why: str
    final: bool = True
    """Another attempt would fail in the same way."""


Step = StartJob | RestartJob | Fail
"""What the driver carries out itself, because it is the same for every loop."""


def follow(plan: RestorePlan, job: JobState | None) -> StartJob | AwaitJob | RestartJob | RetryJob | VerifyResult:
    """The next step, or a result that no other attempt would change."""
    match job:
        case None:
            return StartJob(plan)
        case Running():
            return AwaitJob(job.waits_for)
        case Lost():
            return RestartJob(plan)
        case VerifyResult():
            return RetryJob(plan, job.error) if job.error and not job.final else job
