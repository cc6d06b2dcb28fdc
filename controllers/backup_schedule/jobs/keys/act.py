"""Makes the plan of a key restore, and follows its Job."""

from contextlib import suppress

from pydantic import ValidationError

from backup.catalog.location import Location
from backup.catalog.points import ObjectURL, parse_point
from backup.catalog.restore_point import at_snapshot
from backup.errors import BackupError, BackupRefused
from backup.format.layout import Manifest
from backup.restore.plan import KeyCounts, KeyTarget, RestorePlan
from backup.restore.planning import plan_for, signed
from common.api.key_request import LONGEST, KeyRequest
from common.api.names import CLIENT_PORT
from common.api.status import KeyRestoreStatus, Status
from common.backoff import Backoff
from common.digest import digest
from common.errors import SpecError
from common.kube.errors import Conflict, KubeError
from common.kube.lease import Priority
from common.kube.pods import known_quota
from controllers.backup_schedule.jobs.keys import status
from controllers.backup_schedule.jobs.restore.resolving import resolve_point
from controllers.backup_schedule.jobs.runner import LOST, VerifyJob
from controllers.backup_schedule.source import locator, minor_of
from controllers.backup_schedule.writer import backup_for, take_snapshot
from controllers.runtime.context import Context
from defrag.space import FULL


async def take(ctx: Context, request: str) -> None:
    epoch = ctx.cluster.status.record.epoch
    restore = KeyRestoreStatus(request=request[:LONGEST], id=digest(request), epoch=epoch, phase="Preparing")
    await ctx.report(Status(restore_keys=restore))
    try:
        if parse_point((parsed := KeyRequest.parse(request)).point) == "survivor":
            raise BackupRefused("survivor is no point to restore keys from")
    except (BackupRefused, SpecError) as error:
        await status.fail(ctx, restore, str(error))
    else:
        await ctx.event("KeyRestoreRequested", f"Restoring keys from {parsed.point!r} was requested.")


async def run(ctx: Context, job: VerifyJob, restore: KeyRestoreStatus, backoff: Backoff) -> None:
    plan = await job.plan()
    if not (plan and plan.target and plan.id == restore.id):
        if restore.phase == "Restoring":  # `latest` may mean something else by now
            raise BackupRefused(f"its plan, the Secret {ctx.cluster.plan_name(job.purpose)}, was deleted or edited")
        await job.save(plan := await _make_plan(ctx, restore, backoff))
    assert plan.target
    if restore.phase == "Preparing":
        await status.update(ctx, "Starting the Job.", phase="Restoring", undo=plan.target.found.backup)
    result = await job.run(plan)
    if result == LOST:  # it may have written, which the next attempt must know
        await job.save(plan.model_copy(update={"target": plan.target.model_copy(update={"is_retry": True})}))
    if isinstance(result, str):
        counts = await _progress(job)
        await status.update(
            ctx, "Writing the keys." if counts else f"Reading the point: {result}".rstrip(".") + ".", counts
        )
    elif not result.error:
        await status.succeed(ctx, result.counts or KeyCounts(), plan.caveat)
    elif result.final:
        last = result.counts or KeyCounts()
        began = last.put + last.deleted if last.is_complete else restore.total + last.total
        await status.fail(ctx, status.current(ctx), result.error, last, plan.target.is_retry or bool(began))
    else:
        await job.save(await _renewed(ctx, plan))
        raise BackupError(result.error)


async def _make_plan(ctx: Context, restore: KeyRestoreStatus, backoff: Backoff) -> RestorePlan:
    point, own = parse_point(KeyRequest.parse(restore.request).point), await locator(ctx).own()
    assert point != "survivor"
    await status.update(ctx, "Finding the point, and taking a safety backup.")
    if isinstance(point, ObjectURL):
        location = await locator(ctx).own(point)
        plan = await location.run(plan_for, point.key, location, restore.id, minor_of(ctx))
    else:
        state = await resolve_point(ctx, KeyRequest.parse(restore.request).point, own, backoff)
        plan = await own.run(plan_for, state.keys_only, own, restore.id, minor_of(ctx))
    probes, pods = await ctx.probe(), {pod["metadata"]["name"]: pod["spec"] for pod in await ctx.pods()}
    states = {probe.name: probe.state for probe in probes if probe.state and probe.healthy}
    if not states:
        raise BackupError("no member has a quorum")
    if any(alarm.kind == "NOSPACE" for state in states.values() for alarm in state.alarms):
        raise BackupRefused("etcd refuses writes, because it has reached its quota; see SpaceAvailable")
    quotas = {name: known_quota(pods.get(name, {}), state) for name, state in states.items()}
    rooms = (int(FULL * quota) - states[name].db_size_in_use for name, quota in quotas.items() if quota)
    safety = await _safety_backup(ctx, own, restore)
    target = KeyTarget(
        request=restore.request,
        found=await own.run(plan_for, at_snapshot(safety), own, restore.id, plan.minor),
        cluster_id=next(iter(states.values())).cluster_id,
        epoch=restore.epoch,
        room=min(rooms, default=None),
    )
    return plan.model_copy(update={"target": await _with_access(ctx, target)})


async def _safety_backup(ctx: Context, location: Location, restore: KeyRestoreStatus) -> Manifest:
    if backup := await backup_for(location, restore.epoch, restore.id):
        return backup
    async with ctx.maintenance("safety backup", Priority.URGENT):
        if ctx.cluster.status.record.swap or ctx.cluster.status.record.epoch != restore.epoch:
            raise Conflict("the cluster is being restored", 409)  # this ends the pass quietly
        return await take_snapshot(ctx, location, "safety", (restore.id,))


async def _renewed(ctx: Context, plan: RestorePlan) -> RestorePlan:
    """The same states, with today's URLs, members and credentials. That makes it another plan, for another Job."""
    assert plan.target
    point, own = parse_point(KeyRequest.parse(status.current(ctx).request).point), await locator(ctx).own()
    location = await locator(ctx).own(point) if isinstance(point, ObjectURL) else own
    target = plan.target.model_copy(update={"found": await own.run(signed, plan.target.found, own), "is_retry": True})
    return (await location.run(signed, plan, location)).model_copy(update={"target": await _with_access(ctx, target)})


async def _with_access(ctx: Context, target: KeyTarget) -> KeyTarget:
    """The Job dials our own members by name: an address may pass to another cluster's Pod."""
    cluster, own = ctx.cluster, {member.name for member in ctx.cluster.declared_members}
    probes = sorted(await ctx.probe(), key=lambda probe: (not probe.healthy, not probe.is_leader))  # saves a hop
    endpoints = {probe.name: probe.client.endpoint for probe in probes if probe.client}
    if not endpoints:
        raise BackupError("no member answers")
    access = next(iter(endpoints.values())).access  # it differs between members while TLS is turned on or off
    by_name = own if not cluster.spec.external else ()
    addresses = tuple(f"{e.name}:{CLIENT_PORT}" if name in by_name else e.address for name, e in endpoints.items())
    pem = {name: (getattr(access, name) or b"").decode("latin-1") for name in ("ca", "certificate", "key")}
    names = tuple(endpoint.name for endpoint in endpoints.values())
    return target.model_copy(update={"addresses": addresses, "names": names, "password": access.password, **pem})


async def _progress(job: VerifyJob) -> KeyCounts | None:
    with suppress(KubeError, ValidationError):
        return KeyCounts.model_validate_json(await job.last_line())
    return None
