"""Taking over the aenix operator's members. One write to the record begins it, and the rest is an ordinary rollout."""

from collections.abc import Iterator
from dataclasses import replace

from common.api.names import GROUP
from common.api.phase import Phase
from common.api.status import AWAITING_ADOPTION
from common.digest import digest
from common.etcd.versions import OLDEST, SERIES, Version
from controllers.cluster.plan.actions import Action, RestartPods, SaveRecord, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.predicates import outdated, pvc_mismatch, wait_for
from controllers.cluster.plan.requests import open_request
from controllers.cluster.plan.state import ObservedState

_AENIX_VERSION = "v3.5.12"
"""What the aenix operator runs unless the manifest names an image."""


def obstacles(desired: DesiredState, observed: ObservedState) -> list[str]:
    found = (*_in_the_spec(desired, observed), *_in_the_members(desired, observed)) if observed.aenix else ()
    return [f"{obstacle}." for obstacle in dict.fromkeys(found) if obstacle]


def _in_the_spec(desired: DesiredState, observed: ObservedState) -> Iterator[str]:
    yield desired.invalid or desired.certificate_fault(observed.record.voters)
    if desired.paused:
        yield "spec.paused is set"
    if observed.foreign_object:
        yield f"{observed.foreign_object} has a name that the operator needs, and belongs to something else"
    if desired.version and observed.record.running not in ("", str(desired.version)):
        yield f"the spec asks for etcd {desired.version}, and the members run {observed.record.running}; adopt first"
    yield observed.aenix.fault if observed.aenix else ""
    if observed.quorum and desired.replicas != len(observed.voters):
        yield f"spec.replicas is {desired.replicas}, and there are {len(observed.voters)} members; adopt first"
    storage = {"volume_size": desired.volume_size, "storage_class": desired.storage_class}
    adopted = replace(observed, record=observed.record.model_copy(update=storage))
    for voter in () if desired.invalid else observed.voters:
        if why := pvc_mismatch(adopted, voter):
            yield f"{voter.name} would be replaced, because {why}; adopt first, and change spec.storage then"


def _in_the_members(desired: DesiredState, observed: ObservedState) -> Iterator[str]:
    if not observed.quorum:
        yield "no quorum answers"
    for peer in observed.unknown_members:
        yield f"the member at {peer.url} has no Pod of this cluster; remove it with etcdctl member remove {peer.id:x}"
    for member in (member for member in observed.members if member.pod or member.peer):
        if not member.healthy:
            yield f"{member.name}: {observed.problem(member).message}"
        elif member.pod and not member.pod.ready:
            yield f"{member.name}: its Pod is not ready ({member.pod.unready_cause or 'its readiness probe fails'})"
        if member.state and (member.state.version < OLDEST or member.state.version.series not in SERIES):
            yield f"etcd {member.state.version} is not supported; set the image to {OLDEST} or later"
    pods = [voter.pod for voter in observed.voters if voter.pod]
    versions = {voter.state.version for voter in observed.voters if voter.state}
    if len({pod.peer_tls for pod in pods}) > 1 or len(versions) > 1:
        yield "the members differ in their versions or their peer TLS; let the StatefulSet finish its rollout"
    if any(pod.peer_tls and pod.peer_tls.certificate == "Secret" for pod in pods) and not desired.tls.peer_secret:
        yield "the members have peer certificates, and spec.security.tls.peerSecret is not set"


def begin(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    request = open_request(desired, observed.record, "adopt")
    if (found := obstacles(desired, observed)) or not request:
        why = "The aenix operator made these members, and they are neither healed nor changed until you adopt them."
        advice = f"In the way: {' '.join(found)}" if found else f"To do that: {desired.annotate} {GROUP}/adopt=yes"
        return save(record, backup_for="") or Wait(f"{why} {advice}", AWAITING_ADOPTION)
    if desired.backs_up and not record.backup_for.startswith(f"{digest(request)}@"):
        return save(record, backup_for=f"{digest(request)}@{record.serial}")
    if desired.backs_up and observed.backup_taken_for != record.backup_for:
        return Wait("Waiting for a backup before the adoption; see BackupReady.", "AwaitingBackup")
    pod = observed.voters[0].pod
    assert observed.aenix and pod and pod.peer_tls
    peer = record.with_peer_tls(pod.peer_tls, desired.peer_urls[0])
    return save(
        record,
        "Adopting the members. The StatefulSet is replaced, and then each member restarts in turn.",
        "Adopting",
        phase=Phase.RUNNING,
        adopting=[voter.name for voter in observed.voters],
        handled=record.requests.add("adopt", request),
        image=observed.aenix.image,
        peer_url=peer.peer_url,
        peer_certificate=peer.peer_certificate,
        volume_size=desired.volume_size,
        storage_class=desired.storage_class,
        auth=desired.auth,
        restart_requested=desired.window is not None,
        backup_for="",
    )


def follow_volumes(_: DesiredState, observed: ObservedState) -> SaveRecord | None:
    """The aenix operator's members went with an earlier EtcdCluster. Our Pods must be able to read what they left."""
    record = observed.record
    inherited = observed.left_behind[0].inherited if observed.left_behind else None
    on_empty_dirs = record.inherited and not record.inherited.claim
    if record.epoch or on_empty_dirs or inherited == record.inherited:
        return None
    if inherited:
        why = "The aenix operator has left PVCs of this cluster. Looking for their data."
    else:
        why = "The PVCs that the aenix operator left are empty or gone."
    return save(
        record,
        why,
        "VolumesFound",
        phase=Phase.NEW,
        inherited=inherited,
        version=_AENIX_VERSION if inherited else "",
        restart=digest(inherited and inherited.dump()),  # the template's hash does not cover what is inherited
        restore=None,
    )


def inspect_volumes(observed: ObservedState) -> Action | None:
    """None once members may start on the PVCs that were left. Each Pod will start with the settings that it has."""
    if len(observed.left_behind) > 1:
        claims = " and ".join(found.inherited.claim for found in observed.left_behind)
        why = f"The aenix operator has left PVCs of the claim templates {claims}."
        return Wait(f"{why} Name the right one in spec.storage.volumeClaimTemplate.metadata.name.", "ForeignVolume")
    members = observed.members[: observed.record.size]
    for member in members:
        if member.pod and not member.pod.terminating and outdated(observed, member):
            return RestartPods(f"Restarting {member.name} with the settings of the data.", (member.ordinal,))
    if action := wait_for(observed, (member for member in members if not member.gate)):
        return action
    gates = [member.gate for member in members if member.gate]
    if not any(gate.adoptable or gate.disk == "data" for gate in gates):
        foreign = wait_for(observed, filter(observed.has_foreign_data, members), "ForeignVolume")
        return foreign or Wait("Waiting for the empty PVCs to be noted as this cluster's.")
    series = max(gate.series for gate in gates)
    if series not in ("", Version.parse(observed.record.version).series):
        why = f"The PVCs hold data of etcd {series}. Set spec.version to a {series} release, and upgrade afterwards."
        return Wait(why, "UnsafeVersion")
    return None


def end(observed: ObservedState) -> Action | None:
    """A member that has passed a gate has a marker on its data."""
    pods = [member.pod for member in observed.members if member.pod or member.peer]
    if not (observed.record.adopting and all(pod and pod.has_gate and pod.ready for pod in pods)):
        return None
    return save(observed.record, "Every member of the aenix operator has been adopted.", "AdoptionEnded", adopting=[])
