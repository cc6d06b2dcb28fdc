"""Keeps the record up to date. Every Kubernetes object is rendered from the spec and the record."""

from dataclasses import replace

from common.cluster import digest, remember
from common.lease import Priority
from common.units import format_bytes, parse_quantity
from controllers.cluster.goal import Goal
from controllers.cluster.objects.flags import default_quota
from controllers.cluster.picture import Member, Picture
from controllers.cluster.plan.needs import birth_anew, doomed, next_to_join
from controllers.cluster.plan.restore import restore_changed
from controllers.cluster.steps import Save, SetAuth, Step, Wait, save


def follow_spec(goal: Goal, picture: Picture) -> Save | None:
    record = picture.record
    handled = {kind: remember(record.handled.get(kind, []), *new) for kind, new in picture.handled_elsewhere.items()}
    return save(
        record,
        lineage=record.lineage or picture.token,
        peer_url=goal.peer_url,
        swap=record.swap if goal.peer_url == record.peer_url else birth_anew(picture),
        size=record.size if record.epoch else goal.replicas,
        volume_size=record.volume_size if _shrinks(goal, picture) else goal.volume_size,
        storage_class=record.storage_class if _lacks_class(goal, picture) else goal.storage_class,
        handled=record.handled | {kind: hashes for kind, hashes in handled.items() if hashes},
    )


def pin(goal: Goal, picture: Picture) -> Save | None:
    record = picture.record
    template = digest([goal.config, record.version, record.image, default_quota(record.volume_size), record.restart])
    if template == record.template and record.epoch:
        return None
    return save(record, template=template, gate_image=goal.gate_image)


def hibernate(goal: Goal, picture: Picture) -> Step | None:
    record = picture.record
    if goal.replicas or record.is_restoring:
        return save(record, "Waking the members.", "Waking", asleep=False)
    if not record.asleep and doomed(picture):
        return None  # it is replaced first
    step = save(record, "Stopping every member, as spec.replicas is 0. The volumes stay.", "Hibernating", asleep=True)
    if step is None and (left := [member.name for member in picture.members if member.pod]):
        return Wait(f"Waiting for {', '.join(left)} to stop.")
    return step and replace(step, lease=Priority.ROUTINE)


def follow_membership(goal: Goal, picture: Picture) -> Step | None:
    record, peers = picture.record, [member for member in picture.members if member.peer]
    if record.is_restoring:
        restore = restore_changed(record, "Succeeded", "The restored data is being served.")
        return save(record, "A quorum is back, on the restored data.", "Restored", restore=restore, settled=True)
    # onQuorumLoss: Recover has one try for each loss, and this loss is over.
    tried = record.restore
    if tried and tried.phase == "Failed" and tried.id.startswith(f"{record.epoch}-"):
        return save(record, restore=tried.model_copy(update={"id": picture.token}))
    # One Pod beyond the membership at a time: the next to join.
    joiner = next_to_join(goal, picture) if all(member.votes for member in peers) else None
    versions = [voter.state.version for voter in picture.voters if voter.state]
    ids = [f"{member.peer.id:x}" for member in peers if member.peer]
    return save(
        record,
        settled=True,
        voters=[voter.ordinal for voter in picture.voters],
        size=1 + max(member.ordinal for member in (*peers, joiner) if member),
        running=str(min(versions)) if len(versions) == len(picture.voters) or not record.running else record.running,
        replacing=[id for id in record.replacing if id in ids],
        positions={},
        kept=[ordinal for ordinal in record.kept if _is_still_kept(picture.member(ordinal))],
    )


def _is_still_kept(member: Member) -> bool:
    emptied = member.finding and member.finding.disk == "empty"
    return bool(member.claim and member.claim.has_been_used and not (member.peer or emptied))


def set_auth(goal: Goal, picture: Picture) -> Step | None:
    # A wrong certificate would lock the operator out.
    if goal.auth == picture.record.auth or goal.invalid or 0 in goal.certificate_faults:
        return None
    return SetAuth(f"Turning authentication {'on' if goal.auth else 'off'}.", goal.auth)


def refusal(goal: Goal, picture: Picture) -> Wait | None:
    if goal.invalid:
        return None
    if _lacks_class(goal, picture):
        return Wait(f"spec.storage.storageClass: the class {goal.storage_class!r} does not exist.", "InvalidSpec")
    if _shrinks(goal, picture):
        size = format_bytes(parse_quantity(picture.record.volume_size))
        return Wait(f"spec.storage.size: volumes do not shrink from {size} to {goal.volume_size}.", "InvalidSpec")
    return None


def _shrinks(goal: Goal, picture: Picture) -> bool:
    """Taking back a growth that has not reached every volume is no shrinking."""
    sizes = [min(m.claim.request, m.claim.capacity) for m in picture.voters if m.claim and m.claim.capacity]
    if not (sizes and picture.record.epoch):
        return False
    return parse_quantity(goal.volume_size) < min(*sizes, parse_quantity(picture.record.volume_size))


def _lacks_class(goal: Goal, picture: Picture) -> bool:
    """Volumes made by hand need no class object, but nobody is migrated on that hope."""
    changed = goal.persistent and picture.record.epoch and goal.storage_class != picture.record.storage_class
    return bool(changed and goal.storage_class and goal.storage_class not in picture.classes)
