"""Reads the saved plan of a restore, and its Job."""

from dataclasses import dataclass, field

from common.api.record import Restore
from common.backoff import Backoff
from controllers.backup_schedule.jobs.restore.plan import ObservedState
from controllers.backup_schedule.jobs.runner import Runner
from controllers.backup_schedule.source import minor_of
from controllers.runtime.logins import todays_login


@dataclass
class Memory:
    backoff: Backoff = field(default_factory=lambda: Backoff(2, 30))
    warned_of: str = ""
    """The restore for which an Event has said that it has no safety backup."""


async def observe(restore: Restore, runner: Runner) -> ObservedState:
    ctx = runner.ctx
    plan = await runner.load(restore.id)
    # Until the members are held, a change of the version or of the login needs a new plan.
    if plan and restore.phase == "Preparing":
        login = await todays_login(ctx, ctx.cluster.status.record, restore.id)
        plan = plan if (plan.minor, plan.login) == (minor_of(ctx), login) else None
    answer = ctx.cluster.status.prepared
    return ObservedState(
        now=ctx.clock.now(),
        restore=restore,
        epoch=ctx.cluster.status.record.epoch,
        answer=answer if answer and answer.id == restore.id else None,
        plan=plan,
        job=await runner.job_state(plan) if plan and not plan.checksum else None,
        has_warned=ctx.state(Memory).warned_of == restore.id or bool(ctx.cluster.status.record.standby),
    )
