"""What the controllers report. Every field and condition has one owner."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from common.api.model import Json, Model
from common.api.record import Record, RestoreStatus
from common.api.standby import SiteStatus

UNSEEN_STATUS = {"observedGeneration": -1}
"""The CRD's default. Helm and Flux would take a cluster without any status for ready."""
CHANGING = "Changing"
UNDER_WAY = (CHANGING, "Queued", "AwaitingBackup", "PreparingRestore")
"""The reasons of Synchronized that need nobody's help."""
AWAITING_WINDOW, AWAITING_ADOPTION, AWAITING_CUTOVER = AWAITING = (
    "AwaitingWindow",
    "AwaitingAdoption",
    "AwaitingCutover",
)
"""The reasons of Synchronized with which a healthy cluster can stay for days."""
STUCK = "MemberStuck"
CORRUPT = "Corrupt"
NO_ENDPOINTS = "NoEndpoints"
EXPANSION_STALLED = "ExpansionStalled"
BACKUPS_EXIST = "BackupsExist"
RECONCILING = "Reconciling"
STALLED = "Stalled"
CAN_GROW = "StorageCanGrow"
DISK_HEALTHY = "DiskHealthy"
CERTIFICATES_READY = "CertificatesReady"
ISSUING = "Issuing"
RENEWING = (ISSUING, "Trusting", "Reissuing", "Loading")
"""The reasons of CertificatesReady that need nobody's help."""
PASS_FAILED = "PassFailed"
ROTATE_CA = "rotate-ca"
REVOKING = "Revoking"
"""status.revocation has this value until the rights are gone."""
PREPARING = ("Proving", "Retrying", "Waiting")
"""The reasons of RestorePrepared while its message tells how a restore is going."""


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str = ""
    """Why, in one word."""
    message: str = ""
    """Why, in a sentence."""
    observed_generation: int = 0
    """The generation that it was judged against."""
    last_transition_time: datetime | None = None
    """When the status last changed."""
    last_probe_time: datetime | None = Field(None, json_schema_extra={"nullable": True})
    """Never set. It lets a manifest keep an older operator's status."""


class MemberStatus(Model):
    name: str
    """The member's name, which is also its Pod's."""
    id: str = ""
    """etcd's member ID."""
    role: Literal["Leader", "Member", "Learner"] | None = None
    """The member's part in the cluster."""
    status: Literal["Ready", "NotReady"] = "NotReady"
    """Ready when it is a voter that serves linearizable reads."""
    reason: str = ""
    """Why, in one word."""
    message: str = ""
    """What is wrong with it."""
    last_transition_time: datetime | None = None
    """When the status last changed."""

    def dump(self) -> Json:
        return super().dump() | {"status": self.status}  # also when it is the default


class Reference(Model):
    api_version: str = ""
    """The object's API version."""
    kind: str = ""
    """The object's kind."""
    name: str = ""
    """The object's name."""


class RunStatus(Model):
    request: str = ""
    """The last request by annotation that has ended."""
    handled: list[str] = Field(default_factory=list)
    """Hashes of the requests that have ended."""
    last_success_time: datetime | None = None
    """When the last good run ended."""
    next_time: datetime | None = None
    """When the next scheduled run is due."""


class CopyStatus(Model):
    name: str
    """The copy's name."""
    copied_until: datetime | None = None
    """The copy has all that was stored before this time. It is updated about once a minute."""


class BackupStatus(RunStatus):
    last_name: str = ""
    """The newest backup's name."""
    last_key: str = ""
    """The newest backup's object key in the bucket."""
    last_revision: int = 0
    """The newest backup's revision."""
    last_error: str = ""
    """Why the last attempt failed, if it did."""
    last_drill_time: datetime | None = None
    """When a drill last passed."""
    last_drill_copy: str = ""
    """The copy that this drill restored from, unless that was the first store."""
    next_drill_time: datetime | None = None
    """When the next drill is due."""
    drill_request: str = ""
    """The last request for a drill that has ended."""
    drills_handled: list[str] = Field(default_factory=list)
    """Hashes of the requests for a drill that have ended."""
    taken_for: str = ""
    """Answers record.backupFor."""
    archived_revision: int = 0
    """The last revision in the change log. A space rescue waits for it before it compacts."""
    recoverable_from: datetime | None = None
    """The start of the time that the change log covers."""
    recoverable_until: datetime | None = None
    """The time of the last change that has been archived. It is updated at most once a minute."""
    timeline: str = ""
    """The timeline that the cluster writes."""
    witnesses: list[str] = Field(default_factory=list)
    """Hashes of the etcd processes that are known to have that timeline's data."""
    listed_folder: str = ""
    """A hash of the folder that has the newest backup."""
    lost_time: datetime | None = None
    """When backups were found missing from the bucket. The next requested or scheduled backup clears it."""
    empty_folder: str = ""
    """For a new cluster: a hash of where its backups go, if a complete listing shows none there."""
    fork_time: datetime | None = None
    """When the timeline began, if the data contradicted the one before, as after volumes were put back."""
    fork_cause: str = ""
    """What showed that."""
    locked_backups: int = 0
    """At least this many of the cluster's backups open with no key in the encryptionSecret."""
    copies: list[CopyStatus] = Field(default_factory=list)
    """How far each of spec.backup.copies has come."""


class DefragRun(Model):
    cause: Literal["Alarm", "Quota", "Request", "Schedule"]
    """What started the run. The first two are rescues."""
    since: datetime
    """When it was started."""
    request: str = ""
    """The request that it answers."""
    revision: int = 0
    """The revision that a rescue from an alarm compacts to."""
    archived: int = 0
    """How far the change log had come when that rescue began."""
    compacted: list[str] = Field(default_factory=list)
    """The members that were compacted ahead of their turn, to learn the size of their live data."""
    member: str = ""
    """The member whose defragmentation has begun and is not known to have ended."""
    done: list[str] = Field(default_factory=list)
    """The members that have had their turn."""
    reclaimed_bytes: int = 0
    """What they gave back."""
    busy_seconds: int = 0
    """How long that took."""
    failures: int = 0
    """How many attempts in a row have failed."""
    error: str = ""
    """Why the last one failed."""
    retry_time: datetime | None = None
    """When the next may begin."""

    @property
    def is_rescue(self) -> bool:
        return self.cause in ("Alarm", "Quota")


class DefragStatus(RunStatus):
    reclaimed_bytes: int | None = None
    """What the last run that had work to do gave back, over all members."""
    run: DefragRun | None = None
    """The run that is under way or waiting."""
    full_revision: int = 0
    """The revision at which a rescue found that live data fills the quota."""
    full_until: datetime | None = None
    """Until when no other rescue is tried."""


class Prepared(Model):
    id: str = ""
    """The restore that this answers."""
    epoch: str = ""
    """The epoch that the answer holds for."""
    error: str = ""
    """Why the restore cannot be done."""
    caveat: str = ""
    """How the verified state may differ from the one that was asked for."""
    needs_choice: bool = False
    """The error lists several histories, and a person has to choose one."""
    missing: bool = False
    """A complete listing shows no backup."""
    shared: bool = False
    """Another site shares the folder of this new cluster, and may be serving."""
    backup: str = ""
    """The backup that the request resolved to."""
    folder: str = ""
    """The address of the folder that has that backup."""
    timeline: str = ""
    """The timeline that has it."""
    highest_revision: int = 0
    """The highest revision that the cluster, or one that it takes the place of, has archived."""
    revision: int = 0
    """The revision of the verified snapshot."""
    time: str = ""
    """The time of the verified state."""
    safety_backup: str = ""
    """The backup of the present data."""
    checksum: str = ""
    """The checksum of the verified data."""
    size: int = 0
    """The bytes of the backup's database, or of the verified data if that is larger."""
    safety_revision: int = 0
    """The safety backup's revision."""


class Sealed(Model):
    id: str = ""
    """The request in record.seal that this answers."""
    point: str = ""
    """The restore point that has every acknowledged write. The members take no more."""
    timeline: str = ""
    """The timeline that was sealed."""
    error: str = ""
    """Why there is no such point yet, after several attempts."""


class KeyRestoreStatus(Model):
    request: str = ""
    """The restore-keys annotation's value."""
    id: str = ""
    """A hash of that value."""
    epoch: str = ""
    """The epoch whose data is written to."""
    phase: Literal["Preparing", "Restoring", "Succeeded", "Failed"] | None = None
    """How far it has come. Nothing is written before Restoring."""
    revision: int = 0
    """The revision of the point."""
    total: int = 0
    """How many keys are to be put or deleted."""
    put: int = 0
    """How many keys have been put."""
    deleted: int = 0
    """How many keys have been deleted."""
    unchanged: int = 0
    """How many of the chosen keys needed no write."""
    conflicts: int = 0
    """How many keys were left alone because a client changed them meanwhile."""
    expired: int = 0
    """How many keys were left out because their lease has ended."""
    leased: int = 0
    """How many keys were left alone because they have or had a lease, and the request does not say `leased`."""
    too_large: int = 0
    """How many keys were left out because etcd refuses a request of their size."""
    undo: str = ""
    """The point that undoes it."""
    message: str = ""
    """What is happening, or how it ended."""

    @property
    def is_open(self) -> bool:
        return self.phase in ("Preparing", "Restoring")

    def dump(self) -> Json:
        return super().dump() | self.model_dump(include={"put", "deleted", "unchanged"})  # also when they are 0


class MaintenanceStatus(Model):
    next_window: datetime | None = None
    """When the next window opens."""
    pending: list[str] = Field(default_factory=list)
    """What waits for it."""


class AdoptionStatus(Model):
    obstacles: list[str] = Field(default_factory=list)
    """What keeps the operator from adopting the members."""


class Binding(Model):
    name: str = ""
    """The Secret's name."""


class CertificatesStatus(Model):
    secrets: list[str] = Field(default_factory=list)
    """The Secrets with the certificates that are issued for this cluster."""
    handled: list[str] = Field(default_factory=list)
    """Hashes of the requests for a new CA that were taken."""


class DisksStatus(Model):
    slow: list[str] = Field(default_factory=list)
    """The IDs of the members whose disks are slow."""
    leader_moved_time: datetime | None = None
    """When leadership was last told to leave such a member."""


class Health(Model):
    state: Literal["Down", "Unknown", "Degraded", "Changing", "Hibernating", "Standby", "Healthy"]
    """The conditions in one word."""
    reason: str = ""
    """The reason of the condition that decides it."""


class Status(Model):
    observed_generation: int = 0
    """The generation that the cluster controller last saw. It is -1 before that has seen any."""
    health: Health | None = None
    """What `kubectl get` shows."""
    ready: bool = False
    """A quorum serves linearizable reads."""
    version: str = ""
    """The lowest version that a member reports."""
    cluster_id: str = Field("", alias="clusterID")
    """etcd's cluster ID."""
    cluster_size: int = 0
    """How many voters there are."""
    replicas: int = 0
    """How many member Pods there are."""
    current_replicas: int = 0
    """How many member Pods there are that are not being deleted."""
    updated_replicas: int = 0
    """How many member Pods match the spec."""
    ready_replicas: int = 0
    """How many voters serve linearizable reads."""
    service_name: str = ""
    """The client Service."""
    etcd: Reference | None = None
    """The StatefulSet."""
    label_selector: str = ""
    """Selects the member Pods. /scale serves it."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The same selector as a map, for a NetworkPolicy."""
    members: list[MemberStatus] = Field(default_factory=list)
    """Each member's state."""
    conditions: list[Condition] = Field(
        default_factory=list,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    """Initialized, Ready, AllMembersReady, MembersSpread, Synchronized, Restoring, BackupReady, BackupVerified,
    CopiesReady, RestorePrepared, DefragReady, SpaceAvailable, StorageCanGrow, DiskHealthy, Secured, CertificatesReady,
    UsersReady, Reconciling and Stalled."""
    binding: Binding | None = None
    """A Secret with endpoints, ca.crt, tls.crt and tls.key, for an administrator."""
    certificates: CertificatesStatus | None = None
    """Present while certificates are issued for the cluster."""
    revocation: str = ""
    """It changes when a user has lost a right to read. The members then restart, which ends that user's watches."""
    backup: BackupStatus = BackupStatus()
    """The state of backups."""
    defrag: DefragStatus = DefragStatus()
    """The state of defragmentation."""
    disks: DisksStatus | None = None
    """Present once a member's disk has been slow."""
    restore: RestoreStatus | None = None
    """The last restore."""
    restore_keys: KeyRestoreStatus | None = None
    """The last restore of chosen keys."""
    maintenance: MaintenanceStatus | None = None
    """Present with spec.maintenance."""
    adoption: AdoptionStatus | None = None
    """Present while something is in the way of an adoption."""
    prepared: Prepared | None = None
    """The backup controller's answer to a restore request."""
    sealed: Sealed | None = None
    """The backup controller's answer to record.seal."""
    site: SiteStatus = SiteStatus()
    """How the cluster stands to the other sites that share its folder."""
    record: Record = Record()
    """What the cluster controller must remember. A copy is on every PVC."""

    @property
    def handled(self) -> dict[str, list[str]]:
        """The requests that other loops than the members' have taken."""
        keys = [self.restore_keys.id] if self.restore_keys else []
        rotations = self.certificates.handled if self.certificates else []
        runs = {"backup": self.backup.handled, "defrag": self.defrag.handled, "drill": self.backup.drills_handled}
        return runs | {"restore-keys": keys, ROTATE_CA: rotations}

    @property
    def restored_without_quorum(self) -> bool:
        """The members have the restored data but do not serve it yet. If they never do, only another restore helps."""
        return self.record.is_restoring and not self.record.swap and not self.ready
