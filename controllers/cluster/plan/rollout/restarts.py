"""Restarts and replacements of healthy members: one at a time, only while all are in service, the leader last."""

from dataclasses import replace

from common.kube.lease import Priority
from controllers.cluster.plan.actions import Action, RestartPods, Wait
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.predicates import (
    needs_restart,
    remove,
    replacement_reason,
    serves_but_unready,
    wait_for,
    window_holds,
)
from controllers.cluster.plan.rollout import volumes
from controllers.cluster.plan.state import ObservedState


def roll(desired: DesiredState, observed: ObservedState) -> Action | None:
    voters = sorted(observed.voters, key=lambda voter: (voter.is_leader, -voter.ordinal))
    free = [voter for voter in voters if not window_holds(desired, observed, voter)]
    leaving = [voter for voter in free if replacement_reason(desired, observed, voter)]
    behind = [voter for voter in free if needs_restart(observed, voter)]
    behind = [voter for voter in behind if not volumes.holds_restart(desired, observed, voter)]
    if fault := desired.certificate_fault(voter.ordinal for voter in voters):
        return Wait(f"{fault}. The operator restarts no member until you correct that.", "BadCertificate")
    if not leaving and (wait := volumes.wait_briefly(observed)):
        return wait
    # A Pod that its old spec keeps out of the Service would never become ready. It goes first, which costs no client.
    going = leaving + behind
    unready = [voter for voter in going if serves_but_unready(voter)]
    if wait := wait_for(observed, (voter for voter in observed.voters if not (voter.in_service or voter in unready))):
        return wait
    if not going:
        return None
    unstable = (v for v in observed.voters if v not in going and v.pod and not v.pod.sidecars_stable)
    if wait := wait_for(observed, unstable):
        return wait
    if not observed.has_rollout_slot:
        return Wait("Waiting for other clusters to finish their rollouts (--max-rollouts).", "Queued")
    first = (unready or going)[0]
    if why := replacement_reason(desired, observed, first):
        return replace(remove(desired, observed, first, why, Priority.ROUTINE), rolls=True)
    pause = " With fewer than three members, clients see a short pause." if len(voters) < 3 else ""
    why = f"Restarting {first.name} with the new spec.{pause}"
    return RestartPods(why, (first.ordinal,), lease=Priority.ROUTINE, rolls=True)
