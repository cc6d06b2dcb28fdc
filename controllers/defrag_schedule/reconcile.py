"""One pass: observe, decide, do at most one member's turn, report."""

import math
import time

from common.etcd import EtcdError
from common.lease import LeaseBusy, Priority
from common.status import DefragRun
from common.units import format_bytes, now
from controllers.defrag_schedule import service, status
from controllers.defrag_schedule.observe import Picture, observe
from controllers.runtime.context import UNTIL_CHANGED, Context
from defrag import calls, plan


async def reconcile(context: Context) -> float | None:
    if not context.cluster.status.record.epoch:
        return UNTIL_CHANGED
    await service.put_back(context)
    picture = await observe(context)
    seen = picture.situation
    run = plan.current_run(seen)
    status.export(context.cluster, seen, run)
    if not run:
        verdict = status.idle_verdict(context.cluster, picture)
        await context.report(status.schedule_fields(picture, None), status.space_verdict(picture), verdict)
        return min(context.until_poll, (picture.next_slot - now()).total_seconds() if picture.next_slot else math.inf)

    match plan.next_step(seen, run):
        case plan.Wait(why):
            await _report(context, picture, run, "Waiting", f"Waiting: {why}.")
            return 2 if run.is_rescue else context.until_poll
        case plan.Disarm():
            context.check()
            await calls.disarm(picture.client(next(member.name for member in seen.space.members if member.healthy)))
            await context.event("AlarmCleared", "Every member has room again, so NOSPACE is cleared.")
        case plan.Finish():
            fields, verdict = status.outcome(context.cluster, picture, run)
            await context.report(fields, verdict)
        case plan.Compact() | plan.Defragment() as step:
            slots = context.slots("defrags", context.settings.max_defrags)
            if slots.locked():
                await _report(context, picture, run, "Waiting", "Waiting for other clusters, as --max-defrags asks.")
                return 0.5 if run.is_rescue else 3
            try:
                async with slots:
                    if isinstance(step, plan.Compact):
                        await _compact(context, run, step)
                    else:
                        await _turn(context, picture, run, step)
            except LeaseBusy as busy:
                await _report(context, picture, run, "Waiting", f"{step.member} is next, {busy}.")
                raise
    return 0


async def _compact(context: Context, run: DefragRun, step: plan.Compact) -> None:
    async with context.maintenance(f"compaction of {step.member}", Priority.URGENT):
        picture = await observe(context)
        if plan.next_step(picture.situation, run) != step:
            return
        await _report(context, picture, run, "Running", f"Compacting {step.member}.")
        context.check()
        try:
            await calls.compact(picture.client(step.member), run.revision)
            run = run.model_copy(update={"compacted": [*run.compacted, step.member]})
        except EtcdError as error:
            status.failures.add(context.cluster)
            run = plan.after_failure(run.model_copy(update={"member": step.member}), str(error), now())
        await context.report({"defrag.run": run.dump()})


async def _turn(context: Context, picture: Picture, run: DefragRun, step: plan.Defragment) -> None:
    priority = Priority.URGENT if run.is_rescue else Priority.ROUTINE
    async with context.maintenance(f"defrag of {step.member}", priority), service.out_of_service(context, step.member):
        # Leaving the Service takes a moment, so the look that counts comes after it.
        await context.look_again()
        picture = await observe(context)
        fresh = plan.current_run(picture.situation)
        if not fresh or (fresh.cause, fresh.request) != (run.cause, run.request):
            return
        if plan.next_step(picture.situation, run) != step:
            return
        run = run.model_copy(update={"member": step.member})
        pause = " Too few members to spare one: requests pause." if len(picture.situation.space.members) < 3 else ""
        await _report(context, picture, run, "Running", f"Defragmenting {step.member}.{pause}")
        started, heir = time.monotonic(), picture.client(step.heir) if step.heir else None
        try:
            gain = await calls.defragment(picture.client(step.member), step.compact_to, heir, context.check)
        except EtcdError as error:
            status.failures.add(context.cluster)
            await context.report({"defrag.run": plan.after_failure(run, str(error), now()).dump()})
            return
        seconds = time.monotonic() - started
        status.reclaimed.add(context.cluster, gain)
        await context.report({"defrag.run": plan.after_success(run, gain, seconds).dump()})
        await context.event("Defragmented", f"{step.member} gave back {format_bytes(gain)} in {seconds:.1f} s.{pause}")


async def _report(context: Context, picture: Picture, run: DefragRun, reason: str, message: str) -> None:
    verdict = status.open_verdict(picture, run, reason, message)
    await context.report(status.schedule_fields(picture, run), status.space_verdict(picture), verdict)
