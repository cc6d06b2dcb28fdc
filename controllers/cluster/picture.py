"""All that the planner knows: one immutable picture of Kubernetes and etcd."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from common.etcd import Alarm, MemberState, Peer
from common.gate import Finding, Mark, Permit
from common.members import quorum
from common.record import Record
from common.status import Prepared

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Refusal(NamedTuple):
    """Why one object or one part of the spec is not as it should be. All that can do without it goes on."""

    reason: str
    message: str
    stops: Literal["", "restores", "everything"] = ""


class Exit(NamedTuple):
    time: datetime
    cause: str


@dataclass(frozen=True)
class Pod:
    stage: Literal["unscheduled", "pending", "gate", "down", "running"]
    """`down` and `running` are past the gate, and say what the kubelet says of etcd."""
    template: str
    created: datetime
    gate_image: str = ""
    terminating: bool = False
    silent: bool = False
    """Its deletion is overdue, so its node does not answer."""
    started: bool = False
    """etcd has loaded its data."""
    ready: bool = False
    was_ready: bool = False
    permit: Permit | None = None
    reason: str = ""
    message: str = ""
    gate_exit: Exit | None = None
    """The last failure of a gate that has not passed."""
    hindrance: str = ""
    """What keeps the Pod from being ready although etcd's container is: a sidecar, a readiness gate, a lost node."""
    steady: bool = True
    """Its sidecars, if it has any, have run for long enough to be trusted."""

    @property
    def past_gate(self) -> bool:
        return self.stage in ("down", "running")


@dataclass(frozen=True)
class Claim:
    storage_class: str | None
    request: int
    capacity: int
    """0 while it is not bound."""
    ours: bool
    """It carries this cluster's record or was made for its lineage, and no gate has found it foreign."""
    deleting: bool = False
    mounted_before: bool = True
    awaits_restart_since: datetime | None = None

    @property
    def has_been_used(self) -> bool:
        return self.mounted_before and not self.deleting


@dataclass(frozen=True)
class Member:
    """A place in the StatefulSet, whether or not etcd's membership has it."""

    ordinal: int
    name: str
    pod: Pod | None = None
    claim: Claim | None = None
    finding: Finding | None = None
    """What its gate says, while that waits."""
    peer: Peer | None = None
    state: MemberState | None = None
    healthy: bool = False
    damage: str = ""
    """Proof that its data is corrupt, or was wiped under the running Pod."""
    error: str = ""
    """Why it gave the operator no answer."""
    refused_login: bool = False
    listens: bool = False
    """Its client port answers, if only with a refusal."""
    ill_since: datetime | None = None

    @property
    def votes(self) -> bool:
        return self.peer is not None and not self.peer.learner

    @property
    def leads(self) -> bool:
        return self.state is not None and self.state.leads

    @property
    def fit(self) -> bool:
        """Healthy, and clients reach it through the Service."""
        return self.healthy and self.pod is not None and self.pod.ready


@dataclass(frozen=True)
class Picture:
    now: datetime
    token: str
    """Random, for whatever needs a new name."""
    record: Record
    members: tuple[Member, ...] = ()
    """Every possible place, by ordinal."""
    quorum: bool = False
    """A member served a linearizable read. Only then do members have a `peer`."""
    quorum_since: datetime | None = None
    strangers: tuple[Peer, ...] = ()
    corrupt_alarms: tuple[Alarm, ...] = ()
    hashes_agree: bool = False
    classes: Mapping[str, bool] = field(default_factory=dict)
    """The storage classes that exist, and whether each allows growth."""
    foreign_object: str = ""
    """An object with one of our names that we did not make."""
    unreadable_record: str = ""
    """What is wrong with a copy of the record."""
    refusals: tuple[Refusal, ...] = ()
    standing_template: str = ""
    """While the StatefulSet cannot be updated: the template that it has."""
    created: datetime = _LONG_AGO
    """When this EtcdCluster was made, which may be long after its volumes."""
    watched_since: datetime = _LONG_AGO
    """Since when this controller has been free to act on the cluster."""
    drift: bool = False
    """Some object differs from what the spec and the record call for."""
    may_roll: bool = True
    prepared: Prepared | None = None
    backup_taken_for: str = ""
    handled_elsewhere: Mapping[str, list[str]] = field(default_factory=dict)

    @property
    def voters(self) -> list[Member]:
        return [m for m in self.members if (m.votes if self.quorum else m.ordinal in self.record.voters)]

    @property
    def survivors(self) -> list[Member]:
        """The voters whose data is not proven lost."""
        return [voter for voter in self.voters if not self.loss(voter)]

    @property
    def shut_out(self) -> bool:
        """No voter answers the operator, yet the kubelet calls a quorum of them ready."""
        ready = [voter for voter in self.voters if voter.pod and voter.pod.ready]
        return not any(voter.state for voter in self.voters) and len(ready) >= quorum(len(self.voters))

    @property
    def may_serve(self) -> bool:
        return self.quorum or self.shut_out

    @property
    def positions(self) -> dict[str, int]:
        return {voter.name: voter.state.raft_index for voter in self.voters if voter.state}

    def member(self, ordinal: int) -> Member:
        return self.members[ordinal]

    def gate_is_current(self, member: Member) -> bool:
        orders = (self.record.epoch, self.record.next_epoch)
        return member.finding is not None and (member.finding.epoch_seen, member.finding.next_epoch_seen) == orders

    def has_foreign_data(self, member: Member) -> bool:
        found = member.finding
        if found is None or found.disk != "data":
            return found is not None and found.disk == "foreign"
        if found.home and found.epoch == self.record.epoch and not self.record.copied_from:
            return True
        return Mark(found.lineage, found.epoch).is_foreign_to(Mark(self.record.lineage, self.record.epoch))

    def loss(self, member: Member) -> str:
        """Proof that this member's data is gone. Silence is none."""
        found, permit = member.finding, member.pod and member.pod.permit
        if found is None or not self.gate_is_current(member) or self.has_foreign_data(member):
            return member.damage
        if found.disk == "empty":
            return "" if permit and member.peer and permit.member_id == member.peer.id else "its volume is empty"
        return "" if found.epoch == self.record.epoch else "its data is from before a restore"

    def trouble(self, member: Member) -> tuple[str, str]:
        """Why a member is not healthy: a word and a phrase."""
        pod = member.pod
        if pod is None:
            return "NoPod", "it has no Pod; if that lasts, see the StatefulSet's Events"
        if pod.terminating:
            way = f"once you know that the machine is off, run kubectl delete pod {member.name} --force"
            silent = ("NodeSilent", f"its node does not confirm its end ({way})")
            return silent if pod.silent else ("Stopping", "it is stopping")
        if self.has_foreign_data(member):
            return "ForeignVolume", f"the volume of claim data-{member.name} holds data that is not this cluster's"
        if member.finding and (self.record.next_epoch or not self.record.epoch):
            return "Held", member.finding.error or "it waits at its gate for the new data"
        if member in self.voters and (loss := self.loss(member)):
            return "DataLost", loss
        claim = member.claim
        if (
            pod.stage == "unscheduled"
            and claim
            and not claim.capacity
            and claim.storage_class not in (None, "", *self.classes)
        ):
            return pod.reason, f"{pod.reason}: the storage class {claim.storage_class!r} does not exist"
        if pod.reason:
            return pod.reason, f"{pod.reason}: {pod.message}".rstrip(": ")
        if not pod.past_gate:
            return "Waiting", "it waits at its gate" if member.finding else "its gate has not answered"
        if member.peer and member.peer.learner:
            return "CatchingUp", "it is catching up"
        if member.refused_login:
            return "LoginRefused", f"etcd refuses the login in spec.security ({member.error})"
        if member.state:
            return "NoQuorum", "it reaches no quorum"
        return (
            ("Unreachable", f"it does not answer ({member.error})") if pod.started else ("Starting", "it is starting")
        )
