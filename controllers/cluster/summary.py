"""What the other conditions come to: status.health for people, and Reconciling and Stalled for Helm and Flux.

Those tools give up the moment that they see Stalled. But a Secret, a store or a node often comes a little after
its cluster, so for such a cause Stalled is Unknown at first.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from common.api.cluster import Cluster
from common.api.health import health
from common.api.standby import AWAITING_HANDOVER, STANDBY, TAKEN_OVER
from common.api.status import AWAITING, RECONCILING, STALLED, STUCK, UNDER_WAY, Condition, Status
from common.kube.report import ConditionUpdate
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.state import ObservedState

_AT_REST = ("Hibernating", STANDBY)
_WAITS_AS_ASKED = (*AWAITING, "Withdrawn")
_MAY_PASS = ("InvalidSpec", "RestoreRefused", "StoreUnavailable", STUCK, "NoQuorum", "Unreachable")
_PATIENCE = timedelta(minutes=5)
"""As long as Helm waits by default."""


def is_hopeless(desired: DesiredState, observed: ObservedState) -> bool:
    """The spec itself is wrong, or a member keeps failing on the node that it has."""
    if desired.invalid and not desired.lacks_secret:
        return True
    return any(member.fails_to_start and observed.is_stuck(member) for member in observed.members)


def summarize(
    cluster: Cluster, updates: Iterable[ConditionUpdate], now: datetime, hopeless: bool
) -> tuple[Status, list[ConditionUpdate]]:
    """`updates` are about to be reported, and the summary must be written with them."""
    conditions = {condition.type: condition for condition in cluster.status.conditions}
    for update in updates:
        conditions[update.type] = update.as_condition(cluster.generation)
    conditions.pop(RECONCILING, None)
    conditions.pop(STALLED, None)
    current = {type: found for type, found in conditions.items() if found.observed_generation == cluster.generation}
    summary = Status(health=health(conditions.values()))
    obstacle = _obstacle(current)
    if not obstacle:
        return summary, [_reconciling(_work(current)), ConditionUpdate(STALLED, False, "NoObstacle", quiet=True)]
    if obstacle.reason in _MAY_PASS and not (hopeless or _has_lasted(cluster, now)):
        return summary, [_reconciling(obstacle), replace(_repeating(STALLED, None, obstacle), per_spec=True)]
    return summary, [_reconciling(None), _repeating(STALLED, True, obstacle)]


def _obstacle(conditions: dict[str, Condition]) -> Condition | None:
    """What keeps the cluster from its spec, and is out of the operator's hands."""
    ready = conditions["Ready"]
    synchronized = conditions["Synchronized"]
    if ready.reason == TAKEN_OVER:
        return ready
    harmless = [*UNDER_WAY, *_WAITS_AS_ASKED, AWAITING_HANDOVER]
    if _is_up_or_resting(ready, synchronized):
        harmless.append("Paused")
    if synchronized.status == "False" and synchronized.reason not in harmless:
        return synchronized
    return next((found for found in conditions.values() if found.reason == "InvalidSpec"), None)


def _has_lasted(cluster: Cluster, now: datetime) -> bool:
    stalled = cluster.condition(STALLED)
    if stalled.status == "False" or stalled.observed_generation != cluster.generation:  # a new spec gets its time again
        return False
    return stalled.status == "True" or now > (stalled.last_transition_time or now) + _PATIENCE


def _work(conditions: dict[str, Condition]) -> Condition | None:
    """What the operator is still at."""
    ready = conditions["Ready"]
    synchronized = conditions["Synchronized"]
    if synchronized.status == "False" and synchronized.reason not in (*_WAITS_AS_ASKED, "Paused"):
        return synchronized
    return None if _is_up_or_resting(ready, synchronized) else ready


def _is_up_or_resting(ready: Condition, synchronized: Condition) -> bool:
    """A cluster that has had no replicas from the start never forms, so only Synchronized says that it rests."""
    return ready.status == "True" or ready.reason in _AT_REST or synchronized.reason in _AT_REST


def _reconciling(work: Condition | None) -> ConditionUpdate:
    if work:
        return _repeating(RECONCILING, True, work)
    return ConditionUpdate(RECONCILING, False, "NothingToDo", quiet=True)


def _repeating(type: str, holds: bool | None, cause: Condition) -> ConditionUpdate:
    return ConditionUpdate(type, holds, cause.reason, cause.message, quiet=True)
