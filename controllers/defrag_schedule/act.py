"""Carries out one action. Whatever disturbs a member is planned again under the maintenance Lease."""

from dataclasses import replace
from typing import assert_never

from common.api.status import DefragRun, DefragStatus
from common.etcd.errors import EtcdError
from common.kube.lease import LeaseBusy, Priority
from common.units import format_bytes
from controllers.defrag_schedule import plan, service, status
from controllers.defrag_schedule.observe import Observation, observe
from controllers.runtime.context import Context
from controllers.runtime.slots import Limit, Slot
from defrag import calls


async def act(ctx: Context, seen: Observation, run: DefragRun, action: plan.Action) -> None:
    match action:
        case plan.Wait(why):
            await status.report_run(ctx, seen, run, "Waiting", f"Waiting: {why}.")
        case plan.DisarmAlarm():
            ctx.check()
            await calls.disarm(seen.client(next(member.name for member in seen.state.space.members if member.healthy)))
            await ctx.event("AlarmCleared", "Every member has room again, so NOSPACE is cleared.")
        case plan.Finish():
            await ctx.report(*status.outcome(ctx.cluster, seen, run))
        case plan.Compact() | plan.Defragment():
            try:
                async with defrag_slot(ctx).hold():
                    if isinstance(action, plan.Compact):
                        await _compact(ctx, run, action)
                    else:
                        await _defragment(ctx, run, action)
            except LeaseBusy as busy:
                await status.report_run(ctx, seen, run, "Waiting", f"{action.member} is next, {busy}.")
                raise
        case _:
            assert_never(action)


def defrag_slot(ctx: Context) -> Slot:
    return Slot(ctx, Limit("defrags", ctx.settings.max_defrags))


async def _compact(ctx: Context, run: DefragRun, action: plan.Compact) -> None:
    async with ctx.maintenance(f"compaction of {action.member}", Priority.URGENT):
        seen = await observe(ctx)
        if plan.plan(seen.state, run) != action:
            return
        await status.report_run(ctx, seen, run, "Running", f"Compacting {action.member}.")
        ctx.check()
        try:
            await calls.compact(seen.client(action.member), run.revision)
            run = run.model_copy(update={"compacted": [*run.compacted, action.member]})
        except EtcdError as error:
            status.failures.add(ctx.cluster)
            run = plan.after_failure(run.model_copy(update={"member": action.member}), str(error), ctx.clock.now())
        await ctx.report(DefragStatus(run=run))


async def _defragment(ctx: Context, run: DefragRun, action: plan.Defragment) -> None:
    priority = Priority.URGENT if run.is_rescue else Priority.ROUTINE
    async with ctx.maintenance(f"defrag of {action.member}", priority), service.out_of_service(ctx, action.member):
        # Leaving the Service takes a moment, so observe and plan again after it.
        await ctx.refresh()
        seen = await observe(ctx)
        fresh = plan.current_run(seen.state)
        if not fresh or (fresh.cause, fresh.request) != (run.cause, run.request):
            return
        if plan.plan(seen.state, run) != action:
            return
        run = run.model_copy(update={"member": action.member})
        few = len(seen.state.space.members) < 3
        pause = " With fewer than three members, requests pause." if few else ""
        await status.report_run(ctx, seen, run, "Running", f"Defragmenting {action.member}.{pause}")
        if not (run.is_rescue or run.failures) and await service.move_clients(ctx, action.member):
            await ctx.refresh()
            seen, action = await observe(ctx), replace(action, transferee="")  # it has handed leadership over
            if seen.state.space.unhealthy or not seen.state.space.members:
                status.failures.add(ctx.cluster)
                cause = "not every member was healthy after its restart"
                await ctx.report(DefragStatus(run=plan.after_failure(run, cause, ctx.clock.now())))
                return
        started, transferee = ctx.clock.monotonic(), seen.client(action.transferee) if action.transferee else None
        try:
            gain = await calls.defragment(seen.client(action.member), action.compact_to, transferee, ctx.check)
        except EtcdError as error:
            status.failures.add(ctx.cluster)
            await ctx.report(DefragStatus(run=plan.after_failure(run, str(error), ctx.clock.now())))
            return
        seconds = ctx.clock.monotonic() - started
        status.reclaimed.add(ctx.cluster, gain)
        await ctx.report(DefragStatus(run=plan.after_success(run, gain, seconds)))
        await ctx.event("Defragmented", f"{action.member} gave back {format_bytes(gain)} in {seconds:.1f} s.{pause}")
