"""Data that was copied from a cluster of another namespace or name, as Velero can do it.

Its members would dial the original's peers under the original's IDs. So every gate is held until a restore has given
the data a membership of its own.
"""

from common.api.phase import Phase
from common.digest import digest
from common.gate import cluster_of
from common.kube.lease import Priority
from controllers.cluster.plan.actions import STOP_SECONDS, Action, RestartPods, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.predicates import names, outdated
from controllers.cluster.plan.state import ObservedState


def detect(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    source = cluster_of(record.peer_url)
    if source == cluster_of(desired.peer_urls[0]):
        # The record was rebuilt here, so only the gates know. One odd volume must not stop members that run.
        clusters = {m.gate.copied_from for m in observed.members if m.gate and m.gate.epoch == record.epoch}
        running = any(member.pod and member.pod.past_gate for member in observed.members)
        source = "" if running or record.copied_from else min(clusters, default="")
    if not (record.epoch and source):
        return None
    return save(
        record,
        f"The volumes are a copy of the cluster {source}. The members are held, so that they do not disturb it.",
        "CopiedData",
        True,
        phase=Phase.STANDBY if record.standby else Phase.HIBERNATING if record.asleep else Phase.COPIED,
        copied_from=source,
        peer_url=desired.peer_urls[0],
        peer_certificate="",
        restart=digest(desired.peer_urls[0]),  # Pods that were copied too have the original's addresses
        members=[],
        restore=None,
    )


def stop_members(observed: ObservedState) -> Action | None:
    pods = [(member, member.pod) for member in observed.members if member.pod and not member.pod.terminating]
    if stop := [member for member, pod in pods if pod.past_gate or outdated(observed, member)]:
        why = f"Stopping {names(stop)}, because their data is a copy of {observed.record.copied_from}."
        return RestartPods(why, tuple(member.ordinal for member in stop), STOP_SECONDS, lease=Priority.URGENT)
    return None
