"""Why an etcd that someone else runs gives no quorum, and what to do about it."""

from common.api.names import CLIENT_PORT
from controllers.cluster.plan import deletions
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.predicates import discard_command, names, restore_command
from controllers.cluster.plan.state import ObservedState


def external_outage(observed: ObservedState, field: str) -> tuple[str, str]:
    """The reason and the message."""
    members = observed.external_members
    if not members:
        return "NoQuorum", f"{field}.podSelector matches no Pod in this namespace."
    problems = "; ".join(f"{member.name}: {member.problem.message}" for member in members)
    reasons = {member.problem.reason for member in members}
    reason = next((reason for reason in ("LoginRefused", "Unreachable") if reason in reasons), "NoQuorum")
    return "NoQuorum" if "NoQuorum" in reasons else reason, f"{field} leads to no quorum ({problems})."


def join_outage(desired: DesiredState, observed: ObservedState) -> tuple[str, str]:
    join = observed.record.join
    holders = deletions.in_doubt(observed)
    if not (join and join.forgotten and holders):
        return external_outage(observed, "spec.bootstrap.join")
    why = (
        f"The source's membership lacks {names(holders)}, which the operator did not remove."
        " If the source has come back empty, the only copy of the data is here, so keep clients away from the source."
    )
    survivor = restore_command(desired, observed.record, "survivor")
    if observed.survivors and desired.persistent:
        keep = f"To go on with that copy, run: {survivor}."
    elif observed.survivors and desired.backs_up:
        keep = f"To go on with that copy, stop the source's Pods and run: {survivor}."
    else:
        forward = f"{desired.kubectl} port-forward {holders[0].name} {CLIENT_PORT}"
        keep = f"To keep that copy, run {forward} and then etcdctl snapshot save etcd.db, and restore that file."
    give_up = f"Only if the source has all of the data, join it again with: {discard_command(desired, holders)}"
    return "QuorumLost", f"{why} {keep} {give_up}"
