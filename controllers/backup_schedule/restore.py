"""The loop that prepares a restore: fix the point, prove it in a Job, take a safety backup, answer.

The cluster controller stops nothing before that answer. The plan's Secret stays until the restore has ended,
because the gates build their data from it.
"""

import time
from datetime import datetime

from backup.catalog import Location
from backup.errors import BackupError, Missing, Refusal
from backup.format import Manifest
from backup.plan import Plan, ProofResult
from backup.planning import plan_for, signed
from backup.points import Named, Object, parse_point
from backup.reach import Resolved
from common.cluster import digest
from common.errors import SpecError
from common.etcd import EtcdError
from common.kube import KubeError
from common.lease import LeaseBusy, Priority
from common.record import SKIP_SAFETY_BACKUP, Restore
from common.report import Owner, Verdict
from common.status import Prepared
from common.units import now
from controllers.backup_schedule.jobs import Proof
from controllers.backup_schedule.pacing import Backoff
from controllers.backup_schedule.replanning import same_login, same_state
from controllers.backup_schedule.resolving import backup_for, has_hope, may_serve, resolve_point
from controllers.backup_schedule.source import NoSource, locator, minor_of, take_snapshot
from controllers.runtime.context import UNTIL_CHANGED, Context

PREPARED = "RestorePrepared"
OWNER = Owner("restore", ("prepared",), (PREPARED,))
_RESIGN_AFTER = 300  # a URL dies with the temporary credentials that signed it


async def reconcile(ctx: Context) -> float | None:
    record, answer, proof = ctx.cluster.status.record, ctx.cluster.status.prepared, Proof(ctx, "restore")
    restore = record.restore
    if not record.serial:  # status is new or lost, and says nothing yet
        return UNTIL_CHANGED
    if not restore or not record.has_open_restore or (restore.from_survivor and ctx.cluster.spec.is_persistent):
        await _finish(ctx, proof, restore)
        return UNTIL_CHANGED
    ctx.notes.pop("finished", None)
    answered = answer is not None and answer.id == restore.id
    if record.is_restoring and not record.swap:  # every gate has its data
        return None
    if answer and answered and answer.error and not restore.bootstrap and not record.is_restoring:
        return None
    backoff: Backoff = ctx.notes.setdefault("backoff", Backoff(30))
    backoff.about(restore.id, ctx.cluster.generation)
    if backoff.remaining:
        return backoff.remaining
    try:
        return await _prepare(ctx, proof, restore, backoff)
    except LeaseBusy as busy:
        await ctx.report({}, Verdict(PREPARED, False, "Waiting", f"The safety backup is held up: {busy}."))
        raise
    except (Refusal, SpecError) as error:
        if record.is_restoring:  # the gates may be doing well, so the plan stays; giving up is the planner's part
            await ctx.report({}, Verdict(PREPARED, False, "Retrying", str(error), warning=True))
            await proof.stop()
            return backoff.fail()
        refusal = Prepared(
            id=restore.id, epoch=record.epoch, error=str(error)[:1000], missing=isinstance(error, Missing)
        )
        await ctx.report({"prepared": refusal.dump()}, Verdict(PREPARED, False, "Refused", str(error), warning=True))
        await proof.clear()
    except (BackupError, EtcdError, KubeError) as error:
        if isinstance(error, KubeError) and not error.refused:
            raise
        await ctx.report({"prepared": None}, Verdict(PREPARED, False, "Retrying", str(error), warning=True))
    return backoff.fail()


async def _finish(ctx: Context, proof: Proof, restore: Restore | None) -> None:
    if ctx.notes.get("finished") == (id := restore.id if restore else ""):
        return
    await proof.clear()
    if not restore:  # a bootstrap was withdrawn
        await ctx.report({"prepared": None}, drop=(PREPARED,))
    elif ctx.cluster.condition(PREPARED).reason not in ("", "Refused"):
        await ctx.report({}, Verdict(PREPARED, False, "Idle", "No restore is being prepared."))
    ctx.notes["finished"] = id


async def _prepare(ctx: Context, proof: Proof, restore: Restore, backoff: Backoff) -> float | None:
    epoch, answer = ctx.cluster.status.record.epoch, ctx.cluster.status.prepared
    plan = await _standing_plan(ctx, proof, restore)
    if not plan:
        await proof.save(plan := await _plan(ctx, restore, backoff))
    if not plan.proven:
        verdict = await proof.run(plan)
        if isinstance(verdict, str):
            # A bootstrap that tries again keeps showing why it has to.
            if not (answer and answer.id == restore.id and answer.error):
                await ctx.report({}, Verdict(PREPARED, False, "Proving", f"Proving {plan.backup}: {verdict}."))
            return 0.5
        plan = _judged(plan, verdict, restore)
        if restore.phase == "Restoring" and plan.proven not in ("", restore.checksum):
            # No gate gets this plan before the planner has made all of them start again.
            await ctx.report({"prepared": Prepared(id=restore.id, checksum=plan.proven).dump()})
            return 0.5
        await proof.save(plan := await _signed(ctx, restore, plan))
        if verdict.error:  # the point stays as it was fixed, and new URLs have made it another plan for another Job
            raise BackupError(verdict.error)
        backoff.reset()
        await proof.stop()
    message = f"{restore.request or restore.point} is proven: {plan.backup}, at revision {plan.revision}."
    if restore.phase == "Restoring":
        await ctx.report({}, Verdict(PREPARED, True, "Proven", message))
        return None
    asked = (restore.id, epoch, restore.safety_round)
    if (
        answer
        and not answer.error
        and (answer.id, answer.epoch, answer.safety_round) == asked
        and answer.checksum in ("", plan.proven)
    ):
        return None
    safety_backup, safety_time = ("", None) if restore.bootstrap else await _safety_backup(ctx, restore, backoff)
    answer = Prepared(
        id=restore.id,
        epoch=epoch,
        backup=plan.backup,
        lineage=plan.lineage,
        revision=plan.revision,
        time=plan.time,
        caveat=plan.caveat,
        checksum=plan.proven,
        safety_backup=safety_backup,
        safety_time=safety_time,
        safety_round=restore.safety_round,
    )
    if plan.caveat:
        await ctx.event("RestoreIncomplete", plan.caveat, warning=True)
    await ctx.report({"prepared": answer.dump()}, Verdict(PREPARED, True, "Proven", message))
    return None


async def _standing_plan(ctx: Context, proof: Proof, restore: Restore) -> Plan | None:
    """The saved plan, with URLs that work. None if it has to be made anew."""
    plan = await proof.plan()
    if not plan or plan.id != restore.id or (restore.phase == "Preparing" and plan.minor != minor_of(ctx)):
        return None
    # New URLs would replace a Job that is still running.
    if not plan.signed or (plan.proven and time.time() - plan.signed > _RESIGN_AFTER):
        try:
            plan = await _signed(ctx, restore, plan)
        except Refusal:  # it names a key that is not the source's
            return None
        await proof.save(plan)
    return plan


def _judged(plan: Plan, verdict: ProofResult, restore: Restore) -> Plan:
    if verdict.error:
        if verdict.final:
            raise Refusal(verdict.error)
        return plan
    if restore.phase == "Restoring" and verdict.revision != restore.revision:
        raise Refusal(f"{plan.backup} now gives revision {verdict.revision}, and the restore is of {restore.revision}")
    caveat = f"{plan.caveat} {verdict.caveat}".strip()
    return plan.model_copy(update={"proven": verdict.proven, "revision": verdict.revision, "caveat": caveat})


async def _source(ctx: Context, restore: Restore) -> Location:
    point = parse_point(restore.point)
    named = point if isinstance(point, Object) else None
    return await (locator(ctx).bootstrap(named) if restore.bootstrap else locator(ctx).own(named))


async def _signed(ctx: Context, restore: Restore, plan: Plan) -> Plan:
    location = await _source(ctx, restore)
    return await location.run(signed, plan, location)


async def _plan(ctx: Context, restore: Restore, backoff: Backoff) -> Plan:
    point, location = parse_point(restore.point), await _source(ctx, restore)
    source: Resolved | str
    if isinstance(point, Object):
        source = point.key
    elif restore.phase == "Restoring":
        point = Named(restore.backup) if point == "survivor" else point
        source = await location.run(same_state, point, location, restore, ctx.cluster.status.record)
    elif point == "survivor":
        if restore.bootstrap:
            raise Refusal("a new cluster has no survivor")
        try:
            backup, _ = await _snapshot_once(ctx, location, restore, 0)
        except (NoSource, EtcdError, Refusal) as error:
            if not isinstance(error, Refusal) and has_hope(ctx, backoff):
                raise
            way_out = "" if "latest" in str(error) else "; restore latest instead"
            raise Refusal(f"there is no survivor that can be read: {error}{way_out}") from None
        source = Resolved(backup, backup.revision, backup.time)
    else:
        source = await resolve_point(ctx, point, location, restore, backoff)
    login = await location.run(same_login, (await ctx.credentials()).access, restore)
    return await location.run(plan_for, source, location, restore.id, minor_of(ctx), login)


async def _safety_backup(ctx: Context, restore: Restore, backoff: Backoff) -> tuple[str, datetime | None]:
    """Its name and when it ended. A cluster that may serve goes without one only if the request says so."""
    cause = f"the request says {SKIP_SAFETY_BACKUP}"
    if not restore.skip_safety_backup:
        try:
            backup, ended = await _snapshot_once(ctx, await locator(ctx).own(), restore, restore.safety_round)
            return backup.name, ended
        except (BackupError, EtcdError, SpecError) as error:
            cause = str(error).rstrip(".")
            refused = error.refused_login if isinstance(error, EtcdError) else isinstance(error, Refusal | SpecError)
        if may_serve(ctx) if refused else has_hope(ctx, backoff):
            way_out = f"To restore without one, request '{restore.point[:200]} {SKIP_SAFETY_BACKUP}'."
            raise (Refusal if refused else BackupError)(f"the safety backup failed: {cause[:600]}. {way_out}")
    await ctx.event("SafetyBackupSkipped", f"Restoring without a safety backup: {cause}.", warning=True)
    return "", None


async def _snapshot_once(ctx: Context, location: Location, restore: Restore, round: int) -> tuple[Manifest, datetime]:
    """This round's one snapshot of the present data, even if the controller dies right after taking it.

    Also when it ended; of one that is found again, only the start is known.
    """
    token, epoch = digest([restore.id, round] if round else restore.id), ctx.cluster.status.record.epoch
    if backup := await backup_for(location, epoch, token):
        return backup, backup.time
    async with ctx.maintenance("safety backup", Priority.URGENT):
        record = ctx.cluster.status.record
        if record.swap or record.epoch != epoch or not record.restore or record.restore.id != restore.id:
            raise KubeError(409, "the restore has moved on")  # like any stale picture, it ends the pass quietly
        return await take_snapshot(ctx, location, "safety", (token,)), now()
