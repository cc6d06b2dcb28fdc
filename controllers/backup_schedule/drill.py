"""The loop that runs drills: a restore's proof of the newest point, compared with the source's own hash."""

from contextlib import suppress

from aetcd import rpc

from backup.errors import BackupError, Refusal
from backup.format import Fingerprint
from backup.plan import Plan
from backup.planning import login_for, plan_for
from backup.points import resolve
from backup.snapshot import HASH_TIMEOUT
from common.cron import Schedule, parse_schedule
from common.errors import SpecError
from common.etcd import EtcdError
from common.kube import KubeError
from common.report import Owner, Verdict
from common.units import now
from controllers.backup_schedule import metrics
from controllers.backup_schedule.jobs import Proof
from controllers.backup_schedule.members import ranked
from controllers.backup_schedule.pacing import Backoff, next_slot, share
from controllers.backup_schedule.source import locator, minor_of
from controllers.runtime.context import UNTIL_CHANGED, Context

VERIFIED = "BackupVerified"
_NEXT, _LAST = "backup.nextDrillTime", "backup.lastDrillTime"
OWNER = Owner("drill", (_NEXT, _LAST), (VERIFIED,))


async def reconcile(ctx: Context) -> float | None:
    spec, status, proof = ctx.cluster.spec.backup, ctx.cluster.status, Proof(ctx, "drill")
    if not spec or not spec.drill:
        if ctx.cluster.condition(VERIFIED).reason:
            await _end(ctx, proof)
            await ctx.report({_NEXT: None}, drop=(VERIFIED,))
            metrics.drill_passed.clear(ctx.cluster)
        return UNTIL_CHANGED
    try:
        schedule = parse_schedule(spec.drill.schedule, spec.time_zone, "spec.backup.drill", "spec.backup")
    except SpecError as error:
        await _end(ctx, proof)
        await ctx.report({_NEXT: None}, Verdict(VERIFIED, False, "InvalidSpec", str(error), warning=True))
        metrics.drill_passed.set(ctx.cluster, 0)
        return None
    last = ctx.cluster.condition(VERIFIED)
    due = next_slot(None if spec.suspend else schedule, status.backup.next_drill_time, now())
    if last.reason in ("", "InvalidSpec"):
        await ctx.report({_NEXT: due}, Verdict(VERIFIED, None, "NoDrillYet", "No drill has run yet."))
    else:
        await ctx.report({_NEXT: due})
    if last.status == "Unknown" or last.reason == "InvalidSpec":
        metrics.drill_passed.clear(ctx.cluster)
    else:
        metrics.drill_passed.set(ctx.cluster, last.status == "True")
    if not due or due > now() or not status.backup.last_name or status.record.has_open_restore:
        if ctx.notes.get("started", True):  # also what an earlier process left
            await _end(ctx, proof)
        return (due - now()).total_seconds() if due and due > now() else None

    backoff: Backoff = ctx.notes.setdefault("backoff", Backoff(600))
    backoff.about(ctx.cluster.generation, due)
    if backoff.remaining or not _has_place(ctx):
        return backoff.remaining or 5
    _running(ctx)[ctx.cluster.uid] = ctx.cluster.namespace
    ctx.notes["started"] = True
    try:
        if not await _drill(ctx, proof, schedule, due.isoformat()):
            return 2
    except (BackupError, SpecError, KubeError) as error:
        if isinstance(error, KubeError) and not error.refused:
            raise
        # Doubt leaves the drill due, so it is tried again.
        fields = {_NEXT: schedule.next_after(now())} if isinstance(error, Refusal) else {}
        await ctx.report(fields, Verdict(VERIFIED, False, "DrillFailed", str(error), warning=True))
        backoff.fail()
    await _end(ctx, proof)
    return 0


async def cleanup(ctx: Context) -> None:
    _running(ctx).pop(ctx.cluster.uid, None)


async def _drill(ctx: Context, proof: Proof, schedule: Schedule, id: str) -> bool:
    """True once it has passed."""
    plan = await proof.plan()
    if not plan or plan.id != id:
        await proof.save(plan := await _plan(ctx, id))
    verdict = await proof.run(plan)
    if isinstance(verdict, str):
        return False
    if verdict.error:
        location = await locator(ctx).own()
        catalog = await location.run(location.catalog)
        if all(backup.name != plan.backup for backup in catalog.backups):  # it was pruned under the Job
            await proof.save(await _plan(ctx, id))
            return False
        raise (Refusal if verdict.final else BackupError)(f"{plan.backup} does not restore: {verdict.error}")
    message = f"Restored {plan.backup} up to revision {verdict.revision} in {verdict.seconds} s: {verdict.keys} keys. "
    if plan.fingerprint and not verdict.skipped_hash:
        message += f"The hash at revision {plan.fingerprint.revision} equals the source's."
    else:
        message += "The checksum holds; the source had no hash to compare with."
    metrics.drill_duration.set(ctx.cluster, verdict.seconds)
    await ctx.report({_NEXT: schedule.next_after(now()), _LAST: now()}, Verdict(VERIFIED, True, "DrillPassed", message))
    return True


async def _plan(ctx: Context, id: str) -> Plan:
    record, location = ctx.cluster.status.record, await locator(ctx).own()
    catalog = await location.run(location.catalog)
    point = await location.run(resolve, "latest", catalog, location.changes, now(), record.lineage, record.parent)
    # The manifest's hash ends at the snapshot. Only the source can vouch for the changes after it.
    fingerprint = point.backup.fingerprint
    if (point.segments or not fingerprint) and point.backup.epoch == record.epoch:
        fingerprint = await _ask_source(ctx, point.revision) or fingerprint
    login = await location.run(login_for, (await ctx.credentials()).access)
    plan = await location.run(plan_for, point, location, id, minor_of(ctx), login)
    return plan.model_copy(update={"fingerprint": fingerprint})


async def _ask_source(ctx: Context, revision: int) -> Fingerprint | None:
    if client := next((probe.client for probe in ranked(ctx.cluster, await ctx.survey())), None):
        with suppress(EtcdError):  # it may be compacted
            reply = await client.call("Maintenance", "HashKV", rpc.HashKVRequest(revision=revision), HASH_TIMEOUT)
            return Fingerprint.of(reply, revision)
    return None


async def _end(ctx: Context, proof: Proof) -> None:
    await cleanup(ctx)
    await proof.clear()
    ctx.notes["started"] = False


def _has_place(ctx: Context) -> bool:
    others = [namespace for uid, namespace in _running(ctx).items() if uid != ctx.cluster.uid]
    return len(others) < ctx.settings.max_backups and others.count(ctx.cluster.namespace) < share(
        ctx.settings.max_backups
    )


def _running(ctx: Context) -> dict[str, str]:
    """The namespace of each cluster that is being drilled."""
    running: dict[str, str] = ctx.shared.setdefault("drills", {})
    return running
