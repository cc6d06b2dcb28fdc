"""Which member to read from, and whether it is known to have a timeline's data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from backup.catalog.timelines import Timeline
from common.api.cluster import Cluster
from common.digest import digest
from common.etcd.target import Probe
from controllers.runtime.context import Context


def ranked(cluster: Cluster, probes: Iterable[Probe]) -> list[Probe]:
    """Caught-up followers, then the leader. Without a quorum, whoever has got furthest."""

    def usable(probe: Probe) -> bool:
        if not probe.state or probe.state.learner:
            return False
        # Only a quorum can vouch for a member, and another cluster's Pod may have taken over the address.
        ours = probe.peers is not None or cluster.status.cluster_id in ("", f"{probe.state.cluster_id:x}")
        return ours and not probe.state.corrupt

    def rank(probe: Probe) -> tuple[bool, int]:
        return (False, probe.is_leader) if probe.healthy else (True, -(probe.state.revision if probe.state else 0))

    return sorted(filter(usable, probes), key=rank)


def witness(timeline: str, process: str) -> str:
    return digest([timeline, process])


@dataclass(frozen=True)
class Members:
    """What the members have just answered, and which process each of them is."""

    cluster: Cluster
    probes: list[Probe]
    processes: dict[str, str]

    @classmethod
    async def ask(cls, ctx: Context) -> Self:
        ctx.forget("Pod")
        target = await ctx.target()
        processes = {member.name: member.process for member in target.members if member.process}
        return cls(ctx.cluster, await target.probe(ctx.clients), processes)

    def witnesses(self, timeline: str, source: Probe) -> list[str]:
        """The processes that are sure to have the same data as this member."""
        sharing = [probe for probe in self.probes if probe.peers] if source.peers else [source]
        return sorted(witness(timeline, self.processes[p.name]) for p in sharing if p.name in self.processes)

    def is_witnessed(self, timeline: Timeline, source: Probe) -> bool:
        known = {*timeline.header.witnesses, *self.cluster.status.backup.witnesses}
        return not known.isdisjoint(self.witnesses(timeline.id, source))
