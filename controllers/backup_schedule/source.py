"""The cluster as a source of data: whether it continues its backups, and a snapshot of it."""

from contextlib import suppress
from dataclasses import replace

from aetcd import rpc

from backup.catalog import Location
from backup.errors import BackupError, Refusal
from backup.forks import Standing, Tip, compare
from backup.format import Fork, Manifest, Reason, branch_name
from backup.locate import Locator
from backup.snapshot import Origin, Snapshot
from common.etcd import Client, EtcdError
from common.members import container_status
from common.versions import DEFAULT, Version
from controllers.backup_schedule import changelog
from controllers.backup_schedule.members import ranked
from controllers.runtime.context import Context

_FLUSH_SECONDS = 5
_NO_LOGIN = (
    "etcd checks root's password only with a quorum, and no client certificate logs in as root. "
    "Bring the members back, or restore latest"
)


class NoSource(BackupError):
    """No member answers."""


class NoLogin(Refusal):
    """Members answer, but the operator cannot log in to them."""


def locator(ctx: Context) -> Locator:
    return Locator(ctx.cluster, ctx.kube.secret, ctx.settings.ambient_s3)


def minor_of(ctx: Context) -> str:
    version = ctx.cluster.status.record.version or ctx.cluster.spec.version.strip()
    return (Version.parse(version) if version else DEFAULT).series


async def find_fork(ctx: Context, location: Location) -> Fork | None:
    """When no member can be asked, only one that was noticed before."""
    with suppress(NoSource, NoLogin, EtcdError):
        return (await _examine(ctx, location, await _source(ctx)))[1].fork
    return noticed_fork(ctx)


def noticed_fork(ctx: Context) -> Fork | None:
    """One that no backup has followed yet."""
    archiver, fork = changelog.current(ctx), ctx.notes.get("fork", (None, None))[1]
    return fork or (archiver.fork if archiver else None)


def forget_fork(ctx: Context) -> None:
    """The next comparison starts afresh."""
    ctx.notes.pop("fork", None)
    ctx.notes.pop("compared", None)


async def has_restarted(ctx: Context) -> bool:
    """Whether the members may have other volumes than when they were last compared with the bucket."""
    return not (running := await _containers(ctx)) or ctx.notes.get("compared") != running


async def take_snapshot(ctx: Context, location: Location, reason: Reason, answers: tuple[str, ...]) -> Manifest:
    """Call it under the maintenance Lease. Losing that cancels this, and the upload is aborted."""
    record, spec, client = ctx.cluster.status.record, ctx.cluster.spec.backup, await _source(ctx)
    if archiver := changelog.current(ctx):
        await archiver.flush(0, _FLUSH_SECONDS)  # what it holds may be all that shows a fork
    tip, standing = await _examine(ctx, location, client)
    if standing.lagging and reason in ("fork", "key", "changes", "auth"):
        raise BackupError("there is no quorum, and the member that answers has less than the bucket")
    branch, fork = tip.branch, next((backup.fork for backup in tip.backups), None)
    if standing.fork:
        branch, fork = branch_name(record.epoch, standing.fork), standing.fork
    origin = Origin(
        branch,
        record.lineage,
        record.parent,
        reason,
        answers,
        continuous=bool(spec and spec.continuous),
        after=ctx.cluster.status.backup.last_success_time,
        fork=fork,
        lagging=standing.lagging,
        drilled=bool(spec and spec.drill),
    )
    snapshot = Snapshot(client.endpoint, await client.root_metadata())
    try:
        backup = await location.run(snapshot.take, location, origin)
    finally:
        snapshot.cancel()
    ctx.notes.pop("fork", None)
    ctx.shared[taken_key(ctx)] = backup.name
    if not await location.run(location.lists, backup):
        raise BackupError(f"{location.store.url(location.key(backup))} was stored, but the bucket does not list it")
    if standing.fork:
        abandoned = (
            f"The other history's backups, up to {tip.backups[-1].name}, restore by name." if tip.backups else ""
        )
        message = f"The data does not continue its backups, as when volumes are put back: {standing.fork.cause}."
        await ctx.event("HistoryForked", f"{message} {backup.name} begins a new branch. {abandoned}".strip(), True)
    return backup


def taken_key(ctx: Context) -> str:
    """Under this, the loops share the name of the last backup that any of them took."""
    return f"taken/{ctx.cluster.uid}"


async def _source(ctx: Context) -> Client:
    probes = await ctx.survey()
    if not (probe := next(iter(ranked(ctx.cluster, probes)), None)) or not (client := probe.client):
        errors = [probe.error for probe in probes if probe.error]
        if not ctx.cluster.status.ready and any(error.unanswered_login for error in errors):
            raise NoLogin(_NO_LOGIN)
        raise NoSource("no member answers" + next((f": {error}" for error in errors), ""))
    if probe.peers is not None or not client.endpoint.access.password:
        return client
    # Without a quorum only the certificate can log in, unless authentication is off.
    client = ctx.clients.to(replace(client.endpoint, access=replace(client.endpoint.access, password="")))
    try:
        await client.call("Maintenance", "HashKV", rpc.HashKVRequest(revision=2**62))  # needs root, and reads nothing
    except EtcdError as error:
        if error.refused_login:
            raise (NoSource if ctx.cluster.status.ready else NoLogin)(_NO_LOGIN) from None
    return client


async def _examine(ctx: Context, location: Location, client: Client) -> tuple[Tip, Standing]:
    record, archiver, running = ctx.cluster.status.record, changelog.current(ctx), await _containers(ctx)
    tip = await location.run(lambda: Tip.of(location.catalog(), record.lineage, record.epoch))
    # A fork that was seen once stands, although a compaction may have hidden it since.
    for branch, fork in (
        ctx.notes.get("fork", ("", None)),
        (archiver.branch, archiver.fork) if archiver else ("", None),
    ):
        if fork and branch == tip.branch:
            return tip, Standing(0, fork)
    standing = await compare(client, location, tip, await has_restarted(ctx))
    ctx.notes["fork"] = (tip.branch, standing.fork)
    if not standing.lagging:
        ctx.notes["compared"] = running
    return tip, standing


async def _containers(ctx: Context) -> set[str]:
    return {id for pod in await ctx.pods() if (id := container_status(pod, "etcd").get("containerID"))}
