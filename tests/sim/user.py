"""The person with kubectl: the manifest that they keep, and what they see in status."""

import base64

from common.api.cluster import Cluster
from common.api.names import GROUP
from common.api.status import Condition
from common.kube.client import data_of
from tests.sim.world.kubernetes.api import PVC, Refusal
from tests.sim.world.kubernetes.patches import merged

ACTOR = "user"
S3 = {"bucket": "backups", "endpoint": "http://store", "credentialsSecret": "s3"}
COPY = {"name": "far", "s3": S3 | {"endpoint": "http://far-store", "bucket": "copies", "prefix": "from/afar"}}
SECRETS = {
    "s3": {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "the-secret-key"},
    "root": {"password": "the-root-password"},
    "app": {"password": "the-app-password"},
}
_MAY_BE_ABSENT = ("SpaceAvailable", "UsersReady", "CertificatesReady", "CopiesReady")
_NO_CONDITION = Condition(type="", status="Unknown")


class User:
    namespace = "team"
    name = "main"

    def __init__(self, world):
        self._world = world
        self._api = world.api
        self.spec = {}
        self.annotations = {}
        self.history = []
        """The earlier specs."""
        self.source_name = ""
        """An etcd that someone else runs, and that clients may use."""
        self._cluster = None
        self._api.create({"kind": "Namespace", "metadata": {"name": self.namespace}})
        for name, data in SECRETS.items():
            self.put_secret(name, data)

    @property
    def source_labels(self):
        return {"app.kubernetes.io/name": "etcd", "app.kubernetes.io/instance": self.source_name}

    @property
    def cluster(self):
        """None while there is no EtcdCluster."""
        body = self._api.get("EtcdCluster", self.namespace, self.name)
        if body and not (self._cluster and self._cluster.raw is body):
            self._cluster = Cluster(body)
        return body and self._cluster

    @property
    def status(self):
        return (self.cluster or Cluster({})).status

    def condition(self, type):
        """The cluster controller's conditions count only if they are about the present spec."""
        cluster = self.cluster
        is_current = cluster and cluster.status.observed_generation == cluster.generation
        return cluster.condition(type) if is_current else _NO_CONDITION

    @property
    def is_content(self):
        """Everything that was asked for is done, and nothing is red."""
        cluster = self.cluster
        if self.condition("Synchronized").status != "True":
            return False
        status = cluster.status
        if not cluster.spec.replicas:
            return True
        requests = ("restore", "restart", "replace-member", "defrag", "restore-keys", "backup", "rotate-ca")
        is_busy = status.record.has_open_restore or status.defrag.run or any(map(cluster.open_request, requests))
        is_busy = is_busy or (status.restore_keys and status.restore_keys.is_open)
        wanted = ["Ready", "AllMembersReady", *(["BackupReady"] if self._wants_backups(cluster) else [])]
        is_red = any(self.condition(type).status == "False" for type in _MAY_BE_ABSENT)
        return all(self.condition(type).status == "True" for type in wanted) and not (is_busy or is_red)

    def _wants_backups(self, cluster):
        return cluster.spec.backup and (
            cluster.spec.backup.continuous or cluster.condition("BackupReady").status != "Unknown"
        )

    def summary(self):
        telling = (c for c in self.status.conditions if c.type not in ("Reconciling", "Stalled"))
        shown = (c for c in telling if c.status != "True" or c.type == "Ready")
        return " ".join(f"\n  {c.type}={c.status} {c.reason}: {c.message}" for c in shown)

    def apply(self, **spec):
        """Creates the EtcdCluster from the manifest."""
        self.spec = merged(self.spec, spec)
        self._did(f"applies {self.spec}")
        metadata = {"name": self.name, "namespace": self.namespace, "annotations": dict(self.annotations)}
        self._api.create({"kind": "EtcdCluster", "metadata": metadata, "spec": self.spec}, ACTOR)

    def edit(self, **patch):
        """As a merge patch."""
        self._did(f"edits {patch}")
        self.history.append(self.spec)
        self._set(merged(self.spec, patch))

    def revert(self):
        if self.history:
            self._did(f"reverts to {self.history[-1]}")
            self._set(self.history.pop())

    def _set(self, spec):
        self.spec = spec
        if self.cluster:
            self._api.update(self.cluster.raw | {"spec": spec}, ACTOR)

    def request(self, kind, value):
        """None withdraws it."""
        self._did(f"sets {kind} to {value}", disturbs=self.status.record.has_open_restore)
        annotation = {f"{GROUP}/{kind}": value}
        self.annotations = merged(self.annotations, annotation)
        if self.cluster:
            self._api.patch(self.cluster.raw, {"metadata": {"annotations": annotation}}, ACTOR)

    def request_anew(self, kind, value=""):
        self.request(kind, f"{value}#{next(self._world.numbers)}")

    def delete(self, kind="EtcdCluster", name=name, force=False):
        found = self._api.get(kind, self.namespace, name)
        if found:
            self._did(f"deletes the {kind} {name}{' by force' if force else ''}")
            try:
                self._api.delete(found, ACTOR, {"gracePeriodSeconds": 0} if force else None)
            except Refusal as refusal:
                self._did(f"is refused: {refusal}")

    def delete_everything(self):
        self.delete()
        for pvc in self._api.list(PVC, self.namespace, {"app.kubernetes.io/instance": self.name}):
            self.delete(PVC, pvc["metadata"]["name"])

    def secret(self, name):
        """Its data, or None."""
        found = self._api.get("Secret", self.namespace, name)
        return found and data_of(found)

    def put_secret(self, name, data):
        encoded = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
        self._api.apply(
            {"kind": "Secret", "metadata": {"name": name, "namespace": self.namespace}, "data": encoded}, ACTOR
        )

    def _did(self, what, disturbs=True):
        self._world.note(f"the user {what}")
        if disturbs:
            self._world.promises.disturb()
