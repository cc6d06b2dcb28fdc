"""The cluster as a source of data: whether it continues its backups, and a snapshot of it."""

from contextlib import suppress
from dataclasses import replace

from backup.capture.forks import BranchHead, Comparison, compare
from backup.capture.snapshot import Origin, Snapshot
from backup.catalog.locate import Locator
from backup.catalog.location import Location
from backup.errors import BackupError, BackupRefused
from backup.format.layout import Fork, Manifest, Reason, branch_name
from common.etcd.client import Client
from common.etcd.errors import EtcdError, LoginRefused
from common.etcd.versions import DEFAULT, Version
from controllers.backup_schedule import changelog
from controllers.backup_schedule.members import ranked
from controllers.runtime.context import Context

_NO_LOGIN = (
    "etcd checks root's password only with a quorum, and no client certificate logs in as root. "
    "Bring the members back, or restore latest"
)


class NoSource(BackupError):
    """No member answers."""


class NoLogin(BackupRefused):
    """Members answer, but the operator cannot log in to them."""


def locator(ctx: Context) -> Locator:
    return Locator(ctx.cluster, ctx.kube.secret, ctx.settings.ambient_s3)


def minor_of(ctx: Context) -> str:
    version = ctx.cluster.status.record.version or ctx.cluster.spec.version.strip()
    return (Version.parse(version) if version else DEFAULT).series


async def find_fork(ctx: Context, location: Location) -> Fork | None:
    """Compares the cluster with the bucket. If no member can be asked, returns only a fork that was noticed before."""
    with suppress(NoSource, NoLogin, EtcdError):
        return (await _examine(ctx, location, await _source(ctx)))[1].fork
    return noticed_fork(ctx)


def noticed_fork(ctx: Context) -> Fork | None:
    """A fork that was noticed, and that no backup has followed yet."""
    archiver, fork = changelog.current(ctx), ctx.notes.get("fork", (None, None))[1]
    return fork or (archiver.fork if archiver else None)


def forget_fork(ctx: Context) -> None:
    """The next comparison starts afresh."""
    ctx.notes.pop("fork", None)
    ctx.notes.pop("compared", None)


async def has_restarted(ctx: Context) -> bool:
    """Whether the members may have other volumes than when they were last compared with the bucket."""
    return not (running := await _processes(ctx)) or ctx.notes.get("compared") != running


async def take_snapshot(ctx: Context, location: Location, reason: Reason, answers: tuple[str, ...]) -> Manifest:
    """Call it under the maintenance Lease. Losing that cancels this, and the upload is aborted."""
    record, spec, client = ctx.cluster.status.record, ctx.cluster.spec.backup, await _source(ctx)
    await changelog.flush(ctx, 0)  # what the archiver holds may be all that shows a fork
    head, comparison = await _examine(ctx, location, client)
    if comparison.lagging and reason in ("fork", "key", "changes", "auth"):
        raise BackupError("there is no quorum, and the member that answers is behind the backups")
    branch, fork = head.branch, next((backup.fork for backup in head.backups), None)
    if comparison.fork:
        branch, fork = branch_name(record.epoch, comparison.fork), comparison.fork
    origin = Origin(
        branch,
        record.lineage,
        record.parent,
        reason,
        answers,
        continuous=bool(spec and spec.continuous),
        after=ctx.cluster.status.backup.last_success_time,
        fork=fork,
        lagging=comparison.lagging,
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
    if comparison.fork:
        message = f"The data does not continue its backups, as when volumes are put back: {comparison.fork.cause}."
        message += f" {backup.name} begins a new branch."
        if head.backups:
            message += f" To restore a backup of the old history, up to {head.backups[-1].name}, give its name."
        await ctx.event("HistoryForked", message, warning=True)
    return backup


def taken_key(ctx: Context) -> str:
    """Under this, the loops share the name of the last backup that any of them took."""
    return f"taken/{ctx.cluster.uid}"


async def _source(ctx: Context) -> Client:
    probes = await ctx.probe()
    if not (probe := next(iter(ranked(ctx.cluster, probes)), None)) or not (client := probe.client):
        errors = [probe.error for probe in probes if probe.error]
        if not ctx.cluster.status.ready and any(error.login_unanswered for error in errors):
            raise NoLogin(_NO_LOGIN)
        raise NoSource("no member answers" + next((f": {error}" for error in errors), ""))
    if probe.peers is not None or not client.endpoint.access.password:
        return client
    # Without a quorum only the certificate can log in, unless authentication is off.
    client = ctx.clients.to(replace(client.endpoint, access=replace(client.endpoint.access, password="")))
    try:
        await client.hash_kv(2**62)  # needs root, and reads nothing
    except LoginRefused:
        raise (NoSource if ctx.cluster.status.ready else NoLogin)(_NO_LOGIN) from None
    except EtcdError:
        pass  # the revision is in the future
    return client


async def _examine(ctx: Context, location: Location, client: Client) -> tuple[BranchHead, Comparison]:
    record, archiver, running = ctx.cluster.status.record, changelog.current(ctx), await _processes(ctx)
    head = await location.run(lambda: BranchHead.of(location.catalog(), record.lineage, record.epoch))
    # A fork that was seen once still counts, although a compaction may have hidden it since.
    from_archiver = (archiver.branch, archiver.fork) if archiver else ("", None)
    for branch, fork in (ctx.notes.get("fork", ("", None)), from_archiver):
        if fork and branch == head.branch:
            return head, Comparison(0, fork)
    comparison = await compare(client, location, head, await has_restarted(ctx))
    ctx.notes["fork"] = (head.branch, comparison.fork)
    if not comparison.lagging:
        ctx.notes["compared"] = running
    return head, comparison


async def _processes(ctx: Context) -> set[str]:
    return {member.process for member in (await ctx.target()).members if member.process}
