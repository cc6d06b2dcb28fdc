"""Keeps the record up to date. Every Kubernetes object is rendered from the spec and the record."""

from common.api.phase import Phase
from common.api.record import MemberIdentity
from common.api.spec import Tls
from common.digest import digest
from common.etcd.members import Peer
from common.kube.quantity import parse_quantity
from common.units import format_bytes
from controllers.cluster.plan import deletions
from controllers.cluster.plan.actions import Action, SaveRecord, Wait, save
from controllers.cluster.plan.desired import LONGEST_TEXT, DesiredState, default_quota
from controllers.cluster.plan.member import ExternalMember, Member
from controllers.cluster.plan.predicates import desired_ordinals, restarted_swap
from controllers.cluster.plan.rollout import peer_tls, volumes
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap.restore import restore_changed

_REVISION_STEP = 10**9


def follow_spec(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    record = observed.record
    peer = record.with_peer_tls(peer_tls.initial(desired, observed), desired.peer_urls[0])
    left = [ordinal + 1 for found in observed.left_behind for ordinal in found.ordinals]
    return save(
        record,
        lineage=record.lineage or observed.token,
        peer_url=peer.peer_url,
        peer_certificate=peer.peer_certificate,
        tls=_secrets_in_use(desired, observed),
        swap=record.swap if peer.peer_url == record.peer_url else restarted_swap(observed),
        size=record.size if record.epoch else max([desired.replicas, *left]),
        storage_class=record.storage_class if _lacks_class(desired, observed) else desired.storage_class,
        pod_user=observed.assigned_ids[0],
        pod_group=observed.assigned_ids[1],
        outside_mesh=record.outside_mesh or not record.epoch,
    )


def _secrets_in_use(desired: DesiredState, observed: ObservedState) -> Tls:
    """One that the spec drops is remembered for as long as a member needs it, or the operator to reach one."""
    record = observed.record
    pods = [member.pod for member in observed.members if member.pod and observed.record.epoch]
    needs = {
        "peer": bool(record.epoch) and record.peer_tls.needs_secret,
        "server": any(pod.serves_tls for pod in pods),
        "client": any(pod.checks_clients for pod in pods),
    }
    if record.kept_template:  # its Pods may all be gone for a moment
        needs |= {"server": True, "client": True}
    named = desired.tls.only(*needs.keys() - desired.tls.lacking)
    return named | record.tls.only(*filter(needs.get, desired.tls.lacking))


def remember_requests(_: DesiredState, observed: ObservedState) -> SaveRecord | None:
    return save(observed.record, handled=observed.record.requests.merge(observed.handled_elsewhere))


def update_template_hash(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    record = observed.record
    parts = [desired.config, record.version, record.image, default_quota(record), record.restart]
    template = digest([*parts, record.peer_tls] if record.peer_certificate else parts)
    without_quota = digest([desired.config_without_quota, record.version, record.image, record.peer_tls])
    return save(record, template=template, template_without_quota=without_quota)


def follow_gate_image(desired: DesiredState, observed: ObservedState) -> SaveRecord | None:
    return save(observed.record, gate_image=desired.gate_image)


def follow_membership(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    peers = [member for member in observed.members if member.peer]
    if not observed.quorum:
        return None
    phase = Phase.RUNNING if record.phase == Phase.STARTING else record.phase
    if record.is_restoring:
        restore = restore_changed(record, "Succeeded", "The members have started on the restored data.")
        why = "The restore has succeeded: a quorum serves the restored data."
        return save(record, why, "Restored", phase=phase, settled=True, restore=restore)
    # Pods that are yet to join wait at their gates, so that none has to be scheduled when its turn comes.
    ordinals = (*(member.ordinal for member in peers), *desired_ordinals(desired, observed))
    ordinals += tuple(deletions.pods_to_keep(observed))
    versions = [voter.state.version for voter in observed.voters if voter.state]
    all_answer = len(versions) == len(observed.voters)
    ids = [f"{member.peer.id:x}" for member in peers if member.peer]
    return save(
        record,
        phase=phase,
        settled=True,
        voters=[voter.ordinal for voter in observed.voters],
        members=[_identity(voter, voter.peer) for voter in observed.voters if voter.peer],
        size=1 + max(ordinals, default=-1),
        running=str(min(versions)) if versions and (all_answer or not record.running) else record.running,
        replacing=[id for id in record.replacing if id in ids],
        positions={},
        tried_point="",
        revision_ceiling=_revision_ceiling(observed),
        kept=[member.ordinal for member in deletions.in_doubt(observed)],
    )


def _revision_ceiling(observed: ObservedState) -> int:
    """It rises in large steps, so that writes to etcd seldom cause a write to the record."""
    members: list[Member | ExternalMember] = [*observed.members, *observed.external_members]
    highest = max((member.state.revision for member in members if member.state), default=0)
    return max(observed.record.revision_ceiling, (highest // _REVISION_STEP + 1) * _REVISION_STEP)


def _identity(member: Member, peer: Peer) -> MemberIdentity:
    """The identity as etcd reports it. A member announces its client URL only once it has started."""
    urls = {"peer_url": peer.url, "client_url": peer.client_url or member.identity.client_url}
    fitting = {field: url for field, url in urls.items() if len(url) <= LONGEST_TEXT}
    return member.identity.model_copy(update={"id": f"{peer.id:x}", **fitting})


def reject_invalid_storage(desired: DesiredState, observed: ObservedState) -> Wait | None:
    if desired.invalid:
        return None
    if _lacks_class(desired, observed):
        return Wait(f"spec.storage.storageClass: the class {desired.storage_class!r} does not exist.", "InvalidSpec")
    if volumes.shrinks(desired, observed):
        size = format_bytes(parse_quantity(observed.record.volume_size))
        why = f"spec.storage.size: volumes do not shrink from {size} to {desired.volume_size}. Revert it."
        return Wait(why, "InvalidSpec")
    return None


def _lacks_class(desired: DesiredState, observed: ObservedState) -> bool:
    """Hand-made volumes need no StorageClass object, but no member is moved to a class that has none."""
    changed = desired.persistent and observed.record.epoch and desired.storage_class != observed.record.storage_class
    return bool(changed and desired.storage_class and desired.storage_class not in observed.classes)
