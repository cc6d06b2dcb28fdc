"""What several rules ask and do."""

from collections.abc import Iterable

from common.cluster import digest, remember
from common.gate import epoch_number
from common.lease import Priority
from common.members import quorum
from common.names import GROUP
from common.record import Record, Swap
from common.status import CHANGING
from common.units import parse_quantity
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Member, Picture
from controllers.cluster.steps import Lead, Remove, Step, Wait


def outdated(picture: Picture, member: Member) -> bool:
    return member.pod is not None and member.pod.template != (picture.standing_template or picture.record.template)


def is_hindered(member: Member) -> bool:
    """etcd serves, but something else keeps its Pod out of the Service."""
    return member.healthy and member.pod is not None and bool(member.pod.hindrance)


def never_started(member: Member) -> bool:
    """The kubelet has tried and failed. Without a reason, etcd may be just about to start."""
    pod = member.pod
    return pod is not None and pod.stage == "down" and bool(pod.reason) and not pod.was_ready


def doomed(picture: Picture) -> list[Member]:
    """The voters whose claim is being deleted, and lasts only as long as their Pod."""
    deleting = (voter for voter in picture.voters if voter.claim and voter.claim.deleting)
    return [v for v in deleting if v.pod and not v.pod.terminating and not picture.loss(v)]


def misfit(picture: Picture, member: Member) -> str:
    """Why its claim has to give way to a new one."""
    claim, record = member.claim, picture.record
    if claim is None:
        return ""
    if claim.deleting:
        return "its claim is being deleted"
    if picture.standing_template:
        return ""  # its successor would be no better
    if record.storage_class is not None and claim.storage_class != record.storage_class:
        return f"its volume is not of the class {record.storage_class}"
    can_grow = claim.capacity and picture.classes.get(claim.storage_class or "")
    if max(claim.request, claim.capacity) < parse_quantity(record.volume_size) and not can_grow:
        return f"its volume cannot grow to {record.volume_size} in place"
    return ""


def replacement(goal: Goal, picture: Picture, member: Member) -> str:
    """Why this member has to be replaced, though it may be well."""
    if member.peer and f"{member.peer.id:x}" in picture.record.replacing:
        return "that was requested"
    if not goal.persistent and outdated(picture, member):
        return "its Pod is outdated, and an emptyDir does not outlive a Pod"
    return misfit(picture, member)


def wanted(goal: Goal, picture: Picture) -> list[int]:
    if (
        (goal.replicas or len(picture.record.voters)) == 1
        and picture.member(0).votes
        and replacement(goal, picture, picture.member(0))
    ):
        return [0, 1]  # a lone member borrows a second to hold the data meanwhile
    return list(range(goal.replicas)) or picture.record.voters


def next_to_join(goal: Goal, picture: Picture) -> Member | None:
    missing = [picture.member(i) for i in wanted(goal, picture) if not picture.member(i).peer]
    return min(missing, key=lambda member: member.ordinal in picture.record.kept, default=None)


def can_spare(picture: Picture, member: Member) -> bool:
    return len(_sound_others(picture, member)) >= quorum(len(picture.voters))


def _sound_others(picture: Picture, member: Member) -> list[Member]:
    return [voter for voter in picture.voters if voter.healthy and voter != member and not voter.damage]


def wait_for(picture: Picture, members: Iterable[Member], reason: str = CHANGING) -> Wait | None:
    troubles = [f"{m.name}: {_why_unready(m) if m.healthy else picture.trouble(m)[1]}" for m in members]
    return Wait(f"Waiting for {'; '.join(troubles)}.", reason) if troubles else None


def _why_unready(member: Member) -> str:
    if member.pod and member.pod.hindrance:
        return f"etcd serves, but its Pod is not ready ({member.pod.hindrance})"
    return "its sidecars have yet to keep running" if member.fit else "the kubelet has yet to see it ready"


def wait_until_fit(picture: Picture) -> Wait | None:
    return wait_for(picture, (voter for voter in picture.voters if not voter.fit))


def remove(goal: Goal, picture: Picture, member: Member, why: str, priority: Priority) -> Step:
    heirs = _sound_others(picture, member)
    if member.leads and heirs:
        # Best one that stays, so that leadership moves only once.
        heir = min(heirs, key=lambda voter: (bool(replacement(goal, picture, voter)), voter.ordinal))
        return Lead(
            f"Moving leadership to {heir.name}, as {member.name} is about to leave.", heir.ordinal, lease=priority
        )
    return Remove(f"Removing {member.name} from the membership: {why}.", member.ordinal, lease=priority)


def next_epoch(picture: Picture) -> str:
    """Each attempt has its own, so nothing built for another can ever start."""
    return f"{epoch_number(picture.record.epoch) + 1}-{picture.token}"


def birth_anew(picture: Picture) -> Swap | None:
    """The same swap under another epoch, which voids whatever the gates have built so far."""
    swap = picture.record.swap
    return swap and swap.model_copy(update={"epoch": next_epoch(picture)})


def with_handled(record: Record, kind: str, value: str) -> dict[str, list[str]]:
    return record.handled | {kind: remember(record.handled.get(kind, []), digest(value))}


def restore_command(goal: Goal, record: Record, point: str) -> str:
    """With a comment that makes the request a new one."""
    request = f"{point}#{epoch_number(record.epoch)}.{len(record.handled.get('restore', []))}"
    return f"{goal.annotate} '{GROUP}/restore={request}'"


def without_comment(value: str) -> str:
    """What follows a # only makes a request new."""
    return value.partition("#")[0].strip()
