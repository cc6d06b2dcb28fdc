"""Runs a drill: a Job restores the newest point, and compares it with the source's own hash."""

from contextlib import suppress
from typing import assert_never

from backup.capture.snapshot import HASH_TIMEOUT
from backup.catalog import handover
from backup.catalog.resolution import resolve
from backup.catalog.succession import Identity
from backup.catalog.turns import Turns, list_turns
from backup.format.layout import Fingerprint
from backup.restore.login import login_for
from backup.restore.plan import RestorePlan
from backup.restore.planning import plan_for
from common.errors import OperatorError
from common.etcd.errors import EtcdError
from controllers.backup_schedule.jobs import steps
from controllers.backup_schedule.jobs.drill import status
from controllers.backup_schedule.jobs.drill.plan import Drill, DrillAction, RunDrill, Succeed
from controllers.backup_schedule.jobs.drill.turns import next_in_turn
from controllers.backup_schedule.jobs.driver import Next, Pass
from controllers.backup_schedule.jobs.runner import Runner
from controllers.backup_schedule.members import ranked
from controllers.backup_schedule.pacing import drill_slot
from controllers.backup_schedule.source import minor_of
from controllers.runtime.context import Context


async def act(runner: Runner, drill: Drill, action: DrillAction) -> Next:
    match action:
        case steps.MakePlan():
            await runner.save(await _make_plan(runner.ctx, drill.run.id))
            return Pass.GOES_ON
        case steps.AwaitJob():
            return 2
        case Succeed():
            await status.report_pass(runner.ctx, drill.run, action.plan, action.result)
            await end_drill(runner)
            return 0
        case _:
            assert_never(action)


async def end_in_failure(run: RunDrill, runner: Runner, error: OperatorError) -> None:
    await status.report_failure(runner.ctx, run, error)
    await end_drill(runner)


async def end_drill(runner: Runner) -> None:
    await release_slot(runner.ctx)
    await runner.clear()


async def release_slot(ctx: Context) -> None:
    drill_slot(ctx).release()


async def _make_plan(ctx: Context, id: str) -> RestorePlan:
    store, catalog = await next_in_turn(ctx)
    location = catalog.location
    wanted = "latest"
    if ctx.cluster.status.record.standby:  # what a takeover would start from
        wanted = await location.run(lambda: handover.newest(catalog, Turns(list_turns(location))).point)
    point = await location.run(resolve, wanted, catalog, Identity.of(ctx.cluster), ctx.clock.now())
    # The manifest's hash ends at the snapshot. Only the live cluster has a hash of the changes after it.
    fingerprint = point.backup.fingerprint
    if (point.segments or not fingerprint) and point.backup.timeline == ctx.cluster.status.backup.timeline:
        fingerprint = await _ask_source(ctx, point.revision) or fingerprint
    login = login_for((await ctx.target()).access, id)
    plan = await location.run(plan_for, point, location, id, minor_of(ctx), login, accepts_loss=True)
    return plan.model_copy(update={"fingerprint": fingerprint, "store": store})


async def _ask_source(ctx: Context, revision: int) -> Fingerprint | None:
    if client := next((probe.client for probe in ranked(ctx.cluster, await ctx.probe())), None):
        with suppress(EtcdError):  # it may be compacted
            return Fingerprint.of(await client.hash_kv(revision, HASH_TIMEOUT), revision)
    return None
