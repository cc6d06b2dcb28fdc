"""Carries out one step of a key restore that runs."""

from typing import assert_never

from backup.catalog.location import Location
from backup.catalog.points import ObjectURL, parse_point
from backup.catalog.restore_point import RestorePoint, at_snapshot, log_after
from backup.errors import BackupError
from backup.restore.plan import KeyTarget, RestorePlan
from backup.restore.planning import plan_for, signed
from common.api.cluster import Cluster
from common.api.key_request import KeyRequest
from common.api.names import CLIENT_PORT
from common.api.status import KeyRestoreStatus
from common.backoff import Backoff
from controllers.backup_schedule import changelog
from controllers.backup_schedule.jobs import steps
from controllers.backup_schedule.jobs.driver import Next, Pass
from controllers.backup_schedule.jobs.keys import plan as actions
from controllers.backup_schedule.jobs.keys import status, undo
from controllers.backup_schedule.jobs.restore.resolving import resolve_point
from controllers.backup_schedule.jobs.runner import Runner
from controllers.backup_schedule.jobs.safety import safety_backup
from controllers.backup_schedule.source import locator, minor_of
from controllers.runtime.context import Context


async def act(runner: Runner, progress: actions.Progress, action: actions.RunAction) -> Next:
    ctx = runner.ctx
    restore = progress.restore
    match action:
        case actions.MakePlan():
            await status.update(ctx, "Finding the point, and storing the present keys for the undo.")
            await runner.save(await _make_plan(ctx, restore, action.destination, runner.backoff))
        case actions.Begin():
            await undo.write(ctx, restore, action.undo)
            await status.update(ctx, "Starting the Job.", phase="Restoring", undo=action.undo)
        case steps.AwaitJob():
            await status.update(ctx, action.why, progress.counts)
            return 0.3
        case steps.RetryJob():
            await runner.save(await _renewed(ctx, restore, action.plan))
            raise BackupError(action.why)
        case actions.Succeed():
            await status.succeed(ctx, action.counts, action.caveat)
            return 0
        case actions.EndInFailure():
            await status.fail(ctx, restore, action.why, action.counts, action.may_have_written)
            return 0
        case _:
            assert_never(action)
    return Pass.GOES_ON


async def _make_plan(
    ctx: Context, restore: KeyRestoreStatus, destination: actions.Destination, backoff: Backoff
) -> RestorePlan:
    text = KeyRequest.parse(restore.request).point
    point = parse_point(text)
    own = await locator(ctx).own()
    present = None
    if isinstance(point, ObjectURL):
        location = await locator(ctx).own(point)
        plan = await location.run(plan_for, point.key, location, restore.id, minor_of(ctx))
    else:
        state = await resolve_point(ctx, text, own, backoff)
        plan = await own.run(plan_for, state.keys_only, own, restore.id, minor_of(ctx))
        present = await _present_in_log(ctx, own, state, restore.epoch)
    found = present or at_snapshot(await safety_backup(ctx, own, restore.epoch, restore.id, _still_runs))
    target = KeyTarget(
        request=restore.request,
        found=await own.run(plan_for, found, own, restore.id, plan.minor),
        is_found_in_log=present is not None,
        cluster_id=destination.cluster_id,
        epoch=restore.epoch,
        room=destination.room,
    )
    return plan.model_copy(update={"target": await _with_access(ctx, target)})


async def _present_in_log(ctx: Context, own: Location, point: RestorePoint, epoch: str) -> RestorePoint | None:
    """None unless the change log leads from the point to every write that has been acknowledged."""
    archiver = changelog.current(ctx)
    if not (archiver and archiver.following and archiver.timeline.header.writer.epoch == epoch):
        return None
    if archiver.timeline.id != point.backup.timeline or not await changelog.catch_up(ctx):
        return None
    stored = archiver.stored
    return await own.run(lambda: log_after(own.catalog(), point, stored))


def _still_runs(cluster: Cluster) -> bool:
    return isinstance(actions.next_action(cluster), actions.Run)


async def _renewed(ctx: Context, restore: KeyRestoreStatus, plan: RestorePlan) -> RestorePlan:
    """The same states, with today's URLs, members and credentials."""
    assert plan.target
    point = parse_point(KeyRequest.parse(restore.request).point)
    own = await locator(ctx).own()
    location = await locator(ctx).own(point) if isinstance(point, ObjectURL) else own
    target = plan.target.model_copy(update={"found": await own.run(signed, plan.target.found, own)})
    return (await location.run(signed, plan, location)).model_copy(update={"target": await _with_access(ctx, target)})


async def _with_access(ctx: Context, target: KeyTarget) -> KeyTarget:
    """The Job dials our own members by name: an address may pass to another cluster's Pod."""
    probes = sorted(await ctx.probe(), key=lambda probe: (not probe.healthy, not probe.is_leader))  # saves a hop
    endpoints = {probe.name: probe.client.endpoint for probe in probes if probe.client}
    if not endpoints:
        raise BackupError("no member answers")
    access = next(iter(endpoints.values())).access  # it differs between members while TLS is turned on or off
    by_name = [] if ctx.cluster.spec.external else [member.name for member in ctx.cluster.declared_members]
    addresses = tuple(f"{e.name}:{CLIENT_PORT}" if name in by_name else e.address for name, e in endpoints.items())
    pem = {name: (getattr(access, name) or b"").decode("latin-1") for name in ("ca", "certificate", "key")}
    names = tuple(endpoint.name for endpoint in endpoints.values())
    return target.model_copy(update={"addresses": addresses, "names": names, "passwords": access.passwords, **pem})
