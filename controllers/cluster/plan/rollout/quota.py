"""A larger quota for a full cluster that has a member down, where an ordinary rollout would wait.

NOSPACE refuses every write already, so this is worth a pause of the reads while a member restarts.
"""

from datetime import timedelta

from common.api.status import STUCK
from common.kube.lease import Priority
from controllers.cluster.plan import deletions
from controllers.cluster.plan.actions import Action, RestartPods, Wait
from controllers.cluster.plan.desired import DesiredState, default_quota
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.predicates import can_spare, desired_ordinals, outdated, serves_but_unready, wait_for
from controllers.cluster.plan.rollout import volumes
from controllers.cluster.plan.state import ObservedState

_LASTING = timedelta(minutes=1)


def raise_while_full(desired: DesiredState, observed: ObservedState) -> Action | None:
    wanted = desired_ordinals(desired, observed)
    down = [m for m in observed.members if (m.peer or m.ordinal in wanted) and not m.healthy]
    behind = [voter for voter in observed.voters if _would_gain_room(desired, observed, voter)]
    if not (observed.is_full and down and behind) or desired.certificate_fault(observed.record.voters):
        return None
    if not all(_has_own_fault(member) or _stays_down(observed, member) for member in down):
        return None
    first = min(behind, key=lambda voter: (voter.is_leader, -voter.ordinal))
    for member in down:
        if _may_have_been_broken_by_the_spec(observed, member):
            why = (
                f"{member.name} has not started with the new spec ({observed.problem(member).message}), so the others"
                " keep their quota. Only if the spec is not the cause, give them the new one, which pauses reads:"
                f" {desired.kubectl} delete pod {first.name}"
            )
            return Wait(why, STUCK)
    if volumes.holds_restart(desired, observed, first):
        return volumes.wait_briefly(observed) or volumes.report_stalled(desired, observed)
    if not (can_spare(observed, first) or _only_the_quota_is_untried(observed)):
        why = (
            f"The quorum needs {first.name}, and the spec may change more than its quota, so it is not restarted."
            " Revert the other changes until every member is back. Only if you are sure that etcd starts with them,"
            f" restart it yourself, which pauses reads: {desired.kubectl} delete pod {first.name}"
        )
        return Wait(why, STUCK)
    late = (v for v in observed.voters if v.healthy and not (v.in_service or serves_but_unready(v)))
    pause = "" if can_spare(observed, first) else " The quorum needs it, so reads pause until it is back."
    why = f"Restarting {first.name} with the larger quota, because the database is full.{pause}"
    return wait_for(observed, late) or RestartPods(why, (first.ordinal,), lease=Priority.URGENT)


def _would_gain_room(desired: DesiredState, observed: ObservedState, voter: Member) -> bool:
    if not (voter.healthy and voter.pod and outdated(observed, voter)) or observed.stuck_template:
        return False
    is_larger = 0 < voter.pod.quota < (desired.quota or default_quota(observed.record))
    return is_larger and deletions.may_delete_pod(desired, voter)


def _only_the_quota_is_untried(observed: ObservedState) -> bool:
    serving = (voter.pod for voter in observed.voters if voter.healthy and voter.pod)
    return any(pod.template_without_quota == observed.record.template_without_quota for pod in serving)


def _has_own_fault(member: Member) -> bool:
    return member.is_stranded or member.is_pinned or member.out_of_space


def _stays_down(observed: ObservedState, member: Member) -> bool:
    """One that merely restarts is waited for."""
    since = member.unhealthy_since
    if member.pod:
        since = max(since or member.pod.created, member.pod.created)
    return since is not None and observed.now > since + _LASTING


def _may_have_been_broken_by_the_spec(observed: ObservedState, member: Member) -> bool:
    """The members that still serve would then not come back either."""
    if _has_own_fault(member) or (member.pod and (member.pod.was_ready or outdated(observed, member))):
        return False
    return all(outdated(observed, voter) for voter in observed.voters if voter.healthy)
