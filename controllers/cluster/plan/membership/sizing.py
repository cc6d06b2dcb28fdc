"""Growing and shrinking, one member at a time. Whoever is missing joins before anyone leaves."""

from dataclasses import replace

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
    late = [voter for voter in observed.voters if not voter.healthy] + (
        [] if _is_empty(desired, observed, joiner) else [joiner]
    )
    why, url = f"Adding {joiner.name} as a learner.", observed.record.peer_tls.url(desired.peer_urls[joiner.ordinal])
    peers, permit = peers_of(observed, joiner), _permit(desired, observed, joiner, url)
    return wait_for(observed, late) or AddLearner(why, joiner.ordinal, url, peers, permit, lease=Priority.ROUTINE)


def _permit(desired: DesiredState, observed: ObservedState, joiner: Member, url: str) -> Permit:
    permit = Permit(observed.record.epoch, "join")
    if external := [member.peer for member in observed.external_members if member.peer]:
        return replace(permit, external_peers=",".join(f"{peer.id:x}={peer.url}" for peer in external))
    if desired.restricts_peers:  # the gate's own etcd would not
        return permit
    series, members = Version.parse(observed.record.version).series, f"{joiner.name}={url}{peers_of(observed, joiner)}"
    return replace(permit, series=series, founders=members, client_url=joiner.identity.client_url)


def _is_empty(desired: DesiredState, observed: ObservedState, joiner: Member) -> bool:
    """A new volume is known to be empty before the gate says so. A permit that is there first saves two seconds."""
    pod, pvc = joiner.pod, joiner.pvc
    if not pod or pod.terminating:
        return False
    if joiner.gate:
        return joiner.gate.disk == "empty"
    is_new = (pvc.provisioned and not (pvc.mounted_before or pvc.deleting)) if pvc else not desired.persistent
    is_coming = pod.stage == "pending" and joiner.node and joiner.node.ready and not (pod.reason or pod.was_ready)
    return bool(is_new and is_coming and not outdated(observed, joiner))
