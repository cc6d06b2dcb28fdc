"""Repairs that disturb nobody. They are done beside the pass's action, and one that fails holds nothing up."""

from dataclasses import dataclass
from datetime import timedelta

from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.state import ObservedState

_DEFRAG_GRACE = timedelta(seconds=20)


@dataclass(frozen=True)
class ReturnToService:
    """Put these Pods back into the client Service. It needs the maintenance Lease."""

    ordinals: tuple[int, ...]


@dataclass(frozen=True)
class AddIdleEntry:
    """Add an entry to the Raft log that changes no data."""


@dataclass(frozen=True)
class CancelDowngrade:
    """This does not raise the cluster's version: etcd waits for the learner's, and then follows the lowest."""


Chore = ReturnToService | AddIdleEntry | CancelDowngrade


def plan_chores(desired: DesiredState, observed: ObservedState) -> list[Chore]:
    if desired.external or observed.aenix:
        return []
    chores: list[Chore | None] = [_return_to_service(observed)]
    if observed.quorum and not desired.paused:
        chores += [_free_starting_member(observed), _end_blocking_downgrade(observed)]
    return [chore for chore in chores if chore]


def _return_to_service(observed: ObservedState) -> ReturnToService | None:
    """A controller took them out and died. If it is still at work, taking the Lease would only delay it."""
    is_overdue = observed.drained and observed.drained_for > _DEFRAG_GRACE
    return ReturnToService(observed.drained) if is_overdue else None


def _free_starting_member(observed: ObservedState) -> AddIdleEntry | None:
    """A starting member whose own announcement reaches it inside a snapshot believes itself far behind.

    It keeps its client port shut until it has applied one more entry, which an idle cluster would never send.
    """
    running = (m for m in observed.members if m.peer and m.peer.name and m.pod and m.pod.stage == "running")
    return AddIdleEntry() if any(not member.listens for member in running) else None


def _end_blocking_downgrade(observed: ObservedState) -> CancelDowngrade | None:
    """While a downgrade is enabled, etcd lets no new member start, of either version."""
    learners = (m for m in observed.members if m.peer and m.peer.learner and not m.peer.name)
    return CancelDowngrade() if any(learner.version_refused for learner in learners) else None
