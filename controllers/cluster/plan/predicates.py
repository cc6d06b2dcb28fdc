"""Questions and small actions that several rules share."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from common.api.names import GROUP
from common.api.record import Record, Swap
from common.api.status import CHANGING
from common.etcd.members import quorum
from common.etcd.versions import Version
from common.gate import Permit, epoch_number
from common.kube.lease import Priority
from common.kube.quantity import parse_quantity
from controllers.cluster.plan.actions import Action, MoveLeader, RemoveMember, Wait
from controllers.cluster.plan.desired import DesiredState, quota_for
from controllers.cluster.plan.member import PVC, Member
from controllers.cluster.plan.state import ObservedState

START_OVER = "To start empty, delete the EtcdCluster and its PVCs."
_ABSENT_IF_UNSCHEDULED_FOR = timedelta(seconds=20)
ONLINE_GROWTH = timedelta(minutes=3)
_TOO_FULL_TO_WAIT = 0.8


def names(members: Iterable[Member]) -> str:
    return ", ".join(member.name for member in members)


def outdated(observed: ObservedState, member: Member) -> bool:
    """Its Pod was made from an older template."""
    return member.pod is not None and member.pod.template != (observed.stuck_template or observed.record.template)


def grows_only_offline(observed: ObservedState, voter: Member) -> bool:
    since = voter.pvc and voter.pvc.awaits_restart_since
    return bool(since and voter.pod and voter.pod.created < since < observed.now - ONLINE_GROWTH)


def needs_restart(observed: ObservedState, voter: Member) -> bool:
    return outdated(observed, voter) or grows_only_offline(observed, voter)


def window_holds(desired: DesiredState, observed: ObservedState, voter: Member) -> bool:
    """Whatever the spec changes for this member has to wait for the maintenance window."""
    record = observed.record
    requested = record.restart_requested or (voter.peer and f"{voter.peer.id:x}" in record.replacing)
    ill = serves_but_unready(voter) or (voter.pvc and voter.pvc.deleting)
    full = voter.state and any(alarm.kind == "NOSPACE" for alarm in voter.state.alarms)
    # Two members are no safe place to stop. A second that is only left from a larger cluster has the old spec too.
    second = observed.member(1)
    has_borrowed = (
        desired.replicas == 1 and second.peer and not (outdated(observed, second) or pvc_mismatch(observed, second))
    )
    fills = _needs_growth(desired, observed, voter)
    return desired.window_is_closed and not (requested or ill or full or fills or has_borrowed)


def _needs_growth(desired: DesiredState, observed: ObservedState, voter: Member) -> bool:
    """A restart brings it nearer to a larger quota, and its old one would not last until the window."""
    record = observed.record
    if desired.quota or not ((desired.max_size or record.grown_size) and voter.pod and voter.state):
        return False
    size = record.volume_size if grows_only_offline(observed, voter) else record.usable_size
    return bool(size) and 0 < voter.pod.quota < min(quota_for(size), voter.state.db_size_in_use / _TOO_FULL_TO_WAIT)


def serves_but_unready(member: Member) -> bool:
    """etcd serves, but something else keeps its Pod out of the Service."""
    return member.healthy and member.pod is not None and bool(member.pod.unready_cause)


def never_started(member: Member) -> bool:
    """The kubelet has tried and failed. Without a reason, etcd may be just about to start."""
    pod = member.pod
    return pod is not None and pod.stage == "down" and bool(pod.reason) and not pod.was_ready


def voters_losing_pvc(observed: ObservedState) -> list[Member]:
    """The voters whose PVC is being deleted, and lasts only as long as their Pod."""
    deleting = (voter for voter in observed.voters if voter.pvc and voter.pvc.deleting)
    return [v for v in deleting if v.pod and not v.pod.terminating and not observed.data_loss(v)]


def is_too_small(observed: ObservedState, pvc: PVC) -> bool:
    return max(pvc.request, pvc.capacity) < parse_quantity(observed.record.volume_size)


def pvc_mismatch(observed: ObservedState, member: Member) -> str:
    """Why its PVC must be replaced, if it must."""
    pvc = member.pvc
    record = observed.record
    if pvc is None:
        return ""
    if pvc.deleting:
        return "its PVC is being deleted"
    if observed.stuck_template:
        return ""  # a new PVC would come from the same claim template
    if record.storage_class is not None and pvc.storage_class != record.storage_class:
        return f"its PVC does not have the storage class {record.storage_class}"
    can_grow = pvc.capacity and observed.classes.get(pvc.storage_class or "")
    if is_too_small(observed, pvc) and not can_grow:
        return f"its volume cannot grow to {record.volume_size} in place"
    return ""


def replacement_reason(desired: DesiredState, observed: ObservedState, member: Member) -> str:
    """Why this member must be replaced even if it is healthy."""
    if member.peer and f"{member.peer.id:x}" in observed.record.replacing:
        return "its replacement was requested"
    if not desired.persistent and outdated(observed, member):
        return "its Pod is outdated, and an emptyDir does not outlive a Pod"
    return pvc_mismatch(observed, member)


def desired_ordinals(desired: DesiredState, observed: ObservedState) -> list[int]:
    if observed.record.join:  # the source's members hold the data too
        return list(range(desired.replicas))
    first = observed.member(0)
    alone = (desired.replicas or len(observed.record.voters)) == 1
    leaves = replacement_reason(desired, observed, first) and not window_holds(desired, observed, first)
    if alone and first.is_voter and leaves:
        return [0, 1]  # a lone member borrows a second to hold the data meanwhile
    return list(range(desired.replicas)) or observed.record.voters


def next_to_join(desired: DesiredState, observed: ObservedState) -> Member | None:
    missing = [observed.member(i) for i in desired_ordinals(desired, observed) if not observed.member(i).peer]
    return min(missing, key=lambda member: member.ordinal in observed.record.kept, default=None)


def peers_of(observed: ObservedState, joiner: Member) -> str:
    """The rest of its --initial-cluster. etcd compares only the URLs, and external names may repeat."""
    own = ((member.name, member.peer) for member in observed.members if member.peer and member is not joiner)
    external = ((f"{member.peer.id:x}", member.peer) for member in observed.external_members if member.peer)
    return "".join(f",{name}={url}" for name, peer in (*own, *external) for url in peer.urls)


def is_absent(desired: DesiredState, observed: ObservedState, member: Member) -> bool:
    """It cannot build new data, and no Pod of it can be serving old data."""
    pod = member.pod
    pvc = member.pvc
    record = observed.record
    if not pod or (pvc and not pvc.ours and not record.epoch):  # that volume may hold an earlier cluster
        return False
    if pod.stage == "unscheduled":
        return member.is_pinned or observed.now > pod.created + _ABSENT_IF_UNSCHEDULED_FOR
    held_since = record.swap and record.swap.started
    new_empty_dir = not desired.persistent and held_since and pod.created >= held_since
    made_for_standby = record.standby and pod.created >= record.standby.since
    was_always_held = new_empty_dir or made_for_standby or not record.epoch
    return bool(member.node_is_down and not pod.past_gate and was_always_held)


def lacks_room(observed: ObservedState, member: Member) -> bool:
    """Its volume is known to be too full for a restore's data."""
    staging = observed.record.restore and observed.record.restore.staging
    is_measured = staging and member.pod and member.pod.staging.get(staging.epoch) == "no room"
    return bool(member.pvc and (member.out_of_space or is_measured))


def initial_ordinals(desired: DesiredState, observed: ObservedState) -> list[int]:
    """Who builds the data of a new epoch. A majority is enough, and the others join later on new volumes."""
    wanted = range(desired.replicas or len(observed.record.voters) or 1)
    absent = {member.ordinal for member in observed.members if is_absent(desired, observed, member)}
    present = [ordinal for ordinal in wanted if ordinal not in absent]
    old = observed.record.voters
    # If their Pods were deleted by force too soon, the absent could still run. They must not be a quorum.
    enough = len(present) >= quorum(len(wanted)) and len(absent.intersection(old)) < quorum(len(old))
    if not enough:
        return list(wanted)
    with_room = [ordinal for ordinal in present if not lacks_room(observed, observed.member(ordinal))]
    return with_room if len(with_room) >= quorum(len(wanted)) else present


def can_spare(observed: ObservedState, member: Member) -> bool:
    """The other voters hold a quorum without it."""
    external = observed.external_voters
    healthy = len(_healthy_others(observed, member)) + sum(voter.healthy for voter in external)
    return healthy >= quorum(len(observed.voters) + len(external))


def _healthy_others(observed: ObservedState, member: Member) -> list[Member]:
    return [voter for voter in observed.voters if voter.healthy and voter != member and not voter.damage]


def wait_for(observed: ObservedState, members: Iterable[Member], reason: str = CHANGING) -> Wait | None:
    problems = [f"{m.name}: {_why_unready(m) if m.healthy else observed.problem(m).message}" for m in members]
    return Wait(f"Waiting for {'; '.join(problems)}.", reason) if problems else None


def _why_unready(member: Member) -> str:
    if member.pod and member.pod.unready_cause:
        return f"etcd serves, but its Pod is not ready ({member.pod.unready_cause})"
    return "its sidecars have not run for long enough yet" if member.in_service else "its Pod is not ready yet"


def wait_until_in_service(observed: ObservedState) -> Wait | None:
    return wait_for(observed, (voter for voter in observed.voters if not voter.in_service))


def remove(desired: DesiredState, observed: ObservedState, member: Member, why: str, priority: Priority) -> Action:
    candidates = _healthy_others(observed, member)
    if member.is_leader and candidates:
        # Prefer one that stays, so that leadership moves only once.
        transferee = min(candidates, key=lambda v: (bool(replacement_reason(desired, observed, v)), v.ordinal))
        message = f"Moving leadership to {transferee.name}, because {member.name} is about to leave."
        return MoveLeader(message, transferee.ordinal, lease=priority)
    return RemoveMember(f"Removing {member.name} from the membership: {why}.", member.ordinal, lease=priority)


def next_epoch(observed: ObservedState) -> str:
    """Each attempt gets its own epoch, so data that was built for another attempt can never start."""
    return f"{epoch_number(observed.record.epoch) + 1}-{observed.token}"


def permit_for(desired: DesiredState, observed: ObservedState, swap: Swap) -> Permit:
    record = observed.record
    initial_members = map(observed.member, swap.initial_members)
    return Permit(
        swap.epoch,
        swap.source,
        series=Version.parse(record.version).series,
        founders=",".join(f"{m.name}={record.peer_tls.url(desired.peer_urls[m.ordinal])}" for m in initial_members),
        revision=swap.revision,
        restore_id=record.restore.id if record.restore else "",
        checksum=record.restore.checksum if record.restore else "",
        login=swap.login,
    )


def restarted_swap(observed: ObservedState) -> Swap | None:
    """The same swap under another epoch, which voids whatever the gates have built so far."""
    swap = observed.record.swap
    return swap and swap.model_copy(update={"epoch": next_epoch(observed)})


def discard_command(desired: DesiredState, members: Sequence[Member]) -> str:
    """The command by which a person gives up the data of these members."""
    if all(member.pvc for member in members):
        return f"{desired.kubectl} delete pvc {' '.join(member.identity.pvc for member in members)}"
    return f"{desired.kubectl} delete pod {' '.join(member.name for member in members)}"


def restore_command(desired: DesiredState, record: Record, point: str) -> str:
    """The command that requests this point. Its #comment makes the request differ from earlier ones."""
    request = f"{point}#{epoch_number(record.epoch)}.{len(record.handled.get('restore', []))}"
    return f"{desired.annotate} '{GROUP}/restore={request}'"


def all_have_restarted(desired: DesiredState, observed: ObservedState) -> bool:
    """While the template cannot be updated, a restart is yet to come."""
    is_stuck = desired.invalid or observed.stuck_template
    return not (is_stuck or any(needs_restart(observed, voter) for voter in observed.voters))
