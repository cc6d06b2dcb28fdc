"""The cluster as a source of data: which member to read from, and a snapshot of it."""

from collections.abc import Iterable

from backup.catalog import Location
from backup.errors import BackupError
from backup.format import Manifest, Reason
from backup.locate import Locator
from backup.snapshot import Origin, Snapshot
from common.cluster import Cluster
from common.members import Probe
from common.versions import DEFAULT, Version
from controllers.runtime.context import Context


class NoSource(BackupError):
    """No member answers."""


def locator(ctx: Context) -> Locator:
    return Locator(ctx.cluster, ctx.kube.secret, ctx.settings.ambient_s3)


def minor_of(ctx: Context) -> str:
    version = ctx.cluster.status.record.version or ctx.cluster.spec.version.strip()
    return (Version.parse(version) if version else DEFAULT).series


def ranked(cluster: Cluster, probes: Iterable[Probe]) -> list[Probe]:
    """Caught-up followers, then the leader. Without a quorum, whoever has got furthest."""

    def usable(probe: Probe) -> bool:
        if not probe.state or probe.state.learner:
            return False
        # Only a quorum can vouch for a member, and another cluster's Pod may have taken over the address.
        ours = probe.peers is not None or cluster.status.cluster_id in ("", f"{probe.state.cluster_id:x}")
        return ours and not probe.state.corrupt

    def rank(probe: Probe) -> tuple[bool, int]:
        return (False, probe.leads) if probe.healthy else (True, -(probe.state.revision if probe.state else 0))

    return sorted(filter(usable, probes), key=rank)


async def take_snapshot(ctx: Context, location: Location, reason: Reason, answers: tuple[str, ...]) -> Manifest:
    """Call it under the maintenance Lease. Losing that cancels this, and the upload is aborted."""
    record, spec = ctx.cluster.status.record, ctx.cluster.spec.backup
    probes = await ctx.survey()
    client = next((probe.client for probe in ranked(ctx.cluster, probes)), None)
    if not client:
        raise NoSource("no member answers" + next((f": {probe.error}" for probe in probes if probe.error), ""))
    continuous, drilled = bool(spec and spec.continuous), bool(spec and spec.drill)
    after = ctx.cluster.status.backup.last_success_time
    origin = Origin(record.epoch, record.lineage, record.parent, reason, answers, continuous, drilled, after)
    snapshot = Snapshot(client.endpoint, await client.root_metadata())
    try:
        return await location.run(snapshot.take, location, origin)
    finally:
        snapshot.cancel()
