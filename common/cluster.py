"""One EtcdCluster as it was read: its spec and status, the names of its parts, and its open requests."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

from common.model import Json
from common.names import API_VERSION, GROUP, INSTANCE, MADE_FOR, MANAGED, PEER_PORT
from common.spec import Metadata, Spec
from common.status import Condition, RunStatus, Status

_REMEMBERED_REQUESTS = 500


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def remember(handled: list[str], *hashes: str) -> list[str]:
    return list(dict.fromkeys([*handled, *hashes]))[-_REMEMBERED_REQUESTS:]


def is_made_for(metadata: Json, owner: Json) -> bool:
    """Whether an object was made for the cluster of this owner reference, or for an earlier one of its name."""
    owned = any(other["uid"] == owner["uid"] for other in metadata.get("ownerReferences", []))
    return owned or metadata.get("annotations", {}).get(MADE_FOR) == owner["name"]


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
    def identity(self) -> "Cluster":
        """Without spec and status, for whoever must remember thousands."""
        keys = ("name", "namespace", "uid", "generation", "resourceVersion")
        return Cluster({"metadata": {key: self.raw["metadata"][key] for key in keys}})

    @property
    def is_new(self) -> bool:
        """No controller has reported on it. An identity does not tell."""
        return "spec" in self.raw and "status" not in self.raw

    @cached_property
    def spec(self) -> Spec:
        return Spec.model_validate(self.raw.get("spec", {}))

    @cached_property
    def status(self) -> Status:
        return Status.model_validate(self.raw.get("status", {}))

    def condition(self, type: str) -> Condition:
        found = (condition for condition in self.status.conditions if condition.type == type)
        return next(found, Condition(type=type, status="Unknown"))

    def annotation(self, kind: str) -> str:
        """The value of the request annotation `etcd.aenix.io/<kind>`."""
        return str(self.raw["metadata"].get("annotations", {}).get(f"{GROUP}/{kind}", "")).strip()

    def open_request(self, kind: str) -> str:
        """The `backup` or `defrag` annotation's value, unless that request has ended before."""
        run: RunStatus = getattr(self.status, kind)
        value = self.annotation(kind)
        return "" if digest(value) in run.handled + self.status.record.handled.get(kind, []) else value

    def ended_request(self, kind: str, value: str) -> Json:
        """The status fields that close a `backup` or `defrag` request."""
        run: RunStatus = getattr(self.status, kind)
        return {f"{kind}.request": value, f"{kind}.handled": remember(run.handled, digest(value))}

    @property
    def selector(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": "etcd", INSTANCE: self.name, **MANAGED}

    @property
    def owner_reference(self) -> Json:
        return {"apiVersion": API_VERSION, "kind": "EtcdCluster", "name": self.name, "uid": self.uid}

    def child_metadata(self, name: str, extra: Metadata | None = None) -> Json:
        extra = extra or Metadata()
        return {
            "name": name,
            "namespace": self.namespace,
            "labels": self.spec.labels | extra.labels | self.selector,
            "annotations": self.spec.annotations | extra.annotations | {MADE_FOR: self.name},
            "ownerReferences": [self.owner_reference | {"controller": True}],
        }

    @property
    def service_name(self) -> str:
        return self.spec.service_template.metadata.name or self.name

    @property
    def headless_name(self) -> str:
        return self.spec.headless_service_template.metadata.name or f"{self.name}-headless"

    @property
    def lease_name(self) -> str:
        return f"{self.name}-maintenance"

    def plan_name(self, purpose: str) -> str:
        """The Secret from which a Job, and in a restore the gates, build their data."""
        return f"{self.name}-{purpose}"

    def member_name(self, ordinal: int) -> str:
        return f"{self.name}-{ordinal}"

    def host(self, member_name: str) -> str:
        return f"{member_name}.{self.headless_name}.{self.namespace}.svc"

    def peer_url(self, member_name: str) -> str:
        return f"{'https' if self.spec.security.tls.peer_secret else 'http'}://{self.host(member_name)}:{PEER_PORT}"
