"""Drives a plan and its Job: observe, plan and act until there is something to wait for, and back off after errors."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Generic, TypeVar

from backup.errors import BackupError, BackupRefused
from common.api.model import Json
from common.errors import OperatorError, PermanentError, SpecError
from common.etcd.errors import EtcdError
from common.kube.errors import ObjectRefused
from common.kube.lease import LeaseBusy
from controllers.backup_schedule.jobs import steps
from controllers.backup_schedule.jobs.runner import Runner

Observed = TypeVar("Observed")
Action = TypeVar("Action")
_MAX_ACTIONS = 8
_SOON = 0.5


class Pass(Enum):
    GOES_ON = auto()


Next = float | None | Pass
"""After an action the pass goes on, or it ends with the seconds until the next."""


@dataclass(frozen=True)
class Driver(Generic[Observed, Action]):
    observe: Callable[[Runner], Awaitable[Observed]]
    plan: Callable[[Observed], Action | steps.Step | None]
    act: Callable[[Runner, Observed, Action], Awaitable[Next]]
    debug_fields: Callable[[Observed], Json]
    on_refusal: Callable[[Runner, PermanentError], Awaitable[None]]
    on_failure: Callable[[Runner, OperatorError], Awaitable[None]]
    """For an error that the next attempt may not meet."""
    on_busy: Callable[[Runner, str], Awaitable[None]] | None = None
    """For a safety backup that has to wait for the Lease."""

    async def run(self, runner: Runner) -> float | None:
        """Returns the seconds until the next pass."""
        clock = runner.ctx.clock
        if runner.backoff.remaining(clock):
            return runner.backoff.remaining(clock)
        try:
            return await self._advance(runner)
        except LeaseBusy as busy:
            if self.on_busy:
                await self.on_busy(runner, f"The safety backup is held up: {busy}.")
            raise
        except (BackupRefused, SpecError) as error:
            await self.on_refusal(runner, error)
        except (BackupError, EtcdError, ObjectRefused) as error:
            await self.on_failure(runner, error)
        return runner.backoff.fail(clock)

    async def _advance(self, runner: Runner) -> float | None:
        for _ in range(_MAX_ACTIONS):
            observed = await self.observe(runner)
            action = self.plan(observed)
            runner.ctx.explain(action, partial(self.debug_fields, observed))
            if action is None:
                return None
            if isinstance(action, steps.Step):
                after = await _take(runner, action)
            else:
                after = await self.act(runner, observed, action)
            if after is not Pass.GOES_ON:
                return after
        return _SOON


async def _take(runner: Runner, step: steps.Step) -> Next:
    match step:
        case steps.StartJob():
            await runner.start(step.plan)
            return Pass.GOES_ON
        case steps.RestartJob():
            await runner.save(step.plan)
            await runner.stop()
            return _SOON
        case steps.Fail():
            raise BackupRefused(step.why) if step.final else BackupError(step.why)
