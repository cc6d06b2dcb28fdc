"""Growing and shrinking, one member at a time. Whoever is missing joins before anyone leaves."""

from common.etcd.versions import Version
from common.gate import Permit
from common.kube.lease import Priority
from controllers.cluster.plan.actions import Action, AddLearner, PromoteLearner, SetPermits, Wait
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.predicates import (
    desired_ordinals,
    discard_command,
    names,
    next_to_join,
    outdated,
    peers_of,
    remove,
    serves_but_unready,
    wait_for,
    wait_until_in_service,
)
from controllers.cluster.plan.state import ObservedState


def resize(desired: DesiredState, observed: ObservedState) -> Action | None:
    return _grow(desired, observed) or _shrink(desired, observed)


def grow_beside_restore(desired: DesiredState, observed: ObservedState) -> Action | None:
    """A restore may wait for long, and a member that healing has removed must not stay missing meanwhile."""
    action = _grow(desired, observed) if observed.record.has_open_restore else None
    return None if isinstance(action, Wait) else action


def _grow(desired: DesiredState, observed: ObservedState) -> Action | None:
    if learner := next((member for member in observed.members if member.peer and member.peer.learner), None):
        return _promote(observed, learner)
    joiner = next_to_join(desired, observed)
    return _add(desired, observed, joiner) if joiner else None


def _shrink(desired: DesiredState, observed: ObservedState) -> Action | None:
    if any(serves_but_unready(voter) and outdated(observed, voter) for voter in observed.voters):
        return None  # roll out first, or the Service might lose its last member
    if extra := [voter for voter in observed.voters if voter.ordinal not in desired_ordinals(desired, observed)]:
        why = "it is no longer wanted"
        return wait_until_in_service(observed) or remove(desired, observed, extra[-1], why, Priority.ROUTINE)
    return None


def wait_for_kept(desired: DesiredState, members: list[Member]) -> Wait | None:
    if not members:
        return None
    why = f"The data of {names(members)} is kept. It is not in the membership, and may have writes that etcd lacks."
    return Wait(f"{why} Copy what you need, and then run: {discard_command(desired, members)}", "VolumeKept")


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
        return wait_for_kept(desired, [joiner])
    if observed.has_foreign_data(joiner):
        return wait_for(observed, [joiner], "ForeignVolume")
    # etcd itself refuses a new member while a voter is down.
    late = [voter for voter in observed.voters if not voter.healthy]
    if not (joiner.gate and joiner.gate.disk == "empty"):
        late.append(joiner)
    if late:
        return wait_for(observed, late)
    url = observed.record.peer_tls.url(desired.peer_urls[joiner.ordinal])
    permit = _permit(desired, observed, joiner, url)
    why = f"Adding {joiner.name} as a learner."
    return AddLearner(why, joiner.ordinal, url, peers_of(observed, joiner), permit, lease=Priority.ROUTINE)


def _permit(desired: DesiredState, observed: ObservedState, joiner: Member, url: str) -> Permit:
    record = observed.record
    external = [member.peer for member in observed.external_members if member.peer]
    # The gate's own etcd would not keep to their settings.
    if external or desired.restricts_peers or record.peer_tls.certificate == "Unverified":
        return Permit(record.epoch, "join", external_peers=",".join(f"{peer.id:x}={peer.url}" for peer in external))
    return Permit(
        record.epoch,
        "join",
        series=Version.parse(record.version).series,
        founders=f"{joiner.name}={url}{peers_of(observed, joiner)}",
        peer_name=desired.peer_name,
        client_url=joiner.identity.client_url,
    )
