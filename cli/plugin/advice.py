"""What a person should do next, most urgent first. The causes are in the conditions, so they are not repeated."""

import shlex

from cli.plugin.lateness import lateness
from common.api.cluster import Cluster
from common.api.names import CONTROLLER_DOWN
from common.api.standby import AWAITING_HANDOVER, STANDBY_READY, TAKEN_OVER
from common.api.status import (
    AWAITING,
    AWAITING_ADOPTION,
    AWAITING_CUTOVER,
    AWAITING_WINDOW,
    BACKUPS_EXIST,
    CAN_GROW,
    CERTIFICATES_READY,
    CORRUPT,
    DISK_HEALTHY,
    NO_ENDPOINTS,
    RENEWING,
    UNDER_WAY,
)

Row = tuple[object, str]
"""When the advice applies, and its text."""

_NO_OUTAGE = ("Forming", "Starting", "Restoring", "Sealing", "Hibernating", TAKEN_OVER)
_DESPITE_A_QUORUM = (CORRUPT, NO_ENDPOINTS)
_CRASHES = ("Crashing", "OOMKilled", "ImagePullFailed")
_HELD_BACK = {
    BACKUPS_EXIST: "The cluster has no data yet, but its folder has backups. Choose one of the options above.",
    "StoreUnavailable": "The cluster starts once its folder can be listed. Check spec.backup.s3 and the store.",
}
"""By the reason of Synchronized, for a cluster that has never had data."""
_START_CONTROLLER = "Start the backup controller. Until it runs, nothing is backed up and no backup can be restored."


def advise(cluster: Cluster, flags: str, revision: int = 0) -> list[str]:
    """`revision` is the members' own, if they have told it."""
    target = f"{cluster.name} {flags}"
    rows = _spec_rows(cluster, target)
    controller_is_down = cluster.condition("BackupReady").reason == CONTROLLER_DOWN
    if cluster.status.record.standby:
        rows += _standby_rows(cluster, target)
        held_back = None
    elif held_back := _HELD_BACK.get(cluster.condition("Synchronized").reason):
        rows.append((not controller_is_down, held_back))
    else:
        rows += _member_rows(cluster, target, flags)
    rows.append((controller_is_down, _START_CONTROLLER))
    awaits_rebuild = cluster.status.record.restore and not cluster.status.record.epoch
    if not (held_back or awaits_rebuild or cluster.status.record.standby):
        rows += _maintenance_rows(cluster, target, flags, revision)
    return [advice for applies, advice in rows if applies]


def _spec_rows(cluster: Cluster, target: str) -> list[Row]:
    new = cluster.status.observed_generation < cluster.generation
    scale = f"kubectl scale etcdcluster {target} --replicas {len(cluster.status.record.voters) or 3}"
    return [
        (new, "The operator has not seen this spec yet. If that lasts, check that it runs and watches this namespace."),
        (cluster.spec.paused, "Nothing is changed or repaired until you unset spec.paused."),
        (cluster.condition("Ready").reason == "Hibernating", f"To wake the cluster: {scale}"),
    ]


def _standby_rows(cluster: Cluster, target: str) -> list[Row]:
    reason = cluster.condition("Ready").reason
    handing_over = "Set spec.standby: true at the site that serves."
    return [
        (reason == AWAITING_HANDOVER, f"{handing_over} If that site is lost: kubectl etcd takeover {target}"),
        (reason == TAKEN_OVER, "Do what the message above says."),
        (cluster.condition(STANDBY_READY).status == "False", "A takeover may fail. Fix what StandbyReady reports."),
    ]


def _member_rows(cluster: Cluster, target: str, flags: str) -> list[Row]:
    """The rows of the first situation that holds."""
    status, ready, sync = cluster.status, cluster.condition("Ready"), cluster.condition("Synchronized")
    phase = status.restore.phase if status.restore else None
    undo = (status.restore.undo or status.restore.safety_backup) if status.restore else ""
    unready = " ".join(member.name for member in status.members if member.status != "Ready")
    describe, restore = f"kubectl describe pod {unready} {flags}", f"kubectl etcd restore {target}"
    cancel = f"kubectl annotate etcdcluster {target} etcd.aenix.io/restore-"

    if (status.record.unmanaged or cluster.spec.external) and ready.status != "True":
        return [(True, "Someone else runs the members, so repair them there, or correct how the spec reaches them.")]
    if status.record.join and status.record.join.forgotten:
        return [(True, "Do what the message above says.")]
    if status.record.join and ready.status != "True":
        point = "survivor" if status.record.voters else "latest"
        return [(True, f"Bring the source's members back. If they are gone for good: {restore} {point}")]
    if phase == "Preparing" and status.record.restore and status.record.restore.bootstrap:
        held_up = cluster.condition("RestorePrepared").reason in ("Retrying", "Refused")
        fix = "Fix the problem that RestorePrepared reports. The operator then continues by itself."
        return [(True, fix if held_up else "Wait: the operator is verifying the backup.")]
    if sync.reason == "InvalidSpec" and ready.status != "True" and ready.reason != "QuorumLost":
        return [(True, "Correct or revert the spec, as Synchronized says. The data is untouched, so restore nothing.")]
    if phase == "Preparing":
        retrying = cluster.condition("RestorePrepared").reason == "Retrying"
        unprotected = sync.reason == "AwaitingSafetyBackup"
        return [
            (unprotected, "The restore waits for a safety backup. If that lasts, choose one of the options above."),
            (retrying, "The restore is held up: see what RestorePrepared says."),
            (True, f"A restore is being prepared. To cancel it: {cancel}"),
        ]
    if sync.reason in ("CopiedData", "SurvivorUnavailable"):
        return [(True, "Do what the message above says.")]
    if phase == "Restoring":
        has_old_data = status.record.swap and status.record.epoch and cluster.spec.is_persistent
        return [
            (True, "Wait: the members are getting the restored data."),
            (has_old_data, f"To cancel and keep the old data: {cancel}"),
            (
                status.restored_without_quorum and undo,
                f"If they cannot start on it, go back: {restore} {shlex.quote(undo)}",
            ),
        ]
    if ready.status == "False" and ready.reason not in (*_NO_OUTAGE, *_DESPITE_A_QUORUM):
        crashing = any(member.reason in _CRASHES for member in status.members)
        data_is_lost = ready.reason == "QuorumLost"
        if any(member.reason == "VolumeFull" for member in status.members) and not data_is_lost:
            return [(True, "Make room on the full volumes, as Ready says. The data stays, so restore nothing.")]
        return [
            (crashing, "If the spec has just changed, correct it or take the change back. The data stays."),
            (not data_is_lost, f"Try to bring the members back, which loses nothing: {describe}"),
            (not data_is_lost, f"If most of them are gone for good: {restore} survivor"),
            (data_is_lost, f"If a member still has data, run this in place of the annotation: {restore} survivor"),
            (cluster.spec.backup, f"Only if no member has data, because a backup is older: {restore} latest"),
        ]

    locked_out = "Make root's password or certificate in spec.security agree with etcd's. Clients may still be served."
    blocked = sync.status == "False" and sync.reason not in (*UNDER_WAY, "Paused", "Withdrawn", *AWAITING)
    shown = "Ready" if ready.message and sync.message == ready.message else "Synchronized"
    rows: list[Row] = [
        (ready.reason == "LoginRefused", locked_out),
        (ready.reason == NO_ENDPOINTS, "Correct what keeps the Pods from being ready. The data is untouched."),
        (sync.reason in UNDER_WAY and not unready, "Wait: the operator is making a change."),
        (blocked, f"Fix the problem that {shown} reports. The operator then continues by itself."),
        (sync.reason == AWAITING_ADOPTION, f"To see what an adoption changes: kubectl etcd adopt {target} --dry-run"),
        (sync.reason == AWAITING_CUTOVER, f"When every client has moved: kubectl etcd cutover {target}"),
        (sync.reason == AWAITING_WINDOW, f"Wait for the window, or make the change now: kubectl etcd restart {target}"),
        (unready and cluster.spec.replicas, f"If a member does not become ready, see why: {describe}"),
    ]
    return [(applies, advice) for applies, advice in rows if applies][:1]


def _backup_advice(cluster: Cluster, target: str, revision: int) -> str:
    ready = cluster.condition("BackupReady")
    backup = f"kubectl etcd backup {target}"
    if not cluster.spec.backup:
        return "Set spec.backup: this cluster has no backups."
    by_reason = {
        CONTROLLER_DOWN: "",  # `advise` says that also to a cluster without data
        "SecondWriter": "Give one of the two clusters another spec.backup.folder, and do as BackupReady says.",
        "BackupsLost": f"Find out what deleted the backups, such as a lifecycle rule, and stop it. Then: {backup}",
        "V2Keys": "No backup has the keys of the v2 API. Move them to v3, then remove the option enable-v2.",
    }
    if ready.reason in by_reason:
        return by_reason[ready.reason]
    if ready.status == "False":
        return f"Fix the problem that BackupReady reports, then: {backup}"
    if late := lateness(cluster, revision):
        return f"{late.message} If that lasts, check that the backup controller runs, and read its log."
    return f"Take a first backup: {backup}" if cluster.status.ready and not cluster.status.backup.last_name else ""


def _maintenance_rows(cluster: Cluster, target: str, flags: str, revision: int) -> list[Row]:
    failing = {condition.type for condition in cluster.status.conditions if condition.status == "False"}
    small_volume = cluster.condition("SpaceAvailable").reason == "QuotaExceedsVolume"
    full = "SpaceAvailable" in failing and not (small_volume or cluster.spec.storage.max_size)
    changing = cluster.condition("Synchronized").reason in UNDER_WAY
    backup_advice = _backup_advice(cluster, target, revision)
    locked = cluster.spec.backup and cluster.status.backup.locked_backups
    drill_pods = f"kubectl get pods {flags} -l app.kubernetes.io/instance={cluster.name},etcd.aenix.io/job=drill"
    restores_keys = cluster.status.restore_keys and cluster.status.restore_keys.phase in ("Preparing", "Restoring")
    certificates = cluster.condition(CERTIFICATES_READY)
    rotates = certificates.reason in RENEWING
    return [
        (restores_keys, "Wait for the key restore. If its Job cannot start, correct spec.jobPodTemplate."),
        (small_volume, "Raise spec.storage.size, or lower spec.options.quota-backend-bytes."),
        (full and changing, "If you have just raised the quota, wait: the alarm ends when every member has it."),
        (
            full and not changing,
            "Delete keys, or raise spec.options.quota-backend-bytes. The operator frees what a defrag can.",
        ),
        (CAN_GROW in failing, f"The quota will not grow by itself, so do what {CAN_GROW} says."),
        (DISK_HEALTHY in failing, f"Find what slows the disks that {DISK_HEALTHY} names, or replace those members."),
        (backup_advice, backup_advice),
        (locked, f"No present key opens {locked} of the backups. Add the old age identity to the encryptionSecret."),
        ("BackupVerified" in failing, "Do not rely on the newest backup until you fix what BackupVerified reports."),
        (cluster.condition("BackupVerified").reason == "DrillOverdue", f"See what holds the drill up: {drill_pods}"),
        ("CopiesReady" in failing, "Do not rely on the store that CopiesReady names until it has caught up."),
        ("DefragReady" in failing, f"Fix the problem that DefragReady reports, then: kubectl etcd defrag {target}"),
        (cluster.condition("UsersReady").reason == "InvalidSpec", "Fix the problem that UsersReady reports."),
        (certificates.status == "False" and not rotates, "Fix the problem that CertificatesReady reports."),
        (cluster.condition("Secured").reason == "Open" and not changing, "Close the cluster, as Secured says."),
        ("MembersSpread" in failing, "Make room on another node or zone, then replace a member that shares one."),
    ]
