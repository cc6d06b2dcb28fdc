"""What the planner knows of one member."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal, NamedTuple

from common.api.record import MemberIdentity, PeerTls
from common.etcd.members import MemberState, Peer, address_of
from common.gate import GateStatus, Permit


class Problem(NamedTuple):
    reason: str
    message: str


HEALTHY = Problem("Healthy", "")


class Exit(NamedTuple):
    time: datetime
    cause: str


@dataclass(frozen=True)
class Node:
    name: str
    zone: str = ""
    known: bool = True
    """False if it could not be read."""
    ready: bool = True
    cordoned: bool = False
    retired: Literal["", "has been deleted", "is out of service"] = ""
    """An administrator or a cloud has said that it is not coming back."""

    @property
    def fault(self) -> str:
        """Why it takes no Pod, if it takes none."""
        return self.retired or ("is not ready" if not self.ready else "is cordoned" if self.cordoned else "")


@dataclass(frozen=True)
class Pod:
    stage: Literal["unscheduled", "pending", "gate", "down", "running"]
    """`down` and `running` are past the gate, and say what the kubelet says of etcd."""
    template: str
    created: datetime
    gate_image: str = ""
    template_without_quota: str = ""
    terminating: bool = False
    stuck_terminating: bool = False
    """Its deletion is overdue, which usually means that its node does not answer."""
    started: bool = False
    """etcd has loaded its data."""
    ready: bool = False
    was_ready: bool = False
    permit: Permit | None = None
    reason: str = ""
    message: str = ""
    is_refused: bool = False
    """The kubelet cannot pull the image, or cannot create the container."""
    spec_is_at_fault: bool = False
    """It fails for a reason that a new volume would not mend."""
    gate_exit: Exit | None = None
    """The last failure of a gate that has not passed."""
    unready_cause: str = ""
    """What keeps the Pod from being ready although etcd's container is: a sidecar, a readiness gate, a lost node."""
    sidecars_stable: bool = True
    """Its sidecars, if it has any, have run for long enough to be trusted."""
    peers: str = ""
    """The other members that it was told of when it was added."""
    peer_tls: PeerTls | None = None
    serves_tls: bool = False
    checks_clients: bool = False
    """It asks clients for a certificate."""
    open_ports: frozenset[str] = frozenset()
    """Those of `client` and `peer` that need no certificate."""
    serves_v2: bool = False
    quota: int = 0
    """0 stands for no limit."""
    has_gate: bool = True
    """False if the aenix operator made it."""
    shields_etcd: bool = True
    """Another container in it could not get etcd killed for lack of memory."""
    staging: Mapping[str, str] = field(default_factory=dict)
    """By epoch, the state of the container that builds its data ahead: waiting, running, terminated or `no room`."""

    @property
    def past_gate(self) -> bool:
        return self.stage in ("down", "running")


@dataclass(frozen=True)
class PVC:
    storage_class: str | None
    request: int
    capacity: int
    """0 while it is not bound."""
    ours: bool
    """It carries this cluster's record or was made for its lineage, and no gate has found it foreign."""
    deleting: bool = False
    mounted_before: bool = True
    provisioned: bool = False
    """Its volume was made for it, from nothing."""
    awaits_restart_since: datetime | None = None
    expansion_error: str = ""
    """What the storage driver says of an expansion that fails."""


@dataclass(frozen=True)
class Member:
    """An ordinal of the StatefulSet, whether or not etcd's membership has it."""

    ordinal: int
    identity: MemberIdentity
    """From the record, or from the spec for one that is not a recorded voter."""
    pod: Pod | None = None
    pvc: PVC | None = None
    node: Node | None = None
    """Where its Pod is."""
    volume_node: Node | None = None
    """The only node that can mount its volume. It is looked up only while the Pod has no working node."""
    gate: GateStatus | None = None
    """What its gate says, while that waits."""
    peer: Peer | None = None
    """Its entry in etcd's membership."""
    state: MemberState | None = None
    """What its etcd says of itself."""
    healthy: bool = False
    damage: str = ""
    """The evidence that its data is corrupt, or was wiped under the running Pod."""
    out_of_space: bool = False
    """Its etcd has exited, because its volume is full."""
    diverged: bool = False
    """Its etcd has exited, because its data differs from a peer's. That alone does not say whose is right."""
    version_refused: bool = False
    """Its etcd has exited, because the cluster does not admit its version."""
    expelled: bool = False
    """Its etcd has exited, because the cluster has told it that it was removed."""
    error: str = ""
    """Why it gave the operator no answer."""
    login_refused: bool = False
    listens: bool = False
    """Its client port answers, if only with an error."""
    unhealthy_since: datetime | None = None

    @property
    def name(self) -> str:
        return self.identity.name

    @property
    def is_voter(self) -> bool:
        return self.peer is not None and not self.peer.learner

    @property
    def is_leader(self) -> bool:
        return self.state is not None and self.state.is_leader

    @property
    def node_is_down(self) -> bool:
        """Its Pod's status is then stale, and the Pod may or may not be running."""
        return self.node is not None and not self.node.ready

    @property
    def is_stranded(self) -> bool:
        """No kubelet will confirm that its Pod has stopped."""
        return self.pod is not None and (self.pod.stuck_terminating or self.node_is_down)

    @property
    def is_pinned(self) -> bool:
        """Its volume ties it to a node that takes no Pod."""
        return self.volume_node is not None and bool(self.volume_node.fault)

    @property
    def fails_to_start(self) -> bool:
        """Its own node has tried, and has a reason. A Pod that is only being moved has none."""
        pod = self.pod
        return bool(pod and pod.reason and pod.stage != "unscheduled" and not (pod.terminating or self.node_is_down))

    @property
    def in_service(self) -> bool:
        """Healthy, and clients reach it through the Service."""
        return self.healthy and self.pod is not None and self.pod.ready


@dataclass(frozen=True)
class ExternalMember:
    """A member that someone else runs: an entry of the membership, a selected Pod, or both."""

    name: str
    peer: Peer | None = None
    state: MemberState | None = None
    healthy: bool = False
    problem: Problem = HEALTHY
    quota: int = 0
    """0 stands for no limit."""
    signs_tokens: bool = False
    open_ports: frozenset[str] = frozenset()
    ready: bool = False
    """The kubelet says so of its Pod."""

    @property
    def is_voter(self) -> bool:
        return self.peer is not None and not self.peer.learner

    @property
    def is_leader(self) -> bool:
        return self.state is not None and self.state.is_leader


def match_peers(
    members: Sequence[Member], declared_urls: Sequence[str], peers: Iterable[Peer]
) -> tuple[list[Member], tuple[Peer, ...]]:
    """Gives each member its entry of etcd's membership, and returns the entries that are left.

    An entry with an ordinal's own address is that ordinal's, because Raft's messages for it reach that Pod: it may be
    new, or its volume may have moved. Any other entry is matched by its recorded ID, whatever URL it has.
    """
    by_id = {f"{peer.id:x}": peer for peer in peers}
    ids = {address_of(peer.url): id for id, peer in by_id.items()}
    located = [by_id.pop(ids.get(address_of(url), ""), None) for url in declared_urls]
    matched = [replace(m, peer=p or by_id.pop(m.identity.id, None)) for m, p in zip(members, located, strict=True)]
    return matched, tuple(by_id.values())
