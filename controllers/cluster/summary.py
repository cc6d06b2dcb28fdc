"""What the other conditions come to: status.health for people, and Reconciling and Stalled for Helm and Flux."""

from collections.abc import Iterable

from common.api.cluster import Cluster
from common.api.health import health
from common.api.standby import AWAITING_HANDOVER, STANDBY, TAKEN_OVER
from common.api.status import AWAITING, RECONCILING, STALLED, UNDER_WAY, Condition, Status
from common.kube.report import ConditionUpdate

_AT_REST = ("Hibernating", STANDBY)
_WAITS_AS_ASKED = (*AWAITING, "Withdrawn")
_PASSING = ("NoQuorum", "Unreachable")
"""A restart of a lone member looks like this too."""


def summarize(
    cluster: Cluster, updates: Iterable[ConditionUpdate], member_is_stuck: bool
) -> tuple[Status, list[ConditionUpdate]]:
    """`updates` are about to be reported, and the summary must be written with them."""
    conditions = {condition.type: condition for condition in cluster.status.conditions}
    for update in updates:
        conditions[update.type] = update.as_condition(cluster.generation)
    current = {type: found for type, found in conditions.items() if found.observed_generation == cluster.generation}
    obstacle = _obstacle(current, member_is_stuck)
    work = None if obstacle else _work(current)
    summary = Status(health=health(lambda type: conditions.get(type) or cluster.condition(type)))
    return summary, [_following(RECONCILING, work, "NothingToDo"), _following(STALLED, obstacle, "NoObstacle")]


def _obstacle(conditions: dict[str, Condition], member_is_stuck: bool) -> Condition | None:
    """What keeps the cluster from its spec until someone acts."""
    ready = conditions["Ready"]
    synchronized = conditions["Synchronized"]
    if ready.reason == TAKEN_OVER:
        return ready
    harmless = [*UNDER_WAY, *_WAITS_AS_ASKED, AWAITING_HANDOVER]
    if not member_is_stuck:
        harmless += _PASSING
    if _is_up_or_resting(ready, synchronized):
        harmless.append("Paused")
    if synchronized.status == "False" and synchronized.reason not in harmless:
        return synchronized
    others = (found for type, found in conditions.items() if type not in (RECONCILING, STALLED))
    return next((found for found in others if found.reason == "InvalidSpec"), None)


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


def _following(type: str, cause: Condition | None, otherwise: str) -> ConditionUpdate:
    if cause:
        return ConditionUpdate(type, True, cause.reason, cause.message, quiet=True)
    return ConditionUpdate(type, False, otherwise, quiet=True)
