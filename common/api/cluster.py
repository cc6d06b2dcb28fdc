"""One EtcdCluster as it was read: its spec and status, the names of its parts, and its open requests."""

import json
from dataclasses import dataclass
from functools import cached_property

from common.api.depth import check_depth
from common.api.metadata import never_pruned
from common.api.model import Json
from common.api.names import API_VERSION, CLIENT_PORT, GROUP, INSTANCE, MADE_FOR, MANAGED, ORDINALS, PEER_PORT
from common.api.record import MemberIdentity, Record
from common.api.requests import RequestLog, is_too_long
from common.api.spec import ExternalPods, Metadata, Spec, Storage, Tls
from common.api.status import UNSEEN_STATUS, Condition, Status
from common.api.tls import Issued, TlsChoice
from common.digest import digest
from common.errors import SpecError

_LARGEST_SPEC = 256 * 2**10  # each pass renders and hashes it, on the event loop that all clusters share


def is_made_for(metadata: Json, owner: Json) -> bool:
    """Whether an object was made for the cluster of this owner reference, or for an earlier one of its name."""
    owned = any(other["uid"] == owner["uid"] for other in metadata.get("ownerReferences", []))
    return owned or metadata.get("annotations", {}).get(MADE_FOR) == owner["name"]


def _path(text: str) -> str:
    return "/".join(part for part in text.split("/") if part)


@dataclass(frozen=True)
class Cluster:
    raw: Json

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.raw["metadata"]["namespace"])

    @property
    def uid(self) -> str:
        return str(self.raw["metadata"]["uid"])

    @property
    def generation(self) -> int:
        return int(self.raw["metadata"]["generation"])

    @property
    def resource_version(self) -> int:
        return int(self.raw["metadata"]["resourceVersion"])

    @property
    def stub(self) -> "Cluster":
        """A copy without spec and status, for code that keeps thousands of clusters in memory."""
        keys = ("name", "namespace", "uid", "generation", "resourceVersion")
        return Cluster({"metadata": {key: self.raw["metadata"][key] for key in keys}})

    @property
    def is_new(self) -> bool:
        """No controller has written its status yet. This is always false for a stub."""
        return "spec" in self.raw and self.raw.get("status", UNSEEN_STATUS) == UNSEEN_STATUS

    @cached_property
    def spec(self) -> Spec:
        """Adopted members keep their kind of volume, whatever the spec leaves to a default."""
        spec = Spec.model_validate(self.raw.get("spec", {}))
        if inherited := self.status.record.inherited:
            return spec | Spec(storage=spec.storage | Storage(persistence=bool(inherited.claim)))
        return spec

    @cached_property
    def status(self) -> Status:
        return Status.model_validate(self.raw.get("status", {}))

    @property
    def issued(self) -> Issued:
        return Issued(self.namespace, self.name)

    def tls_choice(self, record: Record) -> TlsChoice:
        return TlsChoice(self.spec.security.tls, self.issued, record)

    @cached_property
    def tls(self) -> Tls:
        """What new Pods get. Use this, and not spec.security.tls."""
        return self.tls_choice(self.status.record).accepted

    def check_size(self) -> None:
        """Raises SpecError."""
        if len(json.dumps(self.raw.get("spec"))) > _LARGEST_SPEC:
            raise SpecError("spec", f"as JSON it is larger than the {_LARGEST_SPEC // 1024} KiB that it may have")
        for field, part in self.raw.get("spec", {}).items():
            check_depth(part.get("spec") if field.endswith("Template") else part, f"spec.{field}")

    def condition(self, type: str) -> Condition:
        found = (condition for condition in self.status.conditions if condition.type == type)
        return next(found, Condition(type=type, status="Unknown"))

    def annotation(self, kind: str) -> str:
        """The value of the request annotation `etcd.aenix.io/<kind>`. One that is too long counts as none."""
        value = self.annotations.get(f"{GROUP}/{kind}", "").strip()
        return "" if is_too_long(kind, value) else value

    @property
    def annotations(self) -> dict[str, str]:
        found: dict[str, str] = self.raw["metadata"].get("annotations", {})
        return found

    @cached_property
    def requests(self) -> RequestLog:
        """The handled requests. The record gets those of the other controllers a moment late."""
        return self.status.record.requests.merge(self.status.handled)

    def open_request(self, kind: str) -> str:
        """The annotation's value, unless it has been handled."""
        return "" if self.requests.has(kind, value := self.annotation(kind)) else value

    @property
    def folder(self) -> str:
        """Where its backups are, under the prefix of each store."""
        return _path(self.spec.backup.folder if self.spec.backup else "") or self._default_folder

    @property
    def _default_folder(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def backup_place(self) -> str:
        """A hash of its folder and its first store. It is empty without spec.backup."""
        if not self.spec.backup:
            return ""
        store = self.spec.backup.store.place
        return store if self.folder == self._default_folder else digest([store, self.folder])

    @property
    def bootstrap_folder(self) -> str:
        """The folder that bootstrap.restore reads."""
        source = self.spec.bootstrap_restore
        assert source
        if source.namespace or source.name:
            return _path(source.folder) or f"{source.namespace or self.namespace}/{source.name or self.name}"
        return _path(source.folder) or self.folder

    @property
    def bootstraps_from_own_folder(self) -> bool:
        backup = self.spec.backup
        source = self.spec.bootstrap_store
        is_own_store = backup and source and any(store.place == source.place for store in backup.stores.values())
        return bool(is_own_store) and self.bootstrap_folder == self.folder

    @property
    def bootstrap_request(self) -> str:
        """What bootstrap.restore asks for, however it is spelled. Like a request by annotation, it runs once."""
        source, store = self.spec.bootstrap_restore, self.spec.bootstrap_store
        if not source:
            return ""
        folder = () if self.bootstraps_from_own_folder else (store.place if store else "", self.bootstrap_folder)
        point = source.point.lower().replace("=", " ").replace("#", " # ")
        return " ".join(["/".join(folder), *point.split()])

    def external_pods(self, record: Record) -> ExternalPods | None:
        """Where the members are that someone else runs, for as long as there are any."""
        return self.spec.external or (self.spec.bootstrap.join if record.join or not record.epoch else None)

    @property
    def wanted_voters(self) -> int:
        """How many members `status.readyReplicas` should count."""
        if self.spec.external:
            return max(self.status.cluster_size, 1)  # without a quorum the size is unknown, and an alert must fire
        record = self.status.record
        if record.standby:
            return 0
        return len(record.voters) if record.join else self.spec.replicas

    @property
    def selector(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": "etcd", INSTANCE: self.name, **MANAGED}

    @property
    def owner_reference(self) -> Json:
        return {"apiVersion": API_VERSION, "kind": "EtcdCluster", "name": self.name, "uid": self.uid}

    def child_metadata(self, name: str, extra: Metadata | None = None) -> Json:
        extra = extra or Metadata()
        annotations = self.spec.annotations | extra.annotations
        return {
            "name": name,
            "namespace": self.namespace,
            "labels": self.spec.labels | extra.labels | self.selector,
            "annotations": annotations | never_pruned(annotations) | {MADE_FOR: self.name},
            "ownerReferences": [self.owner_reference | {"controller": True}],
        }

    def lasting_metadata(self, name: str) -> Json:
        """For an object that outlives the EtcdCluster if the volumes do."""
        metadata = self.child_metadata(name)
        is_retained = self.spec.is_persistent and self.spec.storage.when_deleted == "Retain"
        return metadata | {"ownerReferences": []} if is_retained else metadata

    @property
    def service_name(self) -> str:
        return self.spec.service_template.metadata.name or self.name

    @property
    def headless_name(self) -> str:
        return self.spec.headless_service_template.metadata.name or f"{self.name}-headless"

    @property
    def lease_name(self) -> str:
        return f"{self.name}-maintenance"

    @property
    def login_name(self) -> str:
        """The Secret in which the operator remembers root's passwords."""
        return f"{self.name}-operator-login"

    def plan_name(self, purpose: str) -> str:
        """The Secret from which a Job, and in a restore the gates, build their data."""
        return f"{self.name}-{purpose}"

    def member_name(self, ordinal: int) -> str:
        return f"{self.name}-{ordinal}"

    def host(self, member_name: str) -> str:
        return f"{member_name}.{self.headless_name}.{self.namespace}.svc"

    def declared_identity(self, name: str) -> MemberIdentity:
        """The identity of a member that is made from this spec. The record has those of existing members."""
        tls = self.tls
        host = self.host(name)
        return MemberIdentity(
            name=name,
            peer_url=f"{'https' if tls.peer_secret else 'http'}://{host}:{PEER_PORT}",
            client_url=f"{'https' if tls.server_secret else 'http'}://{host}:{CLIENT_PORT}",
            pvc=f"data-{name}",
        )

    @cached_property
    def declared_members(self) -> tuple[MemberIdentity, ...]:
        """The identity that the spec gives each ordinal."""
        return tuple(self.declared_identity(self.member_name(ordinal)) for ordinal in ORDINALS)
