"""Runs a drill: a Job restores the newest point, and compares it with the source's own hash."""

from contextlib import suppress

from backup.capture.snapshot import HASH_TIMEOUT
from backup.catalog.resolution import resolve
from backup.catalog.succession import Identity
from backup.errors import BackupError, BackupRefused
from backup.format.layout import Fingerprint
from backup.restore.plan import RestorePlan
from backup.restore.planning import login_for, plan_for
from common.etcd.errors import EtcdError
from controllers.backup_schedule.jobs.drill import status
from controllers.backup_schedule.jobs.drill.plan import RunDrill
from controllers.backup_schedule.jobs.runner import VerifyJob
from controllers.backup_schedule.members import ranked
from controllers.backup_schedule.pacing import drill_slot
from controllers.backup_schedule.source import locator, minor_of
from controllers.runtime.context import Context


async def run_drill(ctx: Context, job: VerifyJob, action: RunDrill) -> bool:
    """True once it has passed, and False while the Job runs."""
    drill_slot(ctx).take()
    ctx.notes["started"] = True
    plan = await job.plan()
    if not plan or plan.id != action.id:
        await job.save(plan := await _make_plan(ctx, action.id))
    result = await job.run(plan)
    if isinstance(result, str):
        return False
    if result.error:
        location = await locator(ctx).own()
        catalog = await location.run(location.catalog)
        if all(backup.name != plan.backup for backup in catalog.backups):  # it was pruned under the Job
            await job.save(await _make_plan(ctx, action.id))
            return False
        raise (BackupRefused if result.final else BackupError)(f"{plan.backup} does not restore: {result.error}")
    await status.report_pass(ctx, action.schedule, plan, result)
    return True


async def end_drill(ctx: Context, job: VerifyJob) -> None:
    if ctx.notes.get("started", True):  # an earlier process may have left one
        await release_slot(ctx)
        await job.clear()
        ctx.notes["started"] = False


async def release_slot(ctx: Context) -> None:
    drill_slot(ctx).release()


async def _make_plan(ctx: Context, id: str) -> RestorePlan:
    location = await locator(ctx).own()
    catalog = await location.run(location.catalog)
    point = await location.run(resolve, "latest", catalog, Identity.of(ctx.cluster), ctx.clock.now())
    # The manifest's hash ends at the snapshot. Only the live cluster has a hash of the changes after it.
    fingerprint = point.backup.fingerprint
    if (point.segments or not fingerprint) and point.backup.timeline == ctx.cluster.status.backup.timeline:
        fingerprint = await _ask_source(ctx, point.revision) or fingerprint
    login = await location.run(login_for, (await ctx.target()).access)
    plan = await location.run(plan_for, point, location, id, minor_of(ctx), login, accepts_loss=True)
    return plan.model_copy(update={"fingerprint": fingerprint})


async def _ask_source(ctx: Context, revision: int) -> Fingerprint | None:
    if client := next((probe.client for probe in ranked(ctx.cluster, await ctx.probe())), None):
        with suppress(EtcdError):  # it may be compacted
            return Fingerprint.of(await client.hash_kv(revision, HASH_TIMEOUT), revision)
    return None
