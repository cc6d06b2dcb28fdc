"""Carries out one action. Whatever disturbs a member is planned again under the maintenance Lease."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import assert_never

from common.api.model import Json
from common.api.status import DefragRun, DefragStatus
from common.etcd.errors import EtcdError
from common.kube.lease import LeaseBusy, Priority
from common.units import format_bytes
from controllers.defrag_schedule import plan, service, status
from controllers.defrag_schedule.observe import Observation, defrag_slot, observe, observe_surroundings, own_budget
from controllers.runtime import budget
from controllers.runtime.context import Context
from defrag import calls, policy


async def act(ctx: Context, seen: Observation, run: DefragRun, action: plan.Action) -> None:
    match action:
        case plan.Wait():
            await status.report_run(ctx, seen, run, "Waiting", action.why)
        case policy.DisarmAlarm():
            ctx.check()
            await calls.disarm(seen.client(next(member.name for member in seen.state.space.members if member.healthy)))
            await ctx.event("AlarmCleared", "Every healthy member has room again, so NOSPACE is cleared.")
        case policy.Finish():
            await ctx.report(*status.outcome(ctx.cluster, seen, run))
        case policy.Compact():
            async with _maintenance(ctx, seen, run, "compaction", action.member):
                await _compact(ctx, run, action)
        case plan.TakeTurn():
            member = action.step.member
            leaving = service.out_of_service(ctx, member) if action.leaves_service else nullcontext()
            async with _maintenance(ctx, seen, run, "defrag", member), leaving:
                await _take_turn(ctx, run, action)
        case _:
            assert_never(action)


@asynccontextmanager
async def _maintenance(ctx: Context, seen: Observation, run: DefragRun, work: str, member: str) -> AsyncIterator[None]:
    priority = Priority.URGENT if run.is_rescue else Priority.ROUTINE
    try:
        async with defrag_slot(ctx).hold(), ctx.maintenance(f"{work} of {member}", priority):
            yield
    except LeaseBusy as busy:
        await status.report_run(ctx, seen, run, "Waiting", f"{member} is next, {busy}.")
        raise


async def _observe_again(ctx: Context) -> tuple[Observation, plan.Surroundings, Json | None]:
    """The budget is read before the members are asked, so an eviction that they miss makes its spending fail."""
    await ctx.refresh()
    disruption_budget = await own_budget(ctx)
    seen = await observe(ctx)
    return seen, await observe_surroundings(ctx, seen, disruption_budget), disruption_budget


async def _compact(ctx: Context, run: DefragRun, action: policy.Compact) -> None:
    seen, around, _ = await _observe_again(ctx)
    if not plan.still_holds(seen.state, around, run, action):
        return
    await status.report_run(ctx, seen, run, "Running", f"Compacting {action.member}.")
    ctx.check()
    try:
        await calls.compact(seen.client(action.member), run.revision)
    except EtcdError as error:
        await _fail(ctx, run.model_copy(update={"member": action.member}), str(error))
        return
    await ctx.report(DefragStatus(run=run.model_copy(update={"compacted": [*run.compacted, action.member]})))


async def _take_turn(ctx: Context, run: DefragRun, action: plan.TakeTurn) -> None:
    seen, around, disruption_budget = await _observe_again(ctx)
    if not plan.still_holds(seen.state, around, run, action):
        return
    step = action.step
    run = run.model_copy(update={"member": step.member})
    pause = status.pause_remark(seen.state.space)
    await status.report_run(ctx, seen, run, "Running", f"Defragmenting {step.member}.{pause}")
    if action.restarts and await service.restart(ctx, step.member):
        seen, around, disruption_budget = await _observe_again(ctx)
        after = plan.after_restart(seen.state, around, step)
        if isinstance(after, plan.FailTurn):
            await _fail(ctx, run, after.why)
            return
        step = after
    transferee = seen.client(step.transferee) if step.transferee else None
    try:
        async with budget.spent_on(ctx, disruption_budget, step.member):
            started = ctx.clock.monotonic()
            gain = await calls.defragment(seen.client(step.member), step.compact_to, transferee, ctx.check)
            seconds = ctx.clock.monotonic() - started
    except EtcdError as error:
        await _fail(ctx, run, str(error))
        return
    status.reclaimed.add(ctx.cluster, gain)
    await ctx.report(DefragStatus(run=policy.after_success(run, gain, seconds)))
    await ctx.event("Defragmented", f"{step.member} gave back {format_bytes(gain)} in {seconds:.1f} s.{pause}")


async def _fail(ctx: Context, run: DefragRun, cause: str) -> None:
    status.failures.add(ctx.cluster)
    await ctx.report(DefragStatus(run=policy.after_failure(run, cause, ctx.clock.now())))
