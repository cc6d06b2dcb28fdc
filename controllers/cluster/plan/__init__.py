"""The planner: a pure function from the desired and the observed state to one next action.

Whatever it decides keeps these true, wherever the controller is killed:

- A volume is deleted only when its ordinal is not in the membership, and `deletions` has evidence that it may go.
- An empty disk starts only as a learner that was added for it, or as an initial member of a new epoch.
- A voter is disturbed only when the others hold a quorum without it. One or two members cannot, and pause.
  So does a cluster that refuses every write until it has a larger quota.
- A member that does not answer is never taken to have lost its data.
- Members that are not ours stay a quorum by themselves until a cutover is requested, and only a cutover removes one.
- A site that has stopped for another serves again only on restored data, in a turn that it has won.
- Until its epoch begins a restore can be cancelled, and it gives up by itself when it makes no progress.
"""

from dataclasses import replace

from common.api.phase import Phase
from common.api.status import AWAITING_WINDOW, CHANGING, ISSUING
from common.etcd.members import address_of, why_needed
from controllers.cluster.plan import deletions, phases, record_updates, repeats, security, standby
from controllers.cluster.plan.actions import (
    Action,
    MoveLeader,
    RemoveMember,
    RestartPods,
    SaveRecord,
    SyncResources,
    SyncSafeguards,
    Wait,
    is_bookkeeping,
)
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.migration import adoption, unmanaged
from controllers.cluster.plan.rollout import growth, versions, volumes
from controllers.cluster.plan.state import Blocker, ObservedState
from controllers.cluster.plan.swap import copies, restore, seal, template


def plan(desired: DesiredState, observed: ObservedState) -> Action | None:
    """None when what runs equals the spec."""
    if observed.lacks_safeguards:
        return SyncSafeguards("")
    if (desired.external or observed.aenix) and not observed.unreadable_record:
        return unmanaged.plan(desired, observed)
    action = _next_action(desired, observed)
    action = _wait_for_links(observed, action) or action
    if isinstance(action, Wait | None):
        return _name_blockers(desired, observed, action)
    return repeats.hold_back(observed, action) or action


def _wait_for_links(observed: ObservedState, action: Action | None) -> Wait | None:
    """Healthy members are a quorum without another only if they reach each other."""
    why = ""
    match action:
        case RestartPods(ordinals=(ordinal,)) | RemoveMember(ordinal=ordinal) if not observed.record.holds_gates:
            member = observed.member(ordinal)
            if member.healthy:
                why = why_needed(member.name, observed.unlinked)
        case MoveLeader():  # a member that does not reach the new leader would fail its clients
            why = why_needed("", observed.unlinked)
    return Wait(why) if why else None


def _name_blockers(desired: DesiredState, observed: ObservedState, wait: Wait | None) -> Wait | None:
    blockers = list(observed.blockers)
    if desired.invalid:
        blockers.insert(0, _mistake(desired, observed))
    if not blockers:
        return wait
    messages = " ".join(blocker.message for blocker in blockers)
    if not wait:
        return Wait(messages, blockers[0].reason)
    blocker_matters_more = desired.invalid or wait.reason in (CHANGING, AWAITING_WINDOW)
    return Wait(f"{messages} {wait.why}", blockers[0].reason if blocker_matters_more else wait.reason)


def _mistake(desired: DesiredState, observed: ObservedState) -> Blocker:
    if not desired.awaits_certificates:
        return Blocker("InvalidSpec", f"{desired.invalid}.")
    certificates = observed.certificates
    if not (certificates and certificates.status == "False"):
        return Blocker(CHANGING, "Waiting for the certificates to be issued.")
    return Blocker(CHANGING if certificates.reason == ISSUING else "BadCertificate", certificates.message)


def _next_action(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    if observed.unreadable_record:
        return Wait(observed.unreadable_record, "RecordUnreadable")
    action = standby.call_off(desired, observed) or restore.cancel(desired, observed) or seal.release(desired, observed)
    action = action or _must_not_act(desired, observed)
    if action:
        return action
    # The rest of the spec is read with what these note, so nothing else is decided in the same write.
    for note in (security.note_login, security.follow_default, security.note_wish_for_auth):
        if action := note(desired, observed):
            return action
    if desired.invalid and not (record.epoch or record.phase == Phase.STANDBY):
        return None
    if action := copies.detect(desired, observed) or template.release(observed) or _accept_spec(desired, observed):
        return action
    if record.phase == Phase.NEW and (action := standby.begin_without_data(desired, observed)):
        return action  # before a StatefulSet makes volumes
    if observed.drift:
        return SyncResources("")
    if any(blocker.stops == "everything" for blocker in observed.blockers) and record.phase != Phase.RESTORING:
        return None
    action = phases.PLANNERS[record.phase](desired, observed)
    return deletions.write_down(observed, action) or action


def _must_not_act(desired: DesiredState, observed: ObservedState) -> Wait | None:
    if name := observed.foreign_object:
        why = f"{name} exists and was not made by this operator, so the operator changes nothing."
        return Wait(f"{why} Delete it, or use another name for the EtcdCluster.", "ForeignObject")
    return Wait("spec.paused is set, so the operator changes nothing.", "Paused") if desired.paused else None


def _accept_spec(desired: DesiredState, observed: ObservedState) -> Action | None:
    """Several changes to the record, each building on the one before, as one write."""
    record = observed.record
    why = f"The members know each other as {record.peer_url}, but the spec says {desired.peer_urls[0]}."
    if record.epoch and address_of(desired.peer_urls[0]) != address_of(record.peer_url):
        return Wait(f"{why} Revert the spec: the headless Service's name cannot change.", "InvalidSpec")
    has_a_secret = desired.tls.peer_secret or record.tls.peer_secret
    if record.epoch and record.peer_tls.needs_secret and not has_a_secret:
        return Wait(f"{why} Revert the spec: peerSecret can be removed only while the members run.", "InvalidSpec")
    rules = (
        adoption.follow_volumes,
        record_updates.follow_spec,
        versions.follow_format,
        versions.accept,
        growth.grow,
        volumes.follow_size,
        record_updates.update_template_hash,
    )
    despite_a_mistake = (volumes.follow_size,) if desired.volume_size else ()  # full volumes cannot wait
    merged: SaveRecord | None = None
    always = (record_updates.remember_requests, record_updates.follow_gate_image)
    for rule in (*always, *(despite_a_mistake if desired.invalid else rules)):
        if action := rule(desired, observed):
            merged = replace(merged, record=action.record) if merged and not is_bookkeeping(merged) else action
            observed = replace(observed, record=action.record)
    return merged
