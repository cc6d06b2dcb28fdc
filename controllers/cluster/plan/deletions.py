"""What justifies destroying data. Silence never does: each rule names its evidence."""

from common.api.record import Restore
from common.api.status import Prepared
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.predicates import initial_ordinals, is_absent
from controllers.cluster.plan.state import ObservedState


def may_start_empty(desired: DesiredState, observed: ObservedState) -> bool:
    """An empty etcd under the name of a lost one would look like its successor, to clients and to a later rebuild."""
    return not desired.backs_up or desired.starts_empty or observed.empty_folder == desired.own_folder


def not_backed_up(desired: DesiredState, observed: ObservedState, restore: Restore, answer: Prepared) -> list[Member]:
    """The members that may hold a write which this restore would destroy the last copy of."""
    record = observed.record
    if restore.skip_safety_backup or restore.from_survivor:
        return []
    if observed.quorum:  # the writes after the safety backup are archived before the members stop
        return [] if answer.safety_backup else observed.voters
    has_served = any(voter.state or (voter.pod and voter.pod.was_ready) for voter in observed.voters)
    if record.began and not (record.settled or has_served):
        return []
    initial_members = initial_ordinals(desired, observed)

    def is_covered(member: Member) -> bool:
        keeps_volume = member.ordinal not in initial_members and is_absent(desired, observed, member)
        return keeps_volume or bool(member.state and member.state.revision <= answer.safety_revision)

    return [member for member in observed.survivors if not is_covered(member)]
