"""What justifies destroying data, or starting without any. Silence never does: each rule names its evidence.

The other rules of the planner say when a deletion is wanted, and ask here whether it is allowed.
docs/contributing/internals.md lists them all.
"""

from collections.abc import Sequence

from common.api.record import Record, Restore, Swap
from common.api.status import Prepared
from common.etcd.members import quorum
from controllers.cluster.plan.actions import Action, RemoveMember, SaveRecord, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.predicates import initial_ordinals, is_absent, never_started, outdated, voters_losing_pvc
from controllers.cluster.plan.state import ObservedState

# The volume of an ordinal that is not in the membership


def may_discard(observed: ObservedState, member: Member) -> bool:
    """Its absence from the membership is no evidence: the etcd that answers may have lost its own data."""
    if member.peer or _is_someone_elses(observed, member):
        return False
    if _is_given_up(member) or _is_empty(observed, member) or _was_expelled(observed, member):
        return True
    if member.ordinal in observed.record.kept:
        return False
    if not observed.quorum and member.ordinal in observed.record.voters:
        return _was_replaced(observed, member)  # a removal that was noted may not have been made
    return member.ordinal in observed.record.discardable or _was_replaced(observed, member)


def in_doubt(observed: ObservedState) -> list[Member]:
    """Who may hold the only copy of a write, and is not seen in the membership. Without a quorum, nobody is seen."""
    outside = [m for m in observed.members if not (m.peer or _is_someone_elses(observed, m))]
    return [m for m in outside if _has_been_used(observed, m) and not may_discard(observed, m)]


def kept(observed: ObservedState) -> list[Member]:
    """Those that the record keeps, and that nobody has given up since."""
    return [member for member in in_doubt(observed) if member.ordinal in observed.record.kept]


def write_down(observed: ObservedState, action: Action | None) -> SaveRecord | None:
    """What the record must say before this action. Evidence goes with a Pod, and a removal leaves none.

    A note lasts until the ordinal has joined again, or until its member turns out to stay.
    """
    if not (observed.quorum and observed.record.epoch):
        return None
    ordinals = {m.ordinal for m in observed.members if (m.pvc or m.pod) and may_discard(observed, m)}
    if isinstance(action, RemoveMember):
        ordinals.add(action.ordinal)
    return save(observed.record, discardable=sorted(ordinals))


def before_permit(record: Record, ordinal: int) -> SaveRecord | None:
    """A learner is about to fill this volume, so what was noted of it no longer holds."""
    return save(record, discardable=[other for other in record.discardable if other != ordinal])


def is_unused(observed: ObservedState, member: Member) -> bool:
    """Its PVC has no volume yet, or one that was made from nothing and that no member has started on."""
    pvc = member.pvc
    if not pvc or not pvc.ours or pvc.mounted_before:
        return False
    return not pvc.capacity or (pvc.provisioned and not _has_been_used(observed, member))


def _is_someone_elses(observed: ObservedState, member: Member) -> bool:
    return observed.has_foreign_data(member) or bool(member.pvc and not member.pvc.ours)


def _is_given_up(member: Member) -> bool:
    """Its deletion has been asked for already."""
    return member.pvc.deleting if member.pvc else bool(member.pod and member.pod.terminating)


def _is_empty(observed: ObservedState, member: Member) -> bool:
    if member.pvc and not member.gate:
        return is_unused(observed, member)
    return not _has_been_used(observed, member)


def _has_been_used(observed: ObservedState, member: Member) -> bool:
    if member.gate:
        return member.gate.disk != "empty"
    if member.pod and (member.pod.past_gate or member.pod.was_ready):
        return True
    return bool(member.pvc and (member.pvc.mounted_before or member.ordinal in observed.record.voters))


def _was_expelled(observed: ObservedState, member: Member) -> bool:
    """Its removal follows all of its writes in the log, and a voter that cannot have started empty serves that log."""
    return member.expelled and any(voter.healthy and voter.pod and voter.pod.has_gate for voter in observed.voters)


def _was_replaced(observed: ObservedState, member: Member) -> bool:
    """Its data is from before a restore. That restore has noted the volumes that it could not account for."""
    return member.gate is not None and member.gate.epoch != observed.record.epoch


# Pods, which take an emptyDir with them, and a PVC that is being deleted


def may_delete_pod(desired: DesiredState, member: Member) -> bool:
    pod = member.pod
    keeps_data = desired.persistent and not (member.pvc and member.pvc.deleting)
    # A reboot runs the gate again, so the stage alone proves nothing.
    has_no_data = pod is None or (pod.stage in ("unscheduled", "pending") and not pod.was_ready)
    return keeps_data or has_no_data


def may_delete_waiting_pod(desired: DesiredState, member: Member) -> bool:
    """Its gate may vouch for an emptyDir. Data that is staged there may be the present epoch's already."""
    gate = member.gate
    is_blank = not desired.persistent and gate is not None and gate.disk == "empty" and not gate.staged
    return is_blank or may_delete_pod(desired, member)


def may_stop_all(desired: DesiredState, observed: ObservedState) -> bool:
    return desired.persistent and not voters_losing_pvc(observed)


def pods_to_keep(observed: ObservedState) -> list[int]:
    """The StatefulSet must not shrink past these, because their Pods have the data."""
    return [member.ordinal for member in in_doubt(observed) if not member.pvc]


# Starting without data


def may_start_empty(desired: DesiredState, observed: ObservedState) -> bool:
    """An empty etcd under the name of a lost one would look like its successor, to clients and to a later rebuild."""
    return not desired.backs_up or desired.starts_empty or observed.empty_folder == desired.own_folder


def may_do_without_backup(desired: DesiredState, restore: Restore, answer: Prepared) -> bool:
    """The spec allows it, and a complete listing has shown that there is none."""
    return bool(restore.bootstrap and desired.bootstrap and desired.bootstrap.if_missing == "Empty" and answer.missing)


def may_start_over(desired: DesiredState, observed: ObservedState) -> bool:
    """On emptyDirs no Pod has had this data before, so the kubelet knows that a majority has never started on it."""
    if desired.persistent or _shows_service(observed):
        return False
    others = [voter for voter in observed.voters if not (never_started(voter) and outdated(observed, voter))]
    return len(others) < quorum(len(observed.voters))


def _shows_service(observed: ObservedState) -> bool:
    """etcd answers only once it has had a quorum."""
    return any(voter.state or (voter.pod and voter.pod.was_ready) for voter in observed.voters)


# Restores


def gets_restored_data(desired: DesiredState, observed: ObservedState, member: Member) -> bool:
    return member.ordinal < (desired.replicas or observed.record.size)


def kept_from_restore(desired: DesiredState, observed: ObservedState) -> list[Member]:
    """Those that are kept, and that a restore would overwrite."""
    return [member for member in kept(observed) if gets_restored_data(desired, observed, member) or not member.pvc]


def not_backed_up(desired: DesiredState, observed: ObservedState, restore: Restore, answer: Prepared) -> list[Member]:
    """The members that may hold a write which this restore would destroy the last copy of."""
    record = observed.record
    if restore.skip_safety_backup or restore.from_survivor or not record.epoch:
        return []
    if observed.quorum:  # the writes after the safety backup are archived before the members stop
        return [] if answer.safety_backup else observed.voters
    if _has_never_served(observed):
        return []
    initial_members = initial_ordinals(desired, observed)
    learners = [member for member in in_doubt(observed) if member.ordinal not in (*record.voters, *record.kept)]

    def is_covered(member: Member) -> bool:
        if member.pvc and member.ordinal not in initial_members and is_absent(desired, observed, member):
            return True  # its volume is kept
        if record.join and record.join.forgotten:
            return False  # the backup may be of the etcd that now runs in the source's place
        return member.state is not None and member.state.revision <= answer.safety_revision

    return [member for member in (*observed.survivors, *learners) if not is_covered(member)]


def _has_never_served(observed: ObservedState) -> bool:
    """Only a Pod that is older than the data can vouch for that. The operator may have been away."""
    began = observed.record.began
    if not began or observed.record.settled or _shows_service(observed):
        return False
    unknown = [voter for voter in observed.voters if not voter.pod or voter.pod.created > began.time]
    return len(unknown) < quorum(len(observed.voters))


def newly_overwritten(desired: DesiredState, observed: ObservedState, swap: Swap) -> list[Member]:
    """Who would get the new data if the swap began again now, although no backup is known to have its writes."""
    restore = observed.record.restore
    if not restore or restore.needs_undo or restore.skip_safety_backup or restore.from_survivor:
        return []
    added = set(initial_ordinals(desired, observed)) - set(swap.initial_members)
    return [member for member in observed.survivors if member.pvc and member.ordinal in added]


def kept_by_backup(observed: ObservedState, swap: Swap, passed_over: Sequence[Member]) -> list[Member]:
    """Without an undo, a member that gets no new data may have the only copy of a write."""
    restore = observed.record.restore
    if swap.source != "backup" or not restore or restore.undo or observed.record.standby:  # that kept its own
        return []
    left_out = [m for m in in_doubt(observed) if m.pvc and m.ordinal not in swap.initial_members]
    return [member for member in left_out if member in passed_over or not restore.skip_safety_backup]


def kept_by_survivor(observed: ObservedState, survivor: Member) -> list[Member]:
    """Those whose logs go further than the survivor's, and those that could not say."""
    assert survivor.gate
    position = (survivor.gate.log_term, survivor.gate.log_index)

    def may_be_ahead(member: Member) -> bool:
        gate = member.gate
        if gate is None:
            return member.pvc is not None
        is_intact = gate.no_vote or not gate.damaged
        return gate.epoch == observed.record.epoch and is_intact and (gate.log_term, gate.log_index) > position

    return list(filter(may_be_ahead, in_doubt(observed)))


def unneeded_in(observed: ObservedState, epoch: str, staying: Sequence[int]) -> list[int]:
    """The ordinals whose volumes may go once this epoch has begun. Before the first, ours have all been empty."""
    if any(member.gate and member.gate.epoch == epoch for member in observed.members):
        return []  # it began long ago, in a copy of the record that is lost
    return [m.ordinal for m in observed.members if m.pvc and m.pvc.ours and m.ordinal not in staying]


def kept_without_record(observed: ObservedState, epoch: str) -> list[int]:
    """Only the lost record knew whether the restore that replaced their data had all of their writes."""
    return [m.ordinal for m in observed.members if m.gate and m.gate.disk == "data" and m.gate.epoch != epoch]
