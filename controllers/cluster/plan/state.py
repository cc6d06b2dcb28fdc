"""All that the planner knows: one immutable view of Kubernetes and etcd."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from common.api.record import Inherited, Record
from common.api.standby import SiteStatus, TakenOver
from common.api.status import Condition, Prepared, Sealed
from common.etcd.members import Alarm, Pair, Peer, quorum
from common.gate import DataDirMarker
from controllers.cluster.plan.member import ExternalMember, Member, Pod, Problem

_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_STUCK_AFTER = timedelta(seconds=30)


class Blocker(NamedTuple):
    """Why one object or one part of the spec is not as it should be. Work that does not need it continues."""

    reason: str
    message: str
    stops: Literal["", "restores", "everything"] = ""


class Deed(NamedTuple):
    """A destructive action, whatever it was taken for."""

    kind: type
    ordinals: tuple[int, ...]


class Tries(NamedTuple):
    times: int
    seconds_ago: float
    """Since the last."""


class AenixSettings(NamedTuple):
    """What the Pods of the aenix operator run with."""

    inherited: Inherited | None = None
    image: str = ""
    fault: str = ""
    """Why our own Pods could not take their place."""


class LeftBehind(NamedTuple):
    """The PVCs of one claim template that have this cluster's labels, but were made by the aenix operator."""

    inherited: Inherited
    ordinals: tuple[int, ...]


class Login(NamedTuple):
    """What etcd says of its authentication."""

    enabled: bool
    password: Literal["", "newest", "former", "unknown", "impossible"] = ""
    """Which password root has. It is `impossible` if root was made without one, and empty if there is none to try."""


@dataclass(frozen=True)
class ObservedState:
    now: datetime
    token: str
    """Random, for whatever needs a new name."""
    record: Record
    members: tuple[Member, ...] = ()
    """One for each possible ordinal."""
    quorum: bool = False
    """A member served a linearizable read. Only then do members have a `peer`."""
    quorum_since: datetime | None = None
    unlinked: tuple[Pair, ...] = ()
    """Members that serve, but do not reach each other."""
    unknown_members: tuple[Peer, ...] = ()
    external_members: tuple[ExternalMember, ...] = ()
    """Those of spec.external or of spec.bootstrap.join. There are then no unknown members."""
    forgotten: bool = False
    """The source of a join has a quorum that knows nothing of our members. It does not count as `quorum`."""
    aenix: AenixSettings | None = None
    """Present while the members are the aenix operator's."""
    left_behind: tuple[LeftBehind, ...] = ()
    """Looked for only while the cluster has no data."""
    corrupt_alarms: tuple[Alarm, ...] = ()
    hashes_agree: bool = False
    """Every healthy member has the same data, and they are a majority. It is asked only on a sign of corruption."""
    hashes_differ: bool = False
    """Every healthy member has told its hash, and those are not all the same."""
    login: Login | None = None
    """None if nobody was asked, or nobody has answered."""
    remembers_password: bool = True
    """The operator's own Secret has the spec's password, so root may be given it."""
    first_login: str | None = ""
    """The ID of the login for data that comes from no backup. It is None while the operator's own Secret lacks that."""
    revocation: str = ""
    certificates: Condition | None = None
    """The condition CertificatesReady."""
    classes: Mapping[str, bool] = field(default_factory=dict)
    """The storage classes that exist, and whether each allows growth."""
    assigned_ids: tuple[int, int] = (0, 0)
    """The user and the group that the namespace assigns to Pods, if it does."""
    foreign_object: str = ""
    """An object with one of our names that we did not make."""
    unreadable_record: str = ""
    """What is wrong with a copy of the record."""
    blockers: tuple[Blocker, ...] = ()
    missing_secrets: Mapping[str, str] = field(default_factory=dict)
    """While a restore is prepared: by the hash of a Pod template in use, a Secret that it must mount and cannot."""
    has_old_gate_image: bool = False
    """The StatefulSet cannot be given the record's gate image."""
    stuck_template: str = ""
    """While the StatefulSet cannot be updated, or a restore keeps it back: the template that it has."""
    created: datetime = _LONG_AGO
    """When this EtcdCluster was made, which may be long after its volumes."""
    watched_since: datetime = _LONG_AGO
    """Since when this controller has been free to act on the cluster."""
    drift: bool = False
    """Some object differs from what the spec and the record call for."""
    lacks_safeguards: bool = False
    """A PVC would go with the EtcdCluster against the spec, or status has lost what the spec is read with."""
    drained: tuple[int, ...] = ()
    """The ordinals whose Pods have been taken out of the client Service."""
    drained_for: timedelta = timedelta()
    tries: Mapping[Deed, Tries] = field(default_factory=dict)
    """What has been done since the cluster last was as it should be."""
    has_rollout_slot: bool = True
    prepared: Prepared | None = None
    """The backup controller's answer to a restore request."""
    is_verifying: bool = False
    """It has saved the restore's plan, and a Job is at work on that."""
    backup_taken_for: str = ""
    backup_ready: Condition | None = None
    """That condition, if it is about the present spec."""
    empty_folder: str = ""
    """A hash of the folder in which the backup controller has found no backup."""
    sealed: Sealed | None = None
    """Its answer to the record's present request for a seal."""
    site: SiteStatus = SiteStatus()  # noqa: RUF009 (it is frozen)
    """What it has read of the other sites."""
    handled_elsewhere: Mapping[str, list[str]] = field(default_factory=dict)
    """The other controllers' requests, which the record must remember too."""

    @property
    def voters(self) -> list[Member]:
        return [m for m in self.members if (m.is_voter if self.quorum else m.ordinal in self.record.voters)]

    @property
    def external_voters(self) -> list[ExternalMember]:
        return [member for member in self.external_members if member.is_voter]

    @property
    def serves(self) -> bool:
        """A quorum serves, and it is not merely that of an etcd which has yet to be joined."""
        return self.quorum and bool(self.record.epoch or not self.external_members)

    @property
    def lacks_endpoints(self) -> bool:
        """etcd serves, but something else keeps every Pod out of the Service. In a join the source's serve too."""
        pods = [voter.pod for voter in self.voters if voter.healthy and voter.pod]
        return bool(pods) and all(pod.unready_cause for pod in pods) and not self.record.join

    @property
    def serves_clients(self) -> bool:
        return self.serves and not (self.corrupt_alarms or self.fenced or self.lacks_endpoints)

    @property
    def source_may_run(self) -> bool:
        """A restore would then make a second cluster. The operator alone may be shut out, so the kubelet counts too."""
        join = self.record.join
        if not join:
            return False
        # It is another cluster by now. But emptyDirs are restored from a snapshot, which that etcd might give.
        if join.forgotten and any(member.pvc for member in self.members):
            return self.quorum
        signs = (m.state or m.ready or m.problem.reason == "LoginRefused" for m in self.external_members)
        return self.quorum or any(signs)

    @property
    def survivors(self) -> list[Member]:
        """The voters whose data is not known to be lost."""
        return [voter for voter in self.voters if not self.data_loss(voter)]

    @property
    def operator_locked_out(self) -> bool:
        """A quorum of the voters do not answer the operator, yet the kubelet calls them ready."""
        hidden = [voter for voter in self.voters if voter.pod and voter.pod.ready and not voter.state]
        return len(hidden) >= quorum(len(self.voters))

    @property
    def may_serve(self) -> bool:
        return self.quorum or self.operator_locked_out

    @property
    def fenced(self) -> bool:
        """The members have a quorum, and refuse writes because the backup controller has told them to."""
        return self.quorum and any(member.state.fenced for member in self.members if member.state)

    @property
    def taken_over(self) -> TakenOver | None:
        """Present from when another site is known to have taken over, until the members stop."""
        record = self.record
        found = (record.seal and record.seal.taken_over) or self.site.taken_over
        return found if found and found.epoch == record.epoch and not record.standby else None

    @property
    def is_full(self) -> bool:
        """The members have a quorum, and refuse writes because of a NOSPACE alarm."""
        states = (member.state for member in self.members if member.healthy and member.state)
        return any(alarm.kind == "NOSPACE" for state in states for alarm in state.alarms)

    @property
    def positions(self) -> dict[str, int]:
        """Each voter's Raft index."""
        return {voter.name: voter.state.raft_index for voter in self.voters if voter.state}

    def member(self, ordinal: int) -> Member:
        return self.members[ordinal]

    def is_stuck(self, member: Member) -> bool:
        """Kubernetes has been unable to place or start its Pod for longer than that takes in passing."""
        pod = member.pod
        if not (pod and (member.fails_to_start or pod.stage == "unscheduled")):
            return False
        return self.now > max(pod.created, member.unhealthy_since or pod.created) + _STUCK_AFTER

    def awaits_cutover(self, member: Member) -> bool:
        """A learner that could vote. With its vote, the source's members would no longer be a quorum by themselves."""
        join = self.record.join
        peer = member.peer
        has_started = peer and peer.learner and peer.name and member.listens
        return bool(join and not join.cutover and has_started and len(self.voters) + 1 >= len(self.external_voters))

    def gate_is_current(self, member: Member) -> bool:
        """The kubelet has brought its gate the present configuration."""
        gate_config = (self.record.epoch, self.record.next_epoch)
        return member.gate is not None and (member.gate.epoch_seen, member.gate.next_epoch_seen) == gate_config

    def has_foreign_data(self, member: Member) -> bool:
        gate = member.gate
        if gate is None or gate.disk != "data":
            return gate is not None and gate.disk == "foreign"
        if gate.copied_from and gate.epoch == self.record.epoch and not self.record.copied_from:
            return True
        current = DataDirMarker(self.record.lineage, self.record.epoch)
        return DataDirMarker(gate.lineage, gate.epoch).is_foreign_to(current)

    def data_loss(self, member: Member) -> str:
        """The evidence that this member's data is gone, if there is any. Not answering is no evidence."""
        gate = member.gate
        permit = member.pod and member.pod.permit
        if gate is None or not self.gate_is_current(member) or self.has_foreign_data(member):
            return member.damage
        if gate.disk == "empty":
            return "" if permit and member.peer and permit.member_id == member.peer.id else "its volume is empty"
        return "" if gate.epoch == self.record.epoch else "its data is from before a restore"

    def problem(self, member: Member) -> Problem:
        """Why a member is not healthy."""
        if not (pod := member.pod):
            return Problem("NoPod", "it has no Pod; if that lasts, see the StatefulSet's Events")
        if pod.stuck_terminating and member.state:
            return Problem("NodeSilent", "its node does not stop the deleted Pod, and etcd still runs there")
        if pod.stuck_terminating:
            advice = f"confirm that the machine is off, then run kubectl delete pod {member.name} --force"
            return Problem("NodeSilent", f"its node does not confirm that the Pod has stopped ({advice})")
        if pod.terminating:
            return Problem("Stopping", "it is stopping")
        if self.awaits_cutover(member):
            return Problem("AwaitingCutover", "it stays a learner, so that the source's members are a quorum")
        return self._data_problem(member) or self._pod_problem(member, pod) or _etcd_problem(member, pod)

    def how_to_make_room(self, member: Member) -> str:
        """With a quorum, a volume that cannot grow is replaced."""
        if not member.pvc:
            return "raise spec.storage.emptyDir.sizeLimit"
        if member.pvc.capacity < member.pvc.request:
            return "its PVC is being expanded"
        if self.quorum or self.classes.get(member.pvc.storage_class or ""):
            return "raise spec.storage.size"
        return "its storage class cannot expand it, so make room on it by hand"

    def _data_problem(self, member: Member) -> Problem | None:
        if self.has_foreign_data(member):
            why = f"the PVC {member.identity.pvc} holds data that is not this cluster's"
            return Problem("ForeignVolume", f"{why} (if nobody needs that data, delete the PVC and the Pod)")
        if member.gate and self.record.holds_gates:
            return Problem("Held", member.gate.error or "it waits at its gate for the new data")
        if member in self.voters and (cause := self.data_loss(member)):
            return Problem("DataLost", cause)
        return None

    def _pod_problem(self, member: Member, pod: Pod) -> Problem | None:
        if member.node and member.node_is_down and not member.state:
            return Problem("Unreachable", f"its node {member.node.name} {member.node.fault}")
        if pod.stage == "unscheduled" and (node := member.volume_node) and node.fault:
            why = f"the volume of {member.identity.pvc} is on the node {node.name}, which {node.fault}"
            advice = "bring that node back, or replace the member" if self.quorum else "bring that node back"
            return Problem(pod.reason, f"{why} ({advice})")
        unbound_class = member.pvc.storage_class if member.pvc and not member.pvc.capacity else None
        if pod.stage == "unscheduled" and unbound_class and unbound_class not in self.classes:
            return Problem(pod.reason, f"{pod.reason}: the storage class {unbound_class!r} does not exist")
        if member.out_of_space:
            return Problem("VolumeFull", f"its volume is full ({self.how_to_make_room(member)})")
        if pod.reason:
            return Problem(pod.reason, f"{pod.reason}: {pod.message}".rstrip(": "))
        if member.gate and member.gate.error:
            return Problem("Waiting", member.gate.error)
        if not pod.past_gate:
            return Problem("Waiting", "it waits at its gate" if member.gate else "its Pod is still starting")
        return None


def _etcd_problem(member: Member, pod: Pod) -> Problem:
    if member.peer and member.peer.learner:
        return Problem("CatchingUp", "it is a learner, and is catching up")
    if member.login_refused:
        return Problem("LoginRefused", f"etcd refuses the login in spec.security ({member.error})")
    if member.state:
        return Problem("NoQuorum", "it cannot reach a quorum")
    if pod.started:
        return Problem("Unreachable", f"it does not answer ({member.error})")
    return Problem("Starting", "it is starting")
