"""The next action in a restore of chosen keys. No I/O."""

from dataclasses import dataclass

from common.api.cluster import Cluster
from common.api.key_request import KIND
from common.api.status import KeyRestoreStatus
from common.digest import digest

_DELETED = "It was interrupted, because the EtcdCluster was deleted"


@dataclass(frozen=True)
class Take:
    request: str


@dataclass(frozen=True)
class Wait:
    why: str


@dataclass(frozen=True)
class Fail:
    restore: KeyRestoreStatus
    why: str


@dataclass(frozen=True)
class Run:
    restore: KeyRestoreStatus


Action = Take | Wait | Fail | Run


def next_action(cluster: Cluster, interrupted: KeyRestoreStatus | None = None) -> Action | None:
    """`interrupted` is a restore that an earlier EtcdCluster of this name left unfinished."""
    restore, record = cluster.status.restore_keys, cluster.status.record
    # It does not go on: any time may have passed, and it would put back what clients have deleted since.
    if interrupted and interrupted.epoch == record.epoch:
        return Fail(interrupted, f"{_DELETED}. To finish it, request it again with another id.")
    if interrupted:
        return Fail(interrupted.model_copy(update={"undo": ""}), f"{_DELETED}, and this one has other data.")
    if not (restore and restore.is_open):
        # Before that, the record may be yet to come from the volumes, and it may know the request.
        return Take(request) if record.epoch and (request := cluster.open_request(KIND)) else None
    if digest(cluster.annotation(KIND)) != restore.id:
        return Fail(restore, "It was cancelled, because the annotation was removed or replaced.")
    if record.epoch != restore.epoch or record.swap:
        return Fail(restore, "It was given up, because the whole cluster is being restored.")
    if cluster.spec.paused or record.asleep:
        return Wait("Waiting until spec.paused is unset." if cluster.spec.paused else "The cluster hibernates.")
    if not record.requests.has(KIND, restore.request):  # status alone would not outlive the EtcdCluster
        return Wait("Waiting for the cluster controller to record the request.")
    if restore.phase == "Preparing" and not (cluster.status.ready and record.has_data):
        return Wait("Waiting for the cluster to have a quorum.")
    return Run(restore)
