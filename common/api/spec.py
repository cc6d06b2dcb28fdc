"""What a user declares.

These models check no more than the CRD's schema does, so whatever the API server took parses here.
What needs more thought is checked by the controller that uses it: one bad section stops no other.
"""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StringConstraints, WithJsonSchema

from common.api import admission
from common.api.metadata import Annotations, Labels
from common.api.model import FreeForm, Model, rules
from common.digest import digest
from common.units import DURATION, QUANTITY

Quantity = Annotated[
    str | int,
    WithJsonSchema(
        {"x-kubernetes-int-or-string": True, "maxLength": 32}
        | rules((f"string(self).matches(r'{QUANTITY}')", "must be a size such as 10Gi or 500M"))
    ),
]
Duration = Annotated[
    str,
    WithJsonSchema(
        {"type": "string", "maxLength": 64}
        | rules((f"self.matches(r'{DURATION}')", "must be a duration such as 30s, 10m or 1h30m"))
    ),
]
Schedule = Annotated[str, WithJsonSchema(admission.SCHEDULE)]
TimeZone = Annotated[str, WithJsonSchema(admission.TIME_ZONE)]
OptionValue = Annotated[object, WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True})]
Name = Annotated[str, StringConstraints(max_length=253, strip_whitespace=True)]


class Metadata(Model):
    name: Name = ""
    """Renames the object, where that is possible."""
    labels: Labels = Field(default_factory=dict)
    """Extra labels."""
    annotations: Annotations = Field(default_factory=dict)
    """Extra annotations."""


class Template(Model):
    metadata: Metadata = Metadata()
    """Merged into the object's metadata."""
    spec: FreeForm = Field(default_factory=dict)
    """Strategically merged into the object's spec."""


class ServiceMetadata(Metadata):
    name: Name = Field("", json_schema_extra=admission.SERVICE_NAME)
    """Renames the Service."""


class ServiceTemplate(Template):
    metadata: ServiceMetadata = ServiceMetadata()
    """Merged into the object's metadata."""


class BudgetMetadata(Metadata):
    name: Name = Field("", json_schema_extra=admission.OBJECT_NAME)
    """Renames the budget."""


class BudgetTemplate(Template):
    metadata: BudgetMetadata = BudgetMetadata()
    """Merged into the object's metadata."""


class ClaimTemplate(Template):
    api_version: str = ""
    """Ignored."""
    kind: str = ""
    """Ignored."""
    status: FreeForm = Field(default_factory=dict)
    """Ignored."""


class HeadlessServiceTemplate(Model):
    metadata: ServiceMetadata = ServiceMetadata()
    """Merged into the Service's metadata. The name cannot change."""


class Resources(Model):
    requests: dict[str, OptionValue] = Field(default_factory=dict)
    """What the container is sure to get. Default: 50m of cpu and 256Mi of memory."""
    limits: dict[str, OptionValue] = Field(default_factory=dict)
    """The most that it may use."""


class Storage(Model):
    model_config = ConfigDict(json_schema_extra=admission.STORAGE)

    persistence: bool | None = None
    """False keeps the data in an emptyDir. Immutable. Default: true unless emptyDir is given."""
    storage_class: Name = ""
    """The PVCs' storage class. A change migrates the members. Default: the default class."""
    class_: Name = Field("", alias="class")
    """An older spelling of storageClass."""
    size: Quantity | None = None
    """Each member's volume. It may grow. A quarter of it, at most 8Gi, is etcd's quota. Default: 8Gi."""
    max_size: Quantity | None = None
    """The volumes and the quota grow by themselves, up to this size of a volume. Default: they do not."""
    when_deleted: Literal["Retain", "Delete"] = "Retain"
    """What becomes of the PVCs when the EtcdCluster is deleted."""
    empty_dir: FreeForm | None = None
    """An emptyDir volume source. It wins over volumeClaimTemplate."""
    volume_claim_template: ClaimTemplate = ClaimTemplate()
    """The long form of storageClass and size, which win over it."""


class Tls(Model):
    """The Secrets that the members and the operator use."""

    peer_secret: Name = ""
    """The members' certificate for each other (tls.crt, tls.key). Default: one that the operator issues."""
    peer_trusted_ca_secret: Name = Field("", alias="peerTrustedCASecret")
    """Whom members trust as peers (ca.crt or tls.crt). Default: peerSecret's ca.crt."""
    server_secret: Name = ""
    """The members' certificate for clients. Default: the operator issues this one, and those of the clients."""
    server_trusted_ca_secret: Name = Field("", alias="serverTrustedCASecret")
    """Whom the operator trusts. Default: serverSecret's ca.crt."""
    client_secret: Name = ""
    """The operator's own client certificate. With it, every client needs one."""
    client_trusted_ca_secret: Name = Field("", alias="clientTrustedCASecret")
    """Whom etcd trusts; clients then need a certificate. Default: clientSecret's ca.crt."""
    allow_plaintext: bool = False
    """The client port also serves without TLS and without certificates, while clients move to TLS or away from it."""

    def side(self, name: str) -> tuple[str, str]:
        """The Secret of `peer`, `server` or `client`, and the Secret with its trusted CAs."""
        return getattr(self, f"{name}_secret"), getattr(self, f"{name}_trusted_ca_secret")

    def only(self, *sides: str) -> "Tls":
        names = (f"{side}{field}" for side in sides for field in ("_secret", "_trusted_ca_secret"))
        return Tls(**{name: getattr(self, name) for name in names})

    @property
    def lacking(self) -> list[str]:
        return [side for side in ("peer", "server", "client") if not self.side(side)[0]]


class IssuerReference(Model):
    name: Name = Field(min_length=1)
    """The issuer's name."""
    kind: Name = "Issuer"
    """Issuer, ClusterIssuer, or the kind of an external issuer."""
    group: Name = "cert-manager.io"
    """The issuer's API group."""


class TlsSpec(Tls):
    enabled: bool | None = None
    """The operator issues the certificates for which no Secret is named.
    Default: true for a new cluster. One that exists, is adopted or joins stays as it is."""
    ca_secret: Name = ""
    """The CA that the operator issues from (tls.crt, tls.key). Default: <name>-ca, which is made if it is missing."""
    issuer_ref: IssuerReference | None = None
    """cert-manager issues the certificates instead, from this issuer."""
    extra_names: list[Annotated[str, StringConstraints(max_length=300)]] = Field(default_factory=list, max_length=64)
    """More DNS names and addresses for the server certificate."""

    @property
    def named(self) -> Tls:
        return Tls(**{name: getattr(self, name) for name in Tls.model_fields})


class Permission(Model):
    model_config = ConfigDict(json_schema_extra=admission.PERMISSION)

    prefix: str = Field("", max_length=1024)
    """Every key that starts with this."""
    key: str = Field("", max_length=1024)
    """One key."""
    access: Literal["Read", "Write", "ReadWrite"]
    """What the user may do with those keys."""


class User(Model):
    name: str = Field(max_length=253, pattern=r"^\S(.*\S)?$")
    """The user's name in etcd."""
    password_secret: Name = ""
    """A Secret with the key `password`. Without it, the user logs in by a certificate with this common name."""
    permissions: list[Permission] = Field(default_factory=list, max_length=64)
    """All of the user's rights. Any others are taken away."""


class Security(Model):
    model_config = ConfigDict(json_schema_extra=admission.SECURITY)

    enable_auth: bool = False
    """Turns etcd's authentication on. Root logs in by the client certificate (CN=root) or by password."""
    root_password_secret: Name = ""
    """A Secret with root's password under the key `password`."""
    tls: TlsSpec = TlsSpec()
    """The certificates. A Secret that you name wins over one that the operator would issue."""
    users: list[User] = Field(
        default_factory=list,
        max_length=256,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    )
    """Needs enableAuth. A user that you remove from the list is deleted. One that was never listed is left alone."""


class Maintenance(Model):
    schedule: Schedule
    """When a window opens: five cron fields, or a name such as @weekly."""
    duration: Duration
    """How long it stays open. At least 1m."""
    time_zone: TimeZone = "UTC"
    """The schedule's time zone."""


class Recovery(Model):
    replace_after: Duration | None = None
    """Replace a member that is unreachable for this long. Unset: only one whose data or node is gone."""
    on_quorum_loss: Literal["Wait", "Recover"] = "Wait"
    """Recover restores `survivor`, else `latest`, once a majority's data is known to be lost. That can lose writes."""


class ObjectLock(Model):
    mode: str = Field(max_length=64)
    """Governance, which a special permission can override, or Compliance, which nobody can."""
    duration: Duration
    """How long each restore point is locked, with all that it needs. From 1h to 3650d."""


class S3(Model):
    bucket: str = Field(min_length=1)
    """The bucket, which must exist."""
    prefix: str = ""
    """Backups go under <prefix>/<folder>/."""
    endpoint: str = ""
    """The store's URL; HTTPS when it has no scheme. Default: AWS."""
    region: str = ""
    """The bucket's region."""
    force_path_style: bool | None = None
    """Put the bucket in the path, not the host name. Default: true with an endpoint, false without."""
    credentials_secret: Name = ""
    """A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if need be, AWS_SESSION_TOKEN."""
    ca_secret: Name = ""
    """A Secret with the store's CA under ca.crt."""
    server_side_encryption: str = Field("", max_length=64)
    """AES256 or aws:kms. Default: aws:kms with a kmsKeyID, else the bucket's own setting."""
    kms_key_id: str = Field("", alias="kmsKeyID", max_length=2048)
    """The KMS key's ID, ARN or alias. Default: the store's own key."""
    object_lock: ObjectLock | None = None
    """Locks every object, and reads past deletions and overwrites. The bucket must have Object Lock enabled."""

    @property
    def place(self) -> str:
        """A hash of where this leads, whatever keys open it."""
        return digest([self.endpoint.strip().rstrip("/").lower(), self.bucket.strip(), self.prefix.strip().strip("/")])


class Azure(Model):
    account: str = Field(min_length=1, max_length=1024)
    """The storage account."""
    container: str = Field(min_length=1, max_length=1024)
    """The container, which must exist."""
    prefix: str = Field("", max_length=1024)
    """Backups go under <prefix>/<folder>/."""
    endpoint: str = Field("", max_length=1024)
    """The URL of the account's Blob service. Default: https://<account>.blob.core.windows.net."""
    credentials_secret: Name = ""
    """A Secret with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. Default: the operator's workload identity."""
    ca_secret: Name = ""
    """A Secret with the store's CA under ca.crt."""

    @property
    def place(self) -> str:
        """A hash of where this leads, whatever keys open it."""
        names = (self.endpoint, self.account, self.container)
        return digest([*(name.strip().strip("/").lower() for name in names), self.prefix.strip().strip("/")])


def store_field(name: str, store: S3 | Azure) -> str:
    """Where the spec has the store of this name."""
    section = f"spec.backup.copies[{name}]" if name else "spec.backup"
    return f"{section}.{'s3' if isinstance(store, S3) else 'azure'}"


class Destination(Model):
    model_config = ConfigDict(json_schema_extra=admission.DESTINATION)

    s3: S3 | None = None
    """A bucket that speaks S3."""
    azure: Azure | None = None
    """A container of Azure Blob Storage, in place of s3."""

    @property
    def store(self) -> S3 | Azure:
        store = self.s3 or self.azure
        assert store
        return store


class Retention(Model):
    keep_last: int = Field(0, ge=0)
    """Keep this many of the newest backups."""
    keep_daily: int = Field(0, ge=0)
    """Keep the last backup of this many days."""
    keep_weekly: int = Field(0, ge=0)
    """Keep the last backup of this many weeks."""
    keep_monthly: int = Field(0, ge=0)
    """Keep the last backup of this many months."""


class Continuous(Model):
    interval: Duration = "10s"
    """Every write is in S3 within this time."""
    window: Duration = "24h"
    """How far back every second can be restored."""


class Drill(Model):
    schedule: Schedule = "0 4 * * 0"
    """When to test-restore, as cron in the backup's time zone."""


class Scheduled(Model):
    schedule: Schedule = ""
    """Five cron fields, or a name such as @daily. Without it, runs are on demand only."""
    time_zone: TimeZone = "UTC"
    """The schedule's time zone."""
    suspend: bool = False
    """Skips scheduled runs. Requests by annotation still run."""


class Copy(Destination):
    name: str = Field(max_length=63, pattern=r"^[a-zA-Z0-9]([-_.a-zA-Z0-9]*[a-zA-Z0-9])?$")
    """What status and metrics call this store."""


class Backup(Destination, Scheduled):
    folder: Name = ""
    """The cluster's folder under the prefix of each store. Two sites name the same. Default: <namespace>/<name>."""
    copies: list[Copy] = Field(
        default_factory=list,
        max_length=4,
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    )
    """Further stores that get every object. Any one store is enough for a rebuild."""
    retention: Retention = Retention()
    """What to keep. Default: the last 24, 7 daily and 4 weekly; given any, the rest are 0."""
    encryption_secret: Name = ""
    """A Secret with age keys under `identities`, one a line. The first encrypts, all decrypt."""
    continuous: Continuous | None = None
    """When present, every write is archived."""
    drill: Drill | None = None
    """When present, the newest backup is test-restored on a schedule."""

    @property
    def stores(self) -> dict[str, S3 | Azure]:
        """The first store under an empty name, and then the copies."""
        return {"": self.store} | {copy.name: copy.store for copy in self.copies}

    @property
    def keep(self) -> Retention:
        return self.retention if self.retention != Retention() else Retention(keep_last=24, keep_daily=7, keep_weekly=4)


class Defrag(Scheduled):
    min_reclaim: Quantity = "32Mi"
    """A scheduled run skips a member that would give back less."""
    move_clients: bool = False
    """Restart each member before its turn, so that open connections move to the others. Needs 3 members on PVCs."""


class SecretReference(Model):
    name: Name = ""
    """The Secret's name."""


class S3Source(Model):
    bucket: str = Field(min_length=1)
    """The bucket."""
    key: str = Field(min_length=1)
    """The snapshot file's key."""
    endpoint: str = ""
    """The store's URL."""
    region: str = ""
    """The bucket's region."""
    force_path_style: bool | None = None
    """Put the bucket in the path, not the host name."""
    credentials_secret_ref: SecretReference = SecretReference()
    """A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."""


class RestoreSource(Model):
    s3: S3Source | None = None
    """A snapshot file in a bucket."""
    pvc: FreeForm | None = None
    """Refused for a new cluster: upload the file to a bucket."""


class BootstrapRestore(Model):
    model_config = ConfigDict(json_schema_extra=admission.SOURCE)

    point: str = "latest"
    """What to restore, as in the restore annotation."""
    if_missing: Literal["Wait", "Empty"] = "Wait"
    """Empty starts an empty cluster when a complete listing shows no backup."""
    namespace: Name = ""
    """The source cluster's namespace. Default: this cluster's."""
    name: Name = ""
    """The source cluster's name. Default: this cluster's."""
    folder: Name = ""
    """The source's backup.folder, in place of namespace and name. Default without those: this cluster's."""
    s3: S3 | None = None
    """Where the source's backups are. Default: where this cluster's go."""
    azure: Azure | None = None
    """In place of s3."""
    encryption_secret: Name = ""
    """The source's age keys. Default: backup.encryptionSecret."""
    source: RestoreSource | None = None
    """The aenix operator's spelling of `point` and `s3`."""


class ExternalPods(Model):
    pod_selector: dict[str, str] = Field(min_length=1, max_length=16)
    """The labels of its Pods, which must be in this namespace."""
    port: int = Field(2379, ge=1, le=65535)
    """Their client port."""
    server_name: Name = ""
    """The name that their certificates must have. Default: each Pod's DNS name if it has one, else its address."""

    @property
    def labels(self) -> dict[str, str]:
        return {key.strip(): value.strip() for key, value in self.pod_selector.items()}


class Bootstrap(Model):
    model_config = ConfigDict(json_schema_extra=admission.BOOTSTRAP)

    restore: BootstrapRestore | None = None
    """Start from a backup. A cluster that has done so before, and was lost since, gets its own newest state."""
    empty: bool = False
    """Start empty although the cluster's folder holds backups, or cannot be listed."""
    join: ExternalPods | None = None
    """Become members of a running etcd. Keep this until the cutover has ended."""


class Spec(Model):
    model_config = ConfigDict(json_schema_extra=admission.SPEC)

    replicas: int = Field(3, ge=0, le=9)
    """How many members. 0 hibernates. An even number tolerates no more failures than the odd one below."""
    version: str = Field("", max_length=64, pattern=r"^\s*(v?[0-9]+\.[0-9]+\.[0-9]+\S*)?\s*$")
    """The etcd version, such as v3.6.18. Default: the image's tag, else the operator's default at bootstrap."""
    image: str = ""
    """The etcd image. Default: <etcd repository>:<version>. An image in podTemplate wins over it."""
    paused: bool = False
    """Change nothing in the cluster. Status and backups go on."""
    standby: bool = False
    """Serve nothing, and follow the backups that another site writes to backup.folder."""
    labels: Labels = Field(default_factory=dict)
    """Put on every object made for the cluster, without a restart."""
    annotations: Annotations = Field(default_factory=dict)
    """Put on every object made for the cluster, without a restart."""
    options: dict[str, OptionValue] = Field(default_factory=dict)
    """Extra etcd flags. Those that the operator owns are refused."""
    resources: Resources = Resources()
    """Of the container `etcd`. What podTemplate gives that container wins over it."""
    persistent: bool | None = None
    """An older spelling of storage.persistence."""
    storage: Storage = Field(Storage(), json_schema_extra={"default": {}})
    """Where the members keep their data."""
    pod_template: Template = Template()
    """Merged into the member Pods, whose containers are `etcd` and `gate`."""
    job_pod_template: Template = Template()
    """Merged into the Pods of every restore and drill Job, which inherit the gates' resources and settings."""
    service_template: ServiceTemplate = ServiceTemplate()
    """Merged into the client Service."""
    headless_service_template: HeadlessServiceTemplate = HeadlessServiceTemplate()
    """Merged into the headless Service."""
    pod_disruption_budget_template: BudgetTemplate | None = None
    """Merged into the budget: spec.minAvailable or maxUnavailable. Default: the quorum."""
    security: Security = Security()
    """TLS and authentication."""
    recovery: Recovery = Recovery()
    """What the operator may do by itself about failed members."""
    maintenance: Maintenance | None = None
    """Restarts, upgrades and volume moves of healthy members start only inside this window. Default: at any time."""
    backup: Backup | None = None
    """Backups to S3 or Azure Blob Storage."""
    defrag: Defrag = Defrag()
    """Scheduled defragmentation. A member short of space is rescued also without it, unless someone else runs it."""
    bootstrap: Bootstrap = Bootstrap()
    """Read only while the cluster has never had data, so it is safe to keep in Git."""
    external: ExternalPods | None = None
    """Protect an etcd that someone else runs. No Pod, Service or volume is made, and `security` says how to log in."""

    @property
    def is_persistent(self) -> bool:
        choices = (self.storage.persistence, self.persistent, self.storage.empty_dir is None)
        return next(choice for choice in choices if choice is not None)

    @property
    def storage_class(self) -> str | None:
        """None stands for the default class."""
        long_form: str | None = self.storage.volume_claim_template.spec.get("storageClassName")
        return self.storage.storage_class or self.storage.class_ or long_form

    def storage_size(self, default: str = "") -> str:
        requests = self.storage.volume_claim_template.spec.get("resources", {}).get("requests", {})
        limit = (self.storage.empty_dir or {}).get("sizeLimit")
        return str(limit or self.storage.size or requests.get("storage") or default or "8Gi")

    @property
    def bootstrap_restore(self) -> BootstrapRestore | None:
        """With `source.s3` in our own spelling."""
        restore = self.bootstrap.restore
        if not (restore and restore.source and (file := restore.source.s3)):
            return restore
        store = file.model_dump(include={"bucket", "endpoint", "region", "force_path_style"})
        s3 = S3(**store, credentials_secret=file.credentials_secret_ref.name)
        return restore | BootstrapRestore(point=f"s3://{file.bucket.strip()}/{file.key}", s3=restore.s3 or s3)

    @property
    def bootstrap_store(self) -> S3 | Azure | None:
        """Like `bootstrap_encryption_secret`, this falls back on spec.backup."""
        restore = self.bootstrap_restore
        own = (restore.s3 or restore.azure) if restore else None
        return own or (self.backup.store if self.backup else None)

    @property
    def bootstrap_encryption_secret(self) -> str:
        own = self.bootstrap.restore.encryption_secret if self.bootstrap.restore else ""
        return own or (self.backup.encryption_secret if self.backup else "")
