"""What earlier passes have seen and done. Losing it only changes how long the planner waits."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from common.api.cluster import Cluster
from common.api.names import ORDINALS, SERVING
from controllers.cluster.observe.inventory import Inventory
from controllers.cluster.plan.actions import Action
from controllers.cluster.plan.repeats import deed_of
from controllers.cluster.plan.state import Deed, ObservedState, Tries


@dataclass
class Memory:
    """Its times in seconds are of the monotonic clock."""

    watched_since: datetime | None = None
    drained_uids: list[str] = field(default_factory=list)
    drained_since: float = 0
    goal: object = None
    """What the deeds were done for. A new spec or request starts their count anew."""
    deeds: dict[Deed, list[float]] = field(default_factory=dict)

    def add_to(self, observed: ObservedState, cluster: Cluster, inventory: Inventory, seconds: float) -> ObservedState:
        if cluster.spec.paused or not self.watched_since:
            self.watched_since = observed.now
        drained = _drained(inventory)
        if list(drained.values()) != self.drained_uids:
            self.drained_uids = list(drained.values())
            self.drained_since = seconds
        record = observed.record
        goal = (cluster.generation, record.handled, record.template, record.next_epoch)
        if goal != self.goal:
            self.goal = goal
            self.deeds.clear()
        return replace(
            observed,
            watched_since=self.watched_since,
            drained=tuple(drained),
            drained_for=timedelta(seconds=seconds - self.drained_since),
            tries={deed: Tries(len(times), seconds - times[-1]) for deed, times in self.deeds.items()},
        )

    def note_done(self, action: Action | None, seconds: float) -> None:
        """None says that nothing is left to do, so all that was done has had its effect."""
        if action is None:
            self.deeds.clear()
        elif deed := deed_of(action):
            self.deeds.setdefault(deed, []).append(seconds)


def _drained(inventory: Inventory) -> dict[int, str]:
    """By ordinal, the UIDs of our Pods that the client Service does not select."""
    own = {
        ordinal: pod["metadata"] for ordinal in ORDINALS if (pod := inventory.pod(ordinal)) and inventory.is_ours(pod)
    }
    return {ordinal: metadata["uid"] for ordinal, metadata in own.items() if metadata["labels"].get(SERVING) != "true"}
