"""Which member to read from."""

from collections.abc import Iterable

from common.api.cluster import Cluster
from common.etcd.target import Probe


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
