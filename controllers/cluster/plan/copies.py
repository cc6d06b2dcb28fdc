"""Data that was copied from a cluster of another namespace or name, as Velero can do it.

Its members would dial the original's peers under the original's IDs. So every gate is held until a restore has given
the data a membership of its own.
"""

from common.cluster import digest
from common.gate import home_of
from common.lease import Priority
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Picture
from controllers.cluster.plan.needs import outdated
from controllers.cluster.steps import STOP_SECONDS, Restart, Step, save


def notice(goal: Goal, picture: Picture) -> Step | None:
    record = picture.record
    source = home_of(record.peer_url)
    if source == home_of(goal.peer_url):
        # The record was rebuilt here, so only the gates know. One odd volume must not stop members that run.
        homes = {m.finding.home for m in picture.members if m.finding and m.finding.epoch == record.epoch}
        running = any(member.pod and member.pod.past_gate for member in picture.members)
        source = "" if running or record.copied_from else min(homes, default="")
    if not (record.epoch and source):
        return None
    return save(
        record,
        f"The data is a copy of {source}'s. The members are held, so that they do not disturb that cluster.",
        "CopiedData",
        True,
        copied_from=source,
        peer_url=goal.peer_url,
        restart=digest(goal.peer_url),  # Pods that were copied too have the original's addresses
        swap=None,
        restore=None,
    )


def stop_members(picture: Picture) -> Step | None:
    if not picture.record.copied_from or picture.record.swap:
        return None
    pods = [(member, member.pod) for member in picture.members if member.pod and not member.pod.terminating]
    if stop := [member for member, pod in pods if pod.past_gate or outdated(picture, member)]:
        why = f"Stopping {', '.join(member.name for member in stop)}: the data is {picture.record.copied_from}'s."
        return Restart(why, tuple(member.ordinal for member in stop), STOP_SECONDS, lease=Priority.URGENT)
    return None
