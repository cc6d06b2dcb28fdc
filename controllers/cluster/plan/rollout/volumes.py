"""Volumes that grow in place. Their PVCs follow the record, as every other object does.

The default quota grows only once the volumes have. So an expansion that stalls holds up nothing else,
unless the spec sets a quota that needs the room.
"""

from dataclasses import replace

from common.api.names import GROUP
from common.api.record import Expansion
from common.api.status import EXPANSION_STALLED
from common.kube.quantity import parse_quantity
from controllers.cluster.plan.actions import SaveRecord, Wait, save
from controllers.cluster.plan.desired import DesiredState, default_quota
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.predicates import ONLINE_GROWTH, grows_only_offline, names, outdated, pvc_mismatch
from controllers.cluster.plan.state import ObservedState


def expanding(observed: ObservedState) -> list[Member]:
    """The members whose volumes have yet to reach the record's size, and are not replaced for that."""
    record = observed.record

    def is_expanding(member: Member) -> bool:
        pvc = member.pvc
        if not (pvc and record.volume_size and observed.classes.get(pvc.storage_class or "")):
            return False
        is_small = 0 < pvc.capacity < parse_quantity(record.volume_size)
        return is_small and not (pvc_mismatch(observed, member) or observed.has_foreign_data(member))

    def has_or_gets_data(member: Member) -> bool:
        is_being_rebuilt = record.grown_size and not record.epoch and member.pvc and member.pvc.ours
        return bool(member.peer or member in observed.voters or is_being_rebuilt)

    return [member for member in observed.members if has_or_gets_data(member) and is_expanding(member)]


def wanted_size(desired: DesiredState, observed: ObservedState) -> str:
    return max(filter(None, (desired.volume_size, observed.record.grown_size)), key=parse_quantity)


def follow_size(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    record = observed.record
    size = record.volume_size if shrinks(desired, observed) else wanted_size(desired, observed)
    members = expanding(replace(observed, record=record.changed(volume_size=size)))
    # A volume may grow only while its node runs, and a full cluster must not wait for that with its larger quota.
    if not members or (observed.is_full and all(map(_is_off_its_node, members))):
        return save(record, volume_size=size, expansion=None)
    if record.expansion and size == record.volume_size:
        return None
    previous_size = min(_reached_size(observed, members), size, key=parse_quantity)
    expansion = Expansion(previous_size=previous_size, since=observed.now.replace(microsecond=0))
    why = f"Expanding the PVCs of {names(members)} to {size}."
    return save(record, why, "Grow", volume_size=size, expansion=expansion)


def _reached_size(observed: ObservedState, members: list[Member]) -> str:
    """The record's size is ahead of the volumes after an adoption, or if an earlier release began the expansion."""
    record = observed.record
    capacities = [str(member.pvc.capacity) for member in members if member.pvc]
    # A quota that a member already has is not taken back, because the data may have grown into it.
    if record.usable_size and any(v.pod and v.pod.quota == default_quota(record) for v in observed.voters):
        return record.usable_size
    return min(filter(None, (record.usable_size, *capacities)), key=parse_quantity)


def holds_restart(desired: DesiredState, observed: ObservedState, voter: Member) -> bool:
    """The spec's own quota needs the larger volumes. With it, a disk would fill before etcd raises its alarm."""
    record = observed.record
    if not (record.expansion and voter.pod and outdated(observed, voter)) or grows_only_offline(observed, voter):
        return False
    if desired.invalid:  # the quota that the StatefulSet was left with is not known
        return True
    return desired.quota > max(voter.pod.quota, parse_quantity(record.usable_size) // 4)


def _is_off_its_node(member: Member) -> bool:
    return member.is_stranded or member.is_pinned


def shrinks(desired: DesiredState, observed: ObservedState) -> bool:
    """Reverting an expansion that has not reached every volume does not count as shrinking."""
    sizes = [min(m.pvc.request, m.pvc.capacity) for m in observed.voters if m.pvc and m.pvc.capacity]
    if not (sizes and observed.record.epoch):
        return False
    return parse_quantity(wanted_size(desired, observed)) < min(*sizes, parse_quantity(observed.record.volume_size))


def wait_briefly(observed: ObservedState) -> Wait | None:
    """The members will restart for the larger quota, so other restarts wait a little, to be done in the same turn."""
    members = [member for member in expanding(observed) if _is_under_way(observed, member)]
    return Wait(f"Waiting for the volumes of {names(members)} to be expanded.") if members else None


def _is_under_way(observed: ObservedState, member: Member) -> bool:
    pvc = member.pvc
    expansion = observed.record.expansion
    if not (pvc and expansion) or pvc.expansion_error or pvc.request < parse_quantity(observed.record.volume_size):
        return False
    return observed.now <= max(expansion.since, pvc.awaits_restart_since or expansion.since) + ONLINE_GROWTH


def has_stalled(observed: ObservedState) -> bool:
    """The volume of a member that is down may only be waiting for its Pod."""
    late = (member for member in expanding(observed) if not _is_under_way(observed, member))
    return any(member.healthy and not grows_only_offline(observed, member) for member in late)


def report_stalled(desired: DesiredState, observed: ObservedState) -> Wait | None:
    for member in expanding(observed):
        if member.pvc and not grows_only_offline(observed, member):
            name = member.identity.pvc
            cause = member.pvc.expansion_error or f"see {desired.kubectl} describe pvc {name}"
            request = f"{member.name}#{observed.record.serial}"
            why = (
                f"The PVC {name} does not grow to {observed.record.volume_size} ({cause}). Remove the cause, or move"
                f" the member to a new volume with: {desired.annotate} '{GROUP}/replace-member={request}'"
            )
            if not desired.invalid and any(holds_restart(desired, observed, voter) for voter in observed.voters):
                why = f"No member restarts with a quota above a quarter of its volume until that has grown. {why}"
            return Wait(why, EXPANSION_STALLED)
    return None
