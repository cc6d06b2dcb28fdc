"""What the policy's next step takes in Kubernetes: a slot, the disruption budget, the Service and a restart. No I/O."""

from dataclasses import dataclass, replace

from common.api.status import DefragRun
from common.etcd.members import Pair, why_needed
from defrag import policy
from defrag.policy import Compact, Defragment, DisarmAlarm, Finish, ObservedState


@dataclass(frozen=True)
class Surroundings:
    has_slot: bool = True
    pods: frozenset[str] = frozenset()
    """The members whose Pods are ours to change."""
    serving: frozenset[str] = frozenset()
    """Those of them that are in the client Service."""
    protected: frozenset[str] = frozenset()
    """The members that the disruption budget cannot spare now."""
    unlinked: tuple[Pair, ...] = ()
    """Members that serve, but do not reach each other."""
    may_restart: bool = False
    """The spec asks for it, and nothing is wrong or pending that might keep a member from coming back."""


@dataclass(frozen=True)
class Wait:
    why: str
    seconds: float | None = None
    """With None, until the members are next asked."""


@dataclass(frozen=True)
class TakeTurn:
    step: Defragment
    leaves_service: bool = False
    restarts: bool = False
    """etcd closes its clients' connections only when it stops."""


@dataclass(frozen=True)
class FailTurn:
    why: str


Action = Wait | Compact | TakeTurn | DisarmAlarm | Finish


def plan(observed: ObservedState, around: Surroundings, run: DefragRun) -> Action:
    step = policy.next_step(observed, run)
    if isinstance(step, policy.Wait):
        return Wait(f"Waiting: {step.why}.", 2 if run.is_rescue else None)
    if isinstance(step, DisarmAlarm | Finish):
        return step
    if not around.has_slot:
        return Wait("Waiting for other clusters, as --max-defrags asks.", 0.5 if run.is_rescue else 3)
    if isinstance(step, Compact):
        return step
    if step.member in around.protected and not run.is_rescue:
        return Wait("Waiting: the disruption budget allows no further disruption.", 2)
    if not run.is_rescue and (why := why_needed(step.member, around.unlinked)):
        return Wait(why, 2)
    if step.member not in around.pods:
        return TakeTurn(step)
    others = around.pods - {step.member}
    is_routine = not (run.is_rescue or run.failures)
    return TakeTurn(
        step,
        # The only member that serves stays in the Service: it is better that clients wait than that they are refused.
        leaves_service=not others.isdisjoint(around.serving),
        restarts=around.may_restart and is_routine and len(others) >= 2 and others <= around.serving,
    )


def still_holds(observed: ObservedState, around: Surroundings, run: DefragRun, action: Action) -> bool:
    """Whether a later observation leads to the same run and the same action."""
    fresh = policy.current_run(observed)
    if not fresh or (fresh.cause, fresh.request) != (run.cause, run.request):
        return False
    return plan(observed, around, run) == action


def after_restart(observed: ObservedState, around: Surroundings, step: Defragment) -> Defragment | FailTurn:
    if observed.space.unhealthy or not observed.space.members:
        return FailTurn("not every member was healthy after its restart")
    if step.member in around.protected:
        return FailTurn("the disruption budget was spent after its restart")
    return replace(step, transferee="")  # it has handed leadership over
