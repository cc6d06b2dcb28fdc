"""What a person should do next, most urgent first. The causes are in the conditions, so they are not repeated."""

from collections.abc import Iterator

from common.api.cluster import Cluster
from common.api.status import UNDER_WAY

_NO_OUTAGE = ("Forming", "Starting", "Restoring", "Hibernating")


def advise(cluster: Cluster, flags: str) -> Iterator[str]:
    spec, status, it = cluster.spec, cluster.status, f"{cluster.name} {flags}"
    ready, synchronized = cluster.condition("Ready"), cluster.condition("Synchronized")
    phase = status.restore and status.restore.phase

    def fails(type: str) -> bool:
        return cluster.condition(type).status == "False"

    if status.observed_generation < cluster.generation:
        yield "The operator has not seen this spec yet. If that lasts, check that it runs and watches this namespace."
    if spec.paused:
        yield "Nothing is changed or repaired until you unset spec.paused."
    if ready.reason == "Hibernating":
        yield f"To wake the cluster: kubectl scale etcdcluster {it} --replicas {len(status.record.voters) or 3}"
    if phase == "Preparing":
        if cluster.condition("RestorePrepared").reason == "Retrying":
            yield "The restore is held up: see what RestorePrepared says."
        yield f"A restore is being prepared. To cancel it: kubectl annotate etcdcluster {it} etcd.aenix.io/restore-"
    elif synchronized.reason in ("CopiedData", "SurvivorUnavailable"):
        yield "Do what the message above says."
    elif phase == "Restoring":
        yield "Wait: the members are getting the restored data."
        if status.record.swap and status.record.epoch and spec.is_persistent:
            yield f"To cancel and keep the old data: kubectl annotate etcdcluster {it} etcd.aenix.io/restore-"
        if status.restored_without_quorum and status.restore and (safety := status.restore.safety_backup):
            yield f"If they cannot start on it, go back: kubectl etcd restore {it} {safety}"
    elif fails("Ready") and ready.reason not in _NO_OUTAGE:
        if any(member.reason in ("Crashing", "OOMKilled", "ImagePullFailed") for member in status.members):
            yield "If the spec has just changed, put it right or take the change back. The data stays."
        if ready.reason != "QuorumLost":  # which means that their data is proven gone
            yield f"Try to bring the members back, which loses nothing: kubectl describe pod {_ill(cluster)} {flags}"
        yield f"If most of them are gone for good: kubectl etcd restore {it} survivor"
        if spec.backup:
            yield f"If no member has data: kubectl etcd restore {it} latest"
    elif ready.reason == "LoginRefused":
        yield "Make root's password or certificate in spec.security agree with etcd's. Clients may well be served."
    elif synchronized.reason in UNDER_WAY and not _ill(cluster):
        yield "Wait: the operator is making a change."
    elif fails("Synchronized") and synchronized.reason not in (*UNDER_WAY, "Paused"):
        shown = "Ready" if ready.message and synchronized.message == ready.message else "Synchronized"
        yield f"Mend what {shown} names. The operator then goes on by itself."
    elif _ill(cluster) and spec.replicas:
        yield f"If a member does not become ready, see why: kubectl describe pod {_ill(cluster)} {flags}"
    if cluster.condition("SpaceAvailable").reason == "QuotaExceedsVolume":
        yield "Raise spec.storage.size, or lower spec.options.quota-backend-bytes."
    elif fails("SpaceAvailable"):
        yield "Delete keys, or raise spec.options.quota-backend-bytes. The operator frees what a defrag can."
    if not spec.backup:
        yield "Set spec.backup: this cluster has no backups."
    elif fails("BackupReady"):
        yield f"Mend what BackupReady names, then: kubectl etcd backup {it}"
    elif status.ready and not status.backup.last_name:
        yield f"Take a first backup: kubectl etcd backup {it}"
    if spec.backup and (locked := status.backup.locked_backups):
        yield f"No present key opens {locked} of the backups. Add the old age identity to the encryptionSecret."
    if fails("BackupVerified"):
        yield "Do not count on the newest backup until what BackupVerified names is mended."
    if fails("DefragReady"):
        yield f"Mend what DefragReady names, then: kubectl etcd defrag {it}"


def _ill(cluster: Cluster) -> str:
    return " ".join(member.name for member in cluster.status.members if member.status != "Ready")
