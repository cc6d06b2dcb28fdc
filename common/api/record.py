"""What a cluster must remember, because it cannot be observed again.

The cluster controller keeps a copy in status, on the ConfigMap and on every PVC. Any of them can be
lost, and the copy with the highest serial is the truth.
"""

from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, model_validator

from common.api.model import Model
from common.api.names import ORDINALS
from common.api.phase import REQUIRED, SUCCESSORS, Phase, fields_foreign_to
from common.api.record_format1 import migrate
from common.api.requests import PointOptions, RequestLog
from common.api.spec import Tls
from common.api.standby import Standby, TakenOver
from common.etcd.members import address_of
from common.gate import EPOCH

FORMAT = 2
SKIP_SAFETY_BACKUP = "--skip-safety-backup"
MEMBER_OPTION = "--member"
"""These two may follow the point in a restore request."""
Source = Literal["empty", "backup", "survivor"]
SiteCause = Literal["", "handover", "takeover"]
_HAD_MORE_KEYS = ConfigDict(json_schema_extra={"x-kubernetes-preserve-unknown-fields": True})
"""Format 1 had more keys here. The API server must not drop them from status before the record is migrated."""


PeerCertificate = Literal["", "Secret", "SelfSigned", "Unverified"]
"""With Unverified a member presents the Secret's certificate, and like a self-signed one checks no other."""


class PeerTls(NamedTuple):
    """How a member talks to its peers. With a certificate it can dial https, whichever scheme it listens on."""

    scheme: str
    certificate: PeerCertificate

    @property
    def needs_secret(self) -> bool:
        return self.certificate in ("Secret", "Unverified")

    def url(self, other: str) -> str:
        return f"{self.scheme}://{address_of(other)}"


class Inherited(Model):
    claim: str = Field("", max_length=63, pattern=r"^[-a-z0-9]*$")
    """The name of the claim template. It is empty on emptyDir."""
    size: str = ""
    """The size of a volume, unless the spec gives one."""
    quota: int = 0
    """The least quota, unless the spec gives one."""
    compaction: str = Field("", max_length=32)
    """How much history is kept, unless the spec says."""
    user: int = Field(0, ge=0, le=2**31 - 1)
    """The user who owns the files. 0 is root."""


class Join(Model):
    cluster_id: str = Field(alias="clusterID", pattern=r"^[0-9a-f]{1,16}$")
    """The cluster that was joined."""
    serving: bool = False
    """The client Service leads to our own members. Before that it leads to the source's."""
    cutover: bool = False
    """The cutover has begun."""
    forgotten: bool = False
    """The source was last seen with a membership that has none of our members, and the operator did not remove them."""


class MemberIdentity(Model):
    name: str
    """The member's name, which is also its Pod's."""
    id: str = ""
    """etcd's member ID."""
    peer_url: str = Field("", alias="peerURL")
    """Where the other members reach it."""
    client_url: str = Field("", alias="clientURL")
    """Where clients reach it."""
    pvc: str = ""
    """The PVC that holds its data."""


class Swap(Model):
    model_config = _HAD_MORE_KEYS

    epoch: str
    """The epoch that begins when every gate has built its directory."""
    source: Source
    """What the directories are built from."""
    initial_members: list[int] = Field(default_factory=list, alias="founders")
    """The ordinals of the epoch's initial members. Empty until a survivor is chosen."""
    revision: int = 0
    """The revision that the new data starts from."""
    since: datetime
    """When the swap last made progress."""
    origin: str = ""
    """A hash of where spec.bootstrap.restore pointed when the swap began."""
    login: str = ""
    """Names the login that data gets if it comes from no backup. Without one, the data stays as it is."""
    started: datetime | None = None
    """When the gates were first held."""
    served: bool = False
    """The cluster was serving then."""
    progress: int = 0
    """The furthest that the members have been seen to get."""


class Expansion(Model):
    previous_size: str
    """The size that every volume has reached."""
    since: datetime
    """When the larger size was asked for."""


class KeptTemplate(Model):
    template: str
    """The hash of the Pod template that served before the restore."""
    until: datetime | None = None
    """Once the swap has ended: when members that are not back get the spec's template after all."""


class Seal(Model):
    id: str
    """Tells this request from any other."""
    since: datetime
    """When it was made."""
    cause: SiteCause = ""
    """Set if the members stop for another site."""
    taken_over: TakenOver | None = None
    """For a takeover: what the stores said, so that it still holds when status is lost."""


class Beginning(Model):
    source: Source
    """What the data was built from."""
    time: datetime
    """When the epoch began."""
    request: str = ""
    """The restore point that was asked for."""
    folder: str = ""
    """The address of the folder that has the restored state."""
    timeline: str = ""
    """The timeline that has it."""
    revision: int = 0
    """Its revision there."""
    own_folder: str = ""
    """For a cluster's first data: a hash of where its backups went. It takes the place of what that folder held."""
    cause: SiteCause = ""
    """Set if the data goes on from another site's. It then has an `own_folder` too."""


class RestoreStatus(Model):
    request: str = ""
    """The restore annotation's value."""
    phase: Literal["Preparing", "Restoring", "Succeeded", "Failed"] | None = None
    """How far the restore has come."""
    backup: str = ""
    """The backup that the request resolved to."""
    revision: int = 0
    """The revision of the restored state, before the bump."""
    time: str = ""
    """When the restored state was archived. After an outage of the change log, that is later than it was written."""
    timeline: str = ""
    """The timeline that has the restored state."""
    caveat: str = ""
    """What could not be checked of the restored state, or the loss that the request accepted."""
    safety_backup: str = ""
    """The backup of the replaced data. It was taken before the last writes, which `undo` has too."""
    undo: str = ""
    """The point that undoes this restore, with every acknowledged write."""
    message: str = ""
    """What is happening, or why it failed."""

    @property
    def is_open(self) -> bool:
        return self.phase in ("Preparing", "Restoring")


class Restore(RestoreStatus):
    model_config = _HAD_MORE_KEYS

    id: str
    """Tells this restore from any other."""
    point: str
    """The request without its comment."""
    folder: str = ""
    """The address of the folder that has the restored state."""
    automatic: bool = False
    """onQuorumLoss: Recover made the request."""
    bootstrap: bool = False
    """The source is spec.bootstrap.restore."""
    origin: str = ""
    """A hash of where that pointed. An answer holds for no other source."""
    skip_safety_backup: bool = False
    """The request says to do without a safety backup."""
    checksum: str = ""
    """The checksum of the data that the gates build."""
    needs_undo: bool = False
    """The cluster was serving, so its data is replaced only once `undo` is set."""
    member: str = ""
    """The member that a request for `survivor` names."""
    cluster_uid: str = ""
    """The EtcdCluster that had the request. One that is made anew without it has not withdrawn it."""
    staging: Swap | None = None
    """The swap to come. The members build its data while they still serve."""

    @property
    def from_survivor(self) -> bool:
        return PointOptions.parse(self.point).point.lower() == "survivor"


class Record(Model):
    model_config = _HAD_MORE_KEYS

    format: int = 1
    """Rises only when an older operator must not act on the record. Format 1 is migrated when it is read."""
    phase: Phase = Phase.NEW
    """Where the cluster is in its life."""
    serial: int = 0
    """Counts the record's changes."""
    lineage: str = ""
    """Identifies the cluster across restores. It is set at bootstrap."""
    epoch: str = ""
    """Names the data that may serve. It is new at bootstrap and at each restore, and empty before the bootstrap."""
    began: Beginning | None = None
    """Where this epoch's data came from. The backup controller writes that into its first timeline."""
    settled: bool = False
    """This epoch has had a quorum, so the data that it replaced can go."""
    swap: Swap | None = None
    """Present while the members are held at their gates to get new data."""
    revision_ceiling: int = 0
    """No revision that the cluster is known to have served is as high as this."""
    voters: list[int] = Field(default_factory=list)
    """The voters' ordinals, as last seen."""
    members: list[MemberIdentity] = Field(default_factory=list)
    """The voters' identities, as last seen."""
    size: int = 0
    """How many Pods the membership needs."""
    version: str = ""
    """The version that members start with."""
    image: str = ""
    """The image that members start with."""
    previous_image: str = ""
    """The image before the last change of version."""
    own_image: bool = False
    """The spec named that image."""
    running: str = ""
    """The lowest version when every voter last answered."""
    volume_size: str = ""
    """The size of new volumes."""
    grown_size: str = ""
    """The size that spec.storage.maxSize has let the volumes grow to. It counts while the spec's is smaller."""
    expansion: Expansion | None = None
    """Present while members' volumes have yet to grow to that size in place."""
    storage_class: str | None = None
    """The class of new volumes."""
    peer_url: str = ""
    """The first member's address, with the scheme that new Pods listen on."""
    peer_certificate: PeerCertificate = ""
    """What new Pods show their peers, unless the scheme implies it: https a Secret's certificate, and http none."""
    tls: Tls = Tls()
    """The Secrets that members need, also those that the spec no longer names."""
    unmanaged: Literal["", "External", "Aenix"] = ""
    """Someone else runs the members. Status then has the only copy of the record."""
    adopting: list[str] = Field(default_factory=list)
    """While an adoption is under way: the members that the aenix operator made."""
    inherited: Inherited | None = None
    """What the members keep from the aenix operator."""
    join: Join | None = None
    """Present from the start of a join until its cutover has ended."""
    closed: bool = False
    """The operator issues the certificates for which the spec names no Secret."""
    auth: bool = False
    """The spec has asked for authentication, and the operator has not turned it off since."""
    auth_is_on: bool = False
    """Authentication was on when etcd was last asked, whoever has turned it on."""
    root_has_password: bool = False
    """The spec names a password, and one that the operator knows was seen to log in as root."""
    auth_was_off: bool = False
    """Clients without a login may still have watches open."""
    revocation: str = ""
    """The last value of status.revocation that a restart was begun for."""
    ending_watches: bool = False
    """The restart that is under way ends watches that are no longer allowed."""
    template: str = ""
    """A hash of all that a member must restart for."""
    template_without_quota: str = ""
    """A hash of the members' settings apart from the quota. It shows whether a restart would change anything else."""
    kept_template: KeptTemplate | None = None
    """Present while a restore restarts the members with the Pod template that they had, and not with a newer one."""
    gate_image: str = ""
    """The image that the gates of new Pods run. It follows the operator's, and restarts no member."""
    pod_user: int = Field(0, ge=0, le=2**31 - 1)
    """The user that the namespace assigns to Pods, as on OpenShift. 0 stands for the operator's default."""
    pod_group: int = Field(0, ge=0, le=2**31 - 1)
    """The group that the namespace assigns to volumes."""
    outside_mesh: bool = False
    """The Pods opt out of service meshes. Those of a cluster that began inside a mesh may depend on it."""
    restart: str = ""
    """A hash of the last restart request."""
    restart_requested: bool = False
    """That request is under way, so no restart waits for the maintenance window."""
    replacing: list[str] = Field(default_factory=list)
    """The IDs of members whose replacement was requested."""
    copied_from: str = ""
    """The namespace and name of the cluster whose data this is a copy of, until a restore makes it our own."""
    tried_point: str = ""
    """While there is no quorum: the point that onQuorumLoss: Recover has tried."""
    positions: dict[str, int] = Field(default_factory=dict)
    """While there is no quorum: the Raft index that each member is known to have reached."""
    kept: list[int] = Field(default_factory=list)
    """The ordinals whose volumes may hold writes that the cluster lacks. Only a person deletes those."""
    discardable: list[int] = Field(default_factory=list)
    """The ordinals whose volumes may go once they are out of the membership. It is written before a removal."""
    backup_for: str = ""
    """Asks the backup controller for a backup before a change of version."""
    seal: Seal | None = None
    """Asks the backup controller to stop the writes and to archive the last one, because the members will stop."""
    sealed_timeline: str = ""
    """While the cluster hibernates: the timeline that has its last write, if that could be archived."""
    standby: Standby | None = None
    """Present from when the cluster has become a standby until it has new data."""
    restore: Restore | None = None
    """The last restore."""
    handled: dict[str, list[str]] = Field(default_factory=dict)
    """Hashes of the requests that were acted on, by annotation."""

    @model_validator(mode="before")
    @classmethod
    def _open(cls, stored: Any) -> Any:
        return migrate(stored) if isinstance(stored, dict) and stored.get("format", 1) == 1 else stored

    @model_validator(mode="after")
    def _check(self) -> Self:
        """A tenant can edit a copy. An epoch becomes part of a path in the bucket, and the size bounds loops."""
        swaps = [swap for swap in (self.swap, self.restore and self.restore.staging) if swap]
        if not all(EPOCH.fullmatch(epoch) for epoch in (self.epoch, *(swap.epoch for swap in swaps))):
            raise ValueError("an epoch is malformed")
        for ordinals in (self.voters, self.kept, self.discardable, *(swap.initial_members for swap in swaps)):
            valid = len(ordinals) <= len(ORDINALS) and set(ordinals) <= set(ORDINALS)
            if not (valid and 0 <= self.size <= len(ORDINALS)):
                raise ValueError("a size or an ordinal is out of range")
        self._check_phase()
        return self

    def _check_phase(self) -> None:
        if missing := [name for name in REQUIRED[self.phase] if not getattr(self, name)]:
            raise ValueError(f"the phase {self.phase} needs {', '.join(missing)}")
        if foreign := [name for name in fields_foreign_to(self.phase) if getattr(self, name)]:
            raise ValueError(f"the phase {self.phase} has no {', '.join(foreign)}")

    def changed(self, phase: Phase | None = None, **changes: Any) -> Self:
        """Entering a phase drops the fields that do not belong to it. Raises ValueError for a step that cannot be."""
        phase = phase or self.phase
        if phase != self.phase and phase not in SUCCESSORS[self.phase]:
            raise ValueError(f"the phase {phase} cannot follow {self.phase}")
        fields = type(self).model_fields
        foreign = (name for name in fields_foreign_to(phase) if getattr(self, name))
        dropped = {name: fields[name].get_default(call_default_factory=True) for name in foreign}
        record = self.model_copy(update=dropped | changes | {"phase": phase})
        record._check_phase()
        return record

    @property
    def interrupted_phase(self) -> Phase:
        """Where the cluster returns to when it wakes, or when its swap is called off."""
        if self.standby:
            return Phase.STANDBY
        if not self.epoch:
            return Phase.NEW
        if self.copied_from:
            return Phase.COPIED
        if self.join:
            return Phase.JOINING
        return Phase.RUNNING if self.settled else Phase.STARTING

    @property
    def phase_without_swap(self) -> Phase:
        return self.interrupted_phase if self.swap else self.phase

    @property
    def asleep(self) -> bool:
        return self.phase in (Phase.HIBERNATING, Phase.STANDBY)

    @property
    def holds_gates(self) -> bool:
        """No member may start, whatever data it has."""
        return bool(self.swap or self.copied_from or self.standby or not self.epoch)

    @property
    def has_data(self) -> bool:
        """There is data to back up, and it is not being replaced or put to sleep."""
        phases = (Phase.RUNNING, Phase.COPIED, Phase.JOINING, Phase.UNMANAGED)
        if self.join and self.join.forgotten:  # the etcd that answers does not have this cluster's data
            return False
        return self.settled and self.phase in phases and not self.seal

    @property
    def usable_size(self) -> str:
        """The size of a volume that etcd's settings may count on."""
        return self.expansion.previous_size if self.expansion else self.volume_size

    @property
    def claim(self) -> str:
        """The name of the data volume, which also begins the name of each PVC."""
        return (self.inherited and self.inherited.claim) or "data"

    @property
    def peer_tls(self) -> PeerTls:
        if self.peer_url.startswith("https:"):
            return PeerTls("https", self.peer_certificate or "Secret")
        return PeerTls("http", self.peer_certificate)

    def with_peer_tls(self, tls: PeerTls, url: str) -> Self:
        certificate = "" if tls == ("https", "Secret") else tls.certificate
        return self.model_copy(update={"peer_url": tls.url(url), "peer_certificate": certificate})

    @property
    def requests(self) -> RequestLog:
        return RequestLog(self.handled)

    def identity(self, declared: MemberIdentity) -> MemberIdentity:
        """The recorded identity of that member, else the one from the spec. The StatefulSet decides on the PVC."""
        recorded = next((member for member in self.members if member.name == declared.name), None)
        pvc = f"{self.claim}-{declared.name}"
        return identity if (identity := recorded or declared).pvc == pvc else identity.model_copy(update={"pvc": pvc})

    @property
    def next_epoch(self) -> str:
        """The epoch that is being prepared. While there is one, no gate lets its member start."""
        return self.swap.epoch if self.swap else ""

    @property
    def has_open_restore(self) -> bool:
        return self.restore is not None and self.restore.is_open

    @property
    def is_restoring(self) -> bool:
        """From when the members are held for a restore until they have a quorum again."""
        return self.restore is not None and self.restore.phase == "Restoring"
