"""A CORRUPT alarm stops every write and takes every Pod out of the Service, so it must not wait for a member."""

from datetime import timedelta

from common.api.status import CORRUPT
from common.kube.lease import Priority
from controllers.cluster.plan.actions import DisarmAlarm, Wait
from controllers.cluster.plan.member import ExternalMember, Member
from controllers.cluster.plan.state import ObservedState

_PATIENCE = timedelta(minutes=1)


def disarm(observed: ObservedState) -> DisarmAlarm | None:
    if not (observed.corrupt_alarms and observed.hashes_agree) or _suspects(observed):
        return None
    why = "Clearing the CORRUPT alarm, because the members have the same data."
    return DisarmAlarm(why, observed.corrupt_alarms, lease=Priority.URGENT)


def removal_reason(observed: ObservedState, member: Member) -> str:
    """A majority with the same data has every write, so a member that may differ can go unseen."""
    if not (observed.corrupt_alarms and observed.hashes_agree and member in _suspects(observed)):
        return ""
    if _is_named(observed, member):
        return "the CORRUPT alarm names it, and the others have the same data"
    if member.unhealthy_since and observed.now > member.unhealthy_since + _PATIENCE:
        return "it may be what raised the CORRUPT alarm, and it does not answer"
    return ""


def wait(observed: ObservedState) -> Wait | None:
    if not observed.corrupt_alarms:
        return None
    silent = ", ".join(member.name for member in _suspects(observed))
    if not observed.hashes_differ:
        advice = f"The operator waits to compare the data of {silent or 'the members'}."
    elif silent:
        advice = f"The members that answer differ, so bring {silent} back. Restore a backup only if you cannot."
    else:
        advice = "No majority of the members has the same data. Restore a backup."
    return Wait(f"etcd has raised a CORRUPT alarm. {advice}", CORRUPT)


def _suspects(observed: ObservedState) -> list[Member | ExternalMember]:
    """Those whose data could not be compared. If every member that an alarm names has left, there are none."""
    everyone: list[Member | ExternalMember] = [*observed.members, *observed.external_members]
    members = [member for member in everyone if member.peer]
    unseen = [member for member in members if not member.healthy]
    if named := [member for member in unseen if _is_named(observed, member)]:
        return named
    names_nobody = any(not alarm.member_id for alarm in observed.corrupt_alarms)
    is_unexplained = names_nobody or any(_is_named(observed, member) for member in members)
    return [member for member in unseen if member.is_voter and is_unexplained]


def _is_named(observed: ObservedState, member: Member | ExternalMember) -> bool:
    return any(member.peer and alarm.member_id == member.peer.id for alarm in observed.corrupt_alarms)
