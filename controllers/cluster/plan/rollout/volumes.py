"""Volumes that grow in place. Their PVCs follow the record, as every other object does.

The default quota grows only once the volumes have. So an expansion that stalls holds up nothing else.
"""

from dataclasses import replace

from common.api.names import GROUP
from common.api.record import Expansion
from common.api.status import EXPANSION_STALLED
from common.kube.quantity import parse_quantity
from controllers.cluster.plan.actions import SaveRecord, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.predicates import ONLINE_GROWTH, grows_only_offline, names, pvc_mismatch
from controllers.cluster.plan.state import ObservedState


def expanding(observed: ObservedState) -> list[Member]:
    """The members whose volumes have yet to reach the record's size, and are not replaced for that."""

    def is_expanding(member: Member) -> bool:
        pvc = member.pvc
        if not (pvc and observed.record.volume_size and observed.classes.get(pvc.storage_class or "")):
            return False
        is_small = 0 < pvc.capacity < parse_quantity(observed.record.volume_size)
        return is_small and not (pvc_mismatch(observed, member) or observed.has_foreign_data(member))

    return [m for m in observed.members if (m.peer or m in observed.voters) and is_expanding(m)]


def follow_size(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    record = observed.record
    size = record.volume_size if shrinks(desired, observed) else desired.volume_size
    members = expanding(replace(observed, record=record.changed(volume_size=size)))
    # A volume may grow only while its node runs, and a full cluster must not wait for that with its larger quota.
    if not members or (observed.is_full and all(map(_is_off_its_node, members))):
        return save(record, volume_size=size, expansion=None)
    if record.expansion and size == record.volume_size:
        return None
    previous_size = min(record.usable_size or size, size, key=parse_quantity)
    expansion = Expansion(previous_size=previous_size, since=observed.now.replace(microsecond=0))
    why = f"Expanding the PVCs of {names(members)} to {size}."
    return save(record, why, "Grow", volume_size=size, expansion=expansion)


def _is_off_its_node(member: Member) -> bool:
    return member.is_stranded or member.is_pinned


def shrinks(desired: DesiredState, observed: ObservedState) -> bool:
    """Reverting an expansion that has not reached every volume does not count as shrinking."""
    sizes = [min(m.pvc.request, m.pvc.capacity) for m in observed.voters if m.pvc and m.pvc.capacity]
    if not (sizes and observed.record.epoch):
        return False
    return parse_quantity(desired.volume_size) < min(*sizes, parse_quantity(observed.record.volume_size))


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
            return Wait(why, EXPANSION_STALLED)
    return None
