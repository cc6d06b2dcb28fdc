"""Growing and shrinking, one member at a time. Whoever is missing joins before anyone leaves."""

from common.kube.lease import Priority
from controllers.cluster.plan.actions import Action, AddLearner, PromoteLearner, SetPermits, Wait
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.predicates import (
    desired_ordinals,
    next_to_join,
    outdated,
    peers_of,
    remove,
    serves_but_unready,
    wait_for,
    wait_until_in_service,
)
from controllers.cluster.plan.state import Member, ObservedState


def resize(desired: DesiredState, observed: ObservedState) -> Action | None:
    if learner := next((member for member in observed.members if member.peer and member.peer.learner), None):
        return _promote(observed, learner)
    if joiner := next_to_join(desired, observed):
        return _add(desired, observed, joiner)
    if any(serves_but_unready(voter) and outdated(observed, voter) for voter in observed.voters):
        return None  # roll out first, or the Service might lose its last member
    if extra := [voter for voter in observed.voters if voter.ordinal not in desired_ordinals(desired, observed)]:
        why = "it is no longer wanted"
        return wait_until_in_service(observed) or remove(desired, observed, extra[-1], why, Priority.ROUTINE)
    return None


def _promote(observed: ObservedState, learner: Member) -> Action | None:
    # It has a name once it has started. Its permit is withdrawn by then, so no voter ever has one.
    # Promoted, it is ready for the Service, and etcd may open its client port seconds after it has caught up.
    pod = learner.pod
    if learner.peer and learner.peer.name and learner.listens and pod and not pod.terminating:
        return PromoteLearner(f"Promoting {learner.name} to a voter.", learner.ordinal, lease=Priority.ROUTINE)
    if learner.gate and learner.gate.error and pod and pod.permit:
        return wait_for(observed, [learner], "CannotJoin")
    # A busy kubelet can miss the permit, and would look at the Pod again only after more than a minute.
    if pod and pod.permit and learner.gate and learner.gate.disk == "empty":
        return SetPermits("", {learner.ordinal: pod.permit})
    return wait_for(observed, [learner])


def _add(desired: DesiredState, observed: ObservedState, joiner: Member) -> Action | None:
    if fault := desired.certificate_faults.get(joiner.ordinal):
        return Wait(f"{joiner.name} is not added. {fault}.", "BadCertificate")
    if joiner.ordinal in observed.record.kept:
        why = f"The volume of {joiner.name} may hold writes that the restored data lacks, so it is kept."
        advice = f"Copy what you need, then delete the PVC {joiner.identity.pvc} to let a new member join."
        return Wait(f"{why} {advice}", "VolumeKept")
    if observed.has_foreign_data(joiner):
        return wait_for(observed, [joiner], "ForeignVolume")
    at_gate = joiner.gate and joiner.gate.disk == "empty" and joiner.pod and not joiner.pod.terminating
    # etcd itself refuses a new member while a voter is down.
    late = [voter for voter in observed.voters if not voter.healthy] + ([] if at_gate else [joiner])
    peers, external = peers_of(observed, joiner), [m.peer for m in observed.external_members if m.peer]
    routes = ",".join(f"{peer.id:x}={peer.url}" for peer in external)
    why, url = f"Adding {joiner.name} as a learner.", observed.record.peer_tls.url(desired.peer_urls[joiner.ordinal])
    return wait_for(observed, late) or AddLearner(why, joiner.ordinal, url, peers, routes, lease=Priority.ROUTINE)
