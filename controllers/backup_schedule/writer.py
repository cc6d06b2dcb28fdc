"""Writes to the cluster's timeline: goes on with it if the data provably does, and otherwise begins another."""

from dataclasses import dataclass

from backup.capture.position import Head
from backup.capture.proof import Source, prove
from backup.capture.snapshot import Origin, Snapshot
from backup.catalog.location import Catalog, Location
from backup.catalog.succession import Identity, Proof, beginning, candidates, continuation, current, request_mark
from backup.catalog.timelines import Timeline
from backup.errors import BackupError
from backup.format.layout import Manifest, Reason
from backup.format.timeline import HEADER, new_id
from backup.restore.download import check_readable
from common.api.status import BackupStatus
from common.kube.lease import LeaseBusy
from common.kube.report import Owner
from controllers.backup_schedule import changelog, writes
from controllers.backup_schedule.source import Chosen, choose_member
from controllers.runtime.context import Context

OWNER = Owner("timeline", ("backup.timeline",))
_LAGGING = "there is no quorum, and the member that answers is behind the backups"


@dataclass(frozen=True)
class Standing:
    """How the data of one member stands to the bucket."""

    member: Chosen
    catalog: Catalog
    timeline: Timeline | None
    """The one that the proof is about, if any has been written from this data."""
    proof: Proof
    goes_on: bool
    """The member's backups belong on that timeline."""

    @property
    def witnesses(self) -> list[str]:
        assert self.timeline
        return self.member.members.witnesses(self.timeline.id, self.member.probe)


async def examine(ctx: Context, location: Location) -> Standing:
    await changelog.flush(ctx, 0)  # what the archiver holds may be all that contradicts the data
    member = await choose_member(ctx)
    identity = Identity.of(ctx.cluster)
    catalog = await location.run(location.catalog)
    assert member.probe.state
    best, proof = None, Proof(member.probe.state.revision)
    for timeline in await location.run(candidates, catalog, identity):
        found = await _prove(ctx, member, catalog, timeline)
        if not best or (found.continues, found.shared) > (proof.continues, proof.shared):
            best, proof = timeline, found
    is_own = best is not None and best == current(catalog, identity)
    goes_on = is_own and best is not None and best.stored and (proof.lagging or (proof.continues and best.is_open))
    return Standing(member, catalog, best, proof, goes_on)


async def _prove(ctx: Context, member: Chosen, catalog: Catalog, timeline: Timeline) -> Proof:
    archiver = changelog.current(ctx)
    if archiver and archiver.unproven and archiver.timeline.id == timeline.id:
        return archiver.unproven
    head = await catalog.location.run(Head.of, catalog, timeline)
    source = Source(member.client, member.members.is_witnessed(timeline, member.probe))
    return await prove(source, catalog.location, head)


async def open_timeline(ctx: Context, location: Location) -> Standing:
    """Call it under the maintenance Lease. The result always has a timeline that the member's backups belong on."""
    standing = await examine(ctx, location)
    state = standing.member.probe.state
    seal = ctx.cluster.status.record.seal
    stays_fenced = seal is not None and seal.cause == "takeover"
    if state and state.fenced and standing.member.probe.peers and not stays_fenced:  # its snapshot would refuse writes
        raise LeaseBusy("waiting for the members to take writes again")
    if standing.proof.lagging and not standing.goes_on:  # a timeline of its data would replace one that has more
        raise BackupError(_LAGGING)
    if not standing.goes_on:
        return await _begin(ctx, location, standing)
    assert standing.timeline
    await ctx.report(BackupStatus(timeline=standing.timeline.id), owner=OWNER)
    return standing


async def _begin(ctx: Context, location: Location, standing: Standing) -> Standing:
    member = standing.member
    catalog = standing.catalog
    base = standing.timeline
    proof = standing.proof
    identity = Identity.of(ctx.cluster)
    id = new_id(ctx.ports.randomness)
    if base:
        header = await location.run(continuation, catalog, identity, base, proof, ctx.clock.now(), id)
    else:
        header = await location.run(beginning, catalog, identity, ctx.clock.now(), id)
    header = header.model_copy(update={"witnesses": tuple(member.members.witnesses(header.id, member.probe))})
    await changelog.stop(ctx)
    last = catalog.timelines.get(identity.timeline)
    if catalog.missed and identity.timeline and not (last and last.stored):
        # Only a store that does not answer has the last timeline's header. Once back, it must not pass for a rival's.
        header = header.model_copy(update={"replaces": header.replaces | {identity.timeline: ctx.clock.now()}})
    # Status first: an ID without a header is passed over, but a header that status lacks would look like a rival's.
    await ctx.report(BackupStatus(timeline=header.id), owner=OWNER)
    await location.run(location.put, header.id, HEADER, header.dump())
    writes.note(ctx)
    if header.cause == "fork" or proof.contradiction:
        cause = proof.contradiction or "it is from before a restore"
        message = f"The data does not continue its backups, as when volumes are put back: {cause}."
        message += f" Timeline {header.id} begins."
        if earlier := next((stretch.timeline for stretch in header.history), base and base.id):
            command = f"kubectl etcd restore {ctx.cluster.name} -n {ctx.cluster.namespace} latest --timeline={earlier}"
            message += f" To restore the other history, run: {command}"
        await ctx.event("HistoryForked", message, warning=True)
    else:
        await ctx.event("TimelineBegun", f"Timeline {header.id} begins (cause: {header.cause}).")
    return Standing(member, catalog, Timeline(header, stored=True), Proof(proof.present, continues=True), True)


async def take_snapshot(
    ctx: Context, location: Location, reason: Reason, answers: tuple[str, ...], standing: Standing | None = None
) -> Manifest:
    """Call it under the maintenance Lease. Losing that cancels this, and the upload is aborted."""
    standing = standing or await open_timeline(ctx, location)
    assert standing.timeline
    spec = ctx.cluster.spec.backup
    client = standing.member.client
    lagging = standing.proof.lagging
    if lagging and reason not in ("schedule", "request", "upgrade", "safety"):
        raise BackupError(_LAGGING)
    origin = Origin(
        standing.timeline.id,
        reason,
        (*answers, *map(request_mark, ctx.cluster.status.record.handled.get("restore", [])[-1:])),
        continuous=bool(spec and spec.continuous),
        after=max(filter(None, (ctx.cluster.status.backup.last_success_time, standing.timeline.header.began))),
        lagging=lagging,
        drilled=bool(spec and spec.drill),
    )
    snapshot = Snapshot(client.dialer, client.endpoint, await client.root_metadata())
    location = next(iter(location.writers().values()))  # a manifest must go where its snapshot is
    try:
        backup = await location.run(snapshot.take, location, origin)
    finally:
        snapshot.cancel()
    writes.note(ctx)
    if not await location.run(location.lists, backup):
        raise BackupError(f"{location.store.url(location.key(backup))} was stored, but the bucket does not list it")
    await location.run(check_readable, location, location.key(backup))
    return backup


async def backup_for(location: Location, epoch: str, token: str) -> Manifest | None:
    """The backup of the cluster's present data that was taken for this request, if there is one."""
    catalog = await location.run(location.catalog)
    own = {id for id, timeline in catalog.timelines.items() if timeline.header.writer.epoch == epoch}
    return next((backup for backup in catalog.backups if token in backup.answers and backup.timeline in own), None)
