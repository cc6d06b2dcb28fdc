"""Carries out one action in the preparation of a restore."""

from contextlib import suppress
from typing import assert_never

from backup.catalog.location import Location
from backup.catalog.neighbours import with_other_folders
from backup.catalog.points import BackupName, ObjectURL, parse_point
from backup.catalog.restore_point import RestorePoint, at_snapshot
from backup.catalog.tips import highest_revision
from backup.catalog.turns import list_turns
from backup.errors import BackupError, BackupRefused, NoBackup, SharedFolder
from backup.format.layout import Manifest
from backup.restore.plan import RestorePlan
from backup.restore.planning import plan_for, signed
from backup.store.union import explained
from common.api.cluster import Cluster
from common.api.record import SKIP_SAFETY_BACKUP, Restore
from common.api.requests import ACCEPT_LOSS, PointOptions
from common.api.status import Prepared, Status
from common.backoff import Backoff
from common.digest import digest
from common.errors import SpecError
from common.etcd.errors import EtcdError, LoginRefused
from common.kube.report import ConditionUpdate
from controllers.backup_schedule.jobs import steps
from controllers.backup_schedule.jobs.driver import Next, Pass
from controllers.backup_schedule.jobs.restore import plan as actions
from controllers.backup_schedule.jobs.restore import status
from controllers.backup_schedule.jobs.restore.first_data import has_run_before, own_newest, refuse_repeat
from controllers.backup_schedule.jobs.restore.observe import Memory
from controllers.backup_schedule.jobs.restore.plan import (
    ObservedState,
    keeps_trying,
    may_lack_a_handover,
    may_serve,
    needs_job,
)
from controllers.backup_schedule.jobs.restore.replanning import same_state
from controllers.backup_schedule.jobs.restore.resolving import resolve_point
from controllers.backup_schedule.jobs.runner import Runner
from controllers.backup_schedule.jobs.safety import safety_backup
from controllers.backup_schedule.source import NoLogin, NoSource, locator, minor_of
from controllers.runtime.context import Context
from controllers.runtime.logins import todays_login

_POLL = 0.5
_ATTEMPTS_FOR_A_STORE = 7  # two minutes, with the pauses between them

_LAST_RESORT = (
    "Without a backup, copy member/snap/db from a member's emptyDir and restore that file."
    " To start empty, delete the EtcdCluster and its PVCs."
)


async def act(runner: Runner, observed: ObservedState, action: actions.Action) -> Next:
    ctx = runner.ctx
    restore = observed.restore
    match action:
        case steps.MakePlan():
            await runner.save(await _make_plan(ctx, restore, runner.backoff))
        case actions.SignPlan():
            try:
                plan = await _signed(ctx, restore, action.plan)
            except BackupRefused:  # it names a key that is not the source's
                plan = await _make_plan(ctx, restore, runner.backoff)
            await runner.save(plan)
        case steps.AwaitJob():
            if action.why:
                await ctx.report(None, status.unprepared("Proving", action.why))
            return _POLL
        case steps.RetryJob():
            await runner.save(await _signed(ctx, restore, action.plan))
            raise BackupError(action.why)
        case actions.AnnounceChecksum():
            await ctx.report(Status(prepared=Prepared(id=restore.id, checksum=action.checksum)))
            return _POLL
        case actions.SaveVerified():
            await runner.save(await _signed(ctx, restore, action.plan))
            runner.backoff.reset()
            await runner.stop()
        case actions.WarnOfNoSafetyBackup():
            ctx.state(Memory).warned_of = restore.id
            await ctx.event("SafetyBackupSkipped", action.why, warning=True)
        case actions.ReportVerified():
            await ctx.report(None, status.verified(restore, action.plan))
            return None
        case actions.Answer():
            await _answer(ctx, observed, action.plan, None, status.verified(restore, action.plan))
            return None
        case actions.BackUpAndAnswer():
            return await _back_up_and_answer(ctx, observed, action.plan, runner.backoff)
        case _:
            assert_never(action)
    return Pass.GOES_ON


async def _source(ctx: Context, restore: Restore) -> Location:
    point = parse_point(restore.point)
    named = point if isinstance(point, ObjectURL) else None
    return await (locator(ctx).bootstrap(named) if restore.bootstrap else locator(ctx).own(named))


async def _holder(ctx: Context, restore: Restore, folder: str, is_file: bool) -> Location:
    """The location from which a resolved state is reached. A bootstrap may have been turned to its own folder."""
    if is_file or not restore.bootstrap:
        return await _source(ctx, restore)
    if folder or not ctx.cluster.spec.backup or ctx.cluster.bootstraps_from_own_folder:
        return await locator(ctx).bootstrap()
    return await locator(ctx).own()


async def _signed(ctx: Context, restore: Restore, plan: RestorePlan) -> RestorePlan:
    location = await _holder(ctx, restore, plan.folder, is_file=not plan.sha256)
    return await location.run(signed, plan, location)


async def _make_plan(ctx: Context, restore: Restore, backoff: Backoff) -> RestorePlan:
    source, location = await _find(ctx, restore, backoff)
    accepts_loss = PointOptions.parse(restore.point).accepts_loss
    missed = source.location.missed if isinstance(source, RestorePoint) and source.location else {}
    if missed and isinstance(source, RestorePoint) and may_lack_a_handover(ctx.cluster, source) and not accepts_loss:
        raise BackupError(f"waiting for the store that has the other site's last writes: {explained(missed)}")
    if missed and _is_open_ended(restore) and not accepts_loss and backoff.failures < _ATTEMPTS_FOR_A_STORE:
        why = f"waiting two minutes for a store that may hold later writes, unless the point has {ACCEPT_LOSS}"
        raise BackupError(f"{why}: {explained(missed)}")
    if missed:
        why = f"{source} was chosen without a store that may hold later writes: {explained(missed)}"
        await ctx.event("StoreLeftOut", why, warning=True)
    login = await todays_login(ctx, ctx.cluster.status.record, restore.id)
    plan = await location.run(plan_for, source, location, restore.id, minor_of(ctx), login, accepts_loss)
    more = {
        "highest_revision": await _highest_revision(ctx),
        "stand_in": "" if needs_job(ctx.cluster, source) else ctx.ports.randomness.token(8),
        "may_extend": bool(ctx.cluster.status.record.standby and plan.segments),
    }
    return plan.model_copy(update=more)


def _is_open_ended(restore: Restore) -> bool:
    """What its point means depends on how much of the change log is found."""
    point = parse_point(restore.point)
    is_exact = isinstance(point, int) or (isinstance(point, BackupName) and not point.with_log)
    return restore.phase == "Preparing" and not (is_exact or restore.from_survivor)


async def _find(ctx: Context, restore: Restore, backoff: Backoff) -> tuple[RestorePoint | str, Location]:
    """The state, or the key of a file, and the location from which it is reached."""
    point = parse_point(restore.point)
    if restore.phase == "Restoring" and "://" not in restore.backup:
        location = await _holder(ctx, restore, restore.folder, is_file=False)
        return await location.run(same_state, location, restore), location
    if restore.phase == "Preparing" and (found := await _own_newest(ctx, restore, isinstance(point, ObjectURL))):
        return found
    location = await _source(ctx, restore)
    if isinstance(point, ObjectURL):
        return point.key, location
    if point != "survivor":
        try:
            return await resolve_point(ctx, restore.point, location, backoff), location
        except NoBackup as error:
            raise await location.run(with_other_folders, error, ctx.cluster, location, restore.bootstrap) from None
    if restore.bootstrap:
        raise BackupRefused("a new cluster has no survivor")
    try:
        return at_snapshot(await _safety_backup(ctx, location, restore)), location
    except (NoSource, EtcdError, BackupRefused) as error:
        if not isinstance(error, BackupRefused) and keeps_trying(ctx.cluster, backoff.failures):
            raise
        advice = "" if isinstance(error, NoLogin) else "; restore latest instead"
        raise BackupRefused(f"there is no survivor that can be read: {error}{advice}. {_LAST_RESORT}") from None


async def _own_newest(ctx: Context, restore: Restore, is_file: bool) -> tuple[RestorePoint, Location] | None:
    """What a bootstrap gets if it has run before. Any other request that has is refused."""
    if not ctx.cluster.spec.backup or restore.automatic or restore.from_survivor:
        return None
    if is_file and ctx.cluster.status.record.epoch:  # the cluster's own folder may be what cannot be read
        return None
    own = await locator(ctx).own()
    catalog = await own.run(own.catalog)
    if not restore.bootstrap:
        refuse_repeat(catalog, restore.request)
        return None
    turns = await own.run(list_turns, own)
    if turns and catalog.has_backups:
        raise SharedFolder(f"another site shares {own.url}, and may be serving")
    state = await own.run(own_newest, ctx.cluster, catalog, is_file or not ctx.cluster.bootstraps_from_own_folder)
    if not state:
        return None
    is_expected = ctx.cluster.bootstrap_request.endswith(" latest")
    await ctx.event("BootstrapHasRun", has_run_before(catalog, restore.point), warning=not is_expected)
    return state, own


async def _highest_revision(ctx: Context) -> int:
    """Clients may have seen any revision that the cluster's folder holds."""
    if not ctx.cluster.spec.backup:
        return 0
    with suppress(BackupRefused, SpecError):  # a file is restored without that folder
        own = await locator(ctx).own()
        return await own.run(lambda: highest_revision(own.catalog()))
    return 0


async def _back_up_and_answer(
    ctx: Context, observed: ObservedState, plan: RestorePlan, backoff: Backoff
) -> float | None:
    """Without a safety backup it answers too, and tries again: the members may be known to have lost their data."""
    restore = observed.restore
    try:
        safety = await _safety_backup(ctx, await locator(ctx).own(), restore)
    except (BackupError, EtcdError, SpecError) as error:
        cause = f"the safety backup failed: {str(error)[:600].rstrip('.')}"
        if isinstance(error, LoginRefused | BackupRefused | SpecError) and may_serve(ctx.cluster):
            advice = f"To restore without one, request '{restore.point[:200]} {SKIP_SAFETY_BACKUP}'."
            raise BackupRefused(f"{cause}. {advice}") from None
        await _answer(ctx, observed, plan, None, status.unprepared("Retrying", cause))
        return backoff.fail(ctx.clock)
    await _answer(ctx, observed, plan, safety, status.verified(restore, plan))
    return None


async def _answer(
    ctx: Context, observed: ObservedState, plan: RestorePlan, safety: Manifest | None, update: ConditionUpdate
) -> None:
    if plan.caveat and not observed.answer:
        await ctx.event("RestoreIncomplete", plan.caveat, warning=True)
    await ctx.report(status.answer(observed, plan, safety), update)


async def _safety_backup(ctx: Context, location: Location, restore: Restore) -> Manifest:
    def is_wanted(cluster: Cluster) -> bool:
        latest = cluster.status.record.restore
        return latest is not None and latest.id == restore.id

    return await safety_backup(ctx, location, ctx.cluster.status.record.epoch, digest(restore.id), is_wanted)
