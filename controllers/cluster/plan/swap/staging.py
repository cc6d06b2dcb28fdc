"""A restore's data is built beside the old while the members still serve, so that the stop is only a rename.

Nothing depends on it. A gate takes that data only if it matches its own permit, and otherwise builds its own.
"""

from datetime import timedelta

from common.api.record import Source, Swap
from controllers.cluster.plan.actions import StageData
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.predicates import initial_ordinals, names, next_epoch, permit_for
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap import revisions

_TO_START = timedelta(minutes=1)
_TO_BUILD = timedelta(hours=2)


def new_swap(desired: DesiredState, observed: ObservedState, source: Source, initial_members: list[int]) -> Swap:
    """With the epoch that was built ahead, if that still fits."""
    epoch = next_epoch(observed)
    revision = revisions.first_revision(observed)
    staged = observed.record.restore and observed.record.restore.staging
    fits = staged and (staged.source, staged.initial_members) == (source, initial_members)
    if staged and fits and revisions.is_still_ahead(observed, staged.revision):
        epoch = staged.epoch
        revision = staged.revision
    return Swap(
        epoch=epoch,
        source=source,
        initial_members=initial_members,
        revision=0 if source == "empty" else revision,
        since=observed.now.replace(microsecond=0),
        origin=desired.origin,
        login=(source != "backup" and observed.first_login) or "",
    )


def begin(desired: DesiredState, observed: ObservedState) -> StageData | None:
    """Call it only with a quorum. An emptyDir would go with its Pod."""
    record = observed.record
    restore = observed.record.restore
    if not (restore and restore.phase == "Preparing" and observed.is_verifying and desired.persistent):
        return None
    swap = new_swap(desired, observed, "backup", initial_ordinals(desired, observed))
    members = [m for m in map(observed.member, swap.initial_members) if m.in_service and m.pod and m.pod.shields_etcd]
    if restore.staging or not members:
        return None
    changed = record.model_copy(update={"restore": restore.model_copy(update={"staging": swap})})
    why = f"Building the restored data beside the old on {names(members)}."
    return StageData(why, changed, permit_for(desired, observed, swap), tuple(member.ordinal for member in members))


def unfinished(observed: ObservedState) -> list[Member]:
    if not (observed.quorum and observed.record.restore and (swap := observed.record.restore.staging)):
        return []
    states = ("waiting", "running") if observed.now < swap.since + _TO_START else ("running",)
    serving = (member for member in observed.members if member.in_service and observed.now < swap.since + _TO_BUILD)
    return [member for member in serving if member.pod and member.pod.staging.get(swap.epoch) in states]
