"""Carries out one action in the preparation of a restore."""

from dataclasses import replace
from datetime import datetime
from typing import assert_never

from backup.catalog.location import Location
from backup.catalog.points import BackupName, ObjectURL, parse_point
from backup.catalog.restore_point import RestorePoint, at_snapshot
from backup.errors import BackupError, BackupRefused
from backup.format.layout import Manifest
from backup.restore.plan import RestorePlan
from backup.restore.planning import plan_for, signed
from common.api.record import SKIP_SAFETY_BACKUP, Restore
from common.api.status import Prepared, Status
from common.backoff import Backoff
from common.digest import digest
from common.errors import SpecError
from common.etcd.errors import EtcdError, LoginRefused
from common.kube.errors import Conflict
from common.kube.lease import Priority
from common.units import now
from controllers.backup_schedule.jobs import VerifyJob
from controllers.backup_schedule.restore import plan as actions
from controllers.backup_schedule.restore import status
from controllers.backup_schedule.restore.plan import ObservedState, keeps_trying, may_serve
from controllers.backup_schedule.restore.replanning import same_login, same_state
from controllers.backup_schedule.restore.resolving import backup_for, resolve_point
from controllers.backup_schedule.source import NoLogin, NoSource, locator, minor_of, take_snapshot
from controllers.runtime.context import Context


async def act(
    ctx: Context, job: VerifyJob, observed: ObservedState, action: actions.Action, backoff: Backoff
) -> ObservedState | None:
    """Returns the state to go on from, or None when the pass has to end."""
    restore = observed.restore
    match action:
        case actions.MakePlan():
            await job.save(plan := await _make_plan(ctx, restore, backoff))
            return replace(observed, plan=plan)
        case actions.SignPlan():
            try:
                plan = await _signed(ctx, restore, action.plan)
            except BackupRefused:  # it names a key that is not the source's
                return replace(observed, plan=None)
            await job.save(plan)
            return replace(observed, plan=plan)
        case actions.RunJob():
            return replace(observed, result=await job.run(action.plan))
        case actions.SaveVerified():
            await job.save(plan := await _signed(ctx, restore, action.plan))
            backoff.reset()
            await job.stop()
            return replace(observed, plan=plan)
        case actions.RetryJob():
            await job.save(await _signed(ctx, restore, action.plan))
            raise BackupError(action.why)
        case actions.Refuse():
            raise BackupRefused(action.why)
        case actions.Wait():
            if action.why:
                await ctx.report(None, status.unprepared("Proving", action.why))
        case actions.AnnounceChecksum():
            await ctx.report(Status(prepared=Prepared(id=restore.id, checksum=action.checksum)))
        case actions.ReportVerified():
            await ctx.report(None, status.verified(restore, action.plan))
        case actions.BackUpAndAnswer():
            safety = ("", None) if restore.bootstrap else await _safety_backup(ctx, restore, backoff)
            if action.plan.caveat:
                await ctx.event("RestoreIncomplete", action.plan.caveat, warning=True)
            await ctx.report(status.answer(observed, action.plan, *safety), status.verified(restore, action.plan))
        case _:
            assert_never(action)
    return None


async def _source(ctx: Context, restore: Restore) -> Location:
    point = parse_point(restore.point)
    named = point if isinstance(point, ObjectURL) else None
    return await (locator(ctx).bootstrap(named) if restore.bootstrap else locator(ctx).own(named))


async def _signed(ctx: Context, restore: Restore, plan: RestorePlan) -> RestorePlan:
    location = await _source(ctx, restore)
    return await location.run(signed, plan, location)


async def _make_plan(ctx: Context, restore: Restore, backoff: Backoff) -> RestorePlan:
    point, location = parse_point(restore.point), await _source(ctx, restore)
    source: RestorePoint | str
    if isinstance(point, ObjectURL):
        source = point.key
    elif restore.phase == "Restoring":
        point = BackupName(restore.backup) if point == "survivor" else point
        source = await location.run(same_state, point, location, restore, ctx.cluster.status.record)
    elif point == "survivor":
        if restore.bootstrap:
            raise BackupRefused("a new cluster has no survivor")
        try:
            backup, _ = await _snapshot_once(ctx, location, restore, 0)
        except (NoSource, EtcdError, BackupRefused) as error:
            if not isinstance(error, BackupRefused) and keeps_trying(ctx.cluster, backoff.failures):
                raise
            advice = "" if isinstance(error, NoLogin) else "; restore latest instead"
            raise BackupRefused(f"there is no survivor that can be read: {error}{advice}") from None
        source = at_snapshot(backup)
    else:
        source = await resolve_point(ctx, point, location, backoff, restore.bootstrap)
    login = await location.run(same_login, (await ctx.target()).access, restore)
    return await location.run(plan_for, source, location, restore.id, minor_of(ctx), login)


async def _safety_backup(ctx: Context, restore: Restore, backoff: Backoff) -> tuple[str, datetime | None]:
    """Returns its name and when it ended. A cluster that may be serving skips it only if the request says so."""
    cause = f"the request says {SKIP_SAFETY_BACKUP}"
    if not restore.skip_safety_backup:
        try:
            backup, ended = await _snapshot_once(ctx, await locator(ctx).own(), restore, restore.safety_round)
            return backup.name, ended
        except (BackupError, EtcdError, SpecError) as error:
            cause = str(error).rstrip(".")
            refused = isinstance(error, LoginRefused | BackupRefused | SpecError)
        if may_serve(ctx.cluster) if refused else keeps_trying(ctx.cluster, backoff.failures):
            advice = f"To restore without one, request '{restore.point[:200]} {SKIP_SAFETY_BACKUP}'."
            raise (BackupRefused if refused else BackupError)(f"the safety backup failed: {cause[:600]}. {advice}")
    await ctx.event("SafetyBackupSkipped", f"Restoring without a safety backup: {cause}.", warning=True)
    return "", None


async def _snapshot_once(ctx: Context, location: Location, restore: Restore, round: int) -> tuple[Manifest, datetime]:
    """Takes one snapshot of the present data for each round, even if the controller dies right after taking it.

    Also returns when it ended. For a snapshot that is found in the bucket, that is its start: the end is unknown.
    """
    token, epoch = digest([restore.id, round] if round else restore.id), ctx.cluster.status.record.epoch
    if backup := await backup_for(location, epoch, token):
        return backup, backup.time
    async with ctx.maintenance("safety backup", Priority.URGENT):
        record = ctx.cluster.status.record
        if record.swap or record.epoch != epoch or not record.restore or record.restore.id != restore.id:
            raise Conflict("the restore has moved on", 409)  # this ends the pass quietly
        return await take_snapshot(ctx, location, "safety", (token,)), now()
