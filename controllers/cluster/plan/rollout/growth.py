"""With spec.storage.maxSize, the volumes double before live data fills the quota. `volumes` then expands them."""

from common.kube.quantity import parse_quantity
from controllers.cluster.plan.actions import SaveRecord, save
from controllers.cluster.plan.desired import LARGEST_USEFUL_SIZE, DesiredState, default_quota, quota_for
from controllers.cluster.plan.member import Problem
from controllers.cluster.plan.rollout import volumes
from controllers.cluster.plan.state import ObservedState

_SHARE = 0.7
"""Of the quota. With less live data than this, a file that is nearly full has enough free pages for a rescue."""


def grow(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    record = observed.record
    if record.expansion:
        return _take_back(desired, observed)
    if not (desired.max_size and record.volume_size) or _inability(desired, observed):
        return None
    needed = _live_bytes(observed) / _SHARE
    size = parse_quantity(record.volume_size)
    # An adopted cluster's own quota can be nearly its whole volume, which would fill first.
    if needed <= quota_for(record.volume_size) or size >= parse_quantity(_limit(desired)):
        return None
    while size < 4 * needed:
        size *= 2
    grown = min(_quantity(size), _limit(desired), key=parse_quantity)
    why = f"Growing the volumes from {record.volume_size} to {grown}, because the data needs more room."
    return save(record, why, "Grow", grown_size=grown)


def _take_back(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    """Like a size in the spec, a growth that has not reached every volume can be reverted."""
    record = observed.record
    is_allowed = parse_quantity(record.grown_size or 0) <= parse_quantity(desired.max_size or 0)
    if is_allowed or record.grown_size != record.volume_size or not volumes.expanding(observed):
        return None
    return save(record, grown_size=record.usable_size)


def _limit(desired: DesiredState) -> str:
    return min(desired.max_size, LARGEST_USEFUL_SIZE, key=parse_quantity)


def outlook(desired: DesiredState, observed: ObservedState) -> str:
    """For a cluster that has no obstacle."""
    size = observed.record.volume_size
    if observed.record.expansion:
        return f"The volumes are growing to {size}."
    if parse_quantity(size) < parse_quantity(_limit(desired)):
        return f"The volumes have {size}, and may grow to {_limit(desired)}."
    return f"The volumes have {size}, and grow no further. Live data fills at most {_SHARE:.0%} of the quota."


def obstacle(desired: DesiredState, observed: ObservedState) -> Problem | None:
    """Why the cluster will need a person when it fills."""
    record = observed.record
    if inability := _inability(desired, observed):
        return inability
    if _live_bytes(observed) <= _SHARE * max(default_quota(record), quota_for(desired.max_size)):
        return None
    why = f"Live data fills more than {_SHARE:.0%} of the largest quota that"
    if quota_for(desired.max_size) == quota_for(LARGEST_USEFUL_SIZE):
        return Problem("NearMaxSize", f"{why} etcd recommends, so the volumes grow no further. Delete keys.")
    return Problem("NearMaxSize", f"{why} {desired.max_size} allows. Delete keys, or raise spec.storage.maxSize.")


def _inability(desired: DesiredState, observed: ObservedState) -> Problem | None:
    if desired.quota:
        why = "spec.options.quota-backend-bytes fixes the quota, so nothing grows. Remove it, or spec.storage.maxSize."
        return Problem("QuotaIsFixed", why)
    for pvc in (member.pvc for member in observed.members[: observed.record.size]):
        if pvc and pvc.capacity and not observed.classes.get(pvc.storage_class or ""):
            why = (
                f"The storage class {pvc.storage_class or ''!r} does not allow volumes to expand, so nothing grows."
                " Set its allowVolumeExpansion if its driver can do that, or name another in spec.storage.storageClass."
            )
            return Problem("CannotExpand", why)
    return None


def _live_bytes(observed: ObservedState) -> int:
    """A rebuilt cluster or a standby needs room for its backup, which may come from volumes that had grown."""
    record = observed.record
    answer = observed.prepared
    if not record.epoch or record.standby:
        return answer.size if answer and record.restore and answer.id == record.restore.id else 0
    return max((voter.state.db_size_in_use for voter in observed.voters if voter.healthy and voter.state), default=0)


def _quantity(size: int) -> str:
    for unit, suffix in ((2**30, "Gi"), (2**20, "Mi"), (10**9, "G"), (10**6, "M")):
        if size % unit == 0:
            return f"{size // unit}{suffix}"
    return str(size)
