"""The API server. A stored object never changes: each write makes a new one."""

from collections import defaultdict
from datetime import datetime, timedelta
from itertools import count

import orjson

from common.kube.client import api_version, plural
from common.kube.pods import is_ready
from common.kube.quantity import parse_quantity
from common.units import timestamp
from tests.sim.world.kubernetes.patches import applied, merged

PVC = "PersistentVolumeClaim"
BUDGET = "PodDisruptionBudget"
KINDS = (
    *("EtcdCluster", "StatefulSet", "Job", "Pod", PVC, "PersistentVolume", "StorageClass", BUDGET),
    *("Service", "ConfigMap", "Secret", "Lease", "Event", "Node", "Namespace", "ControllerRevision"),
    "Certificate",
)
_BY_PLURAL = {plural(kind): kind for kind in KINDS}
_GRACE = "deletionGracePeriodSeconds"
_SYSTEM_FIELDS = ("uid", "creationTimestamp", "generation", "deletionTimestamp", _GRACE, "resourceVersion")
_OMITTED_IF_EMPTY = ("labels", "annotations", "ownerReferences")
_FIXED_IN_A_STATEFUL_SET = ("selector", "serviceName", "volumeClaimTemplates", "podManagementPolicy")


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def name_of(body):
    return body["metadata"]["name"]


def key_of(body):
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


def uid_of(body):
    return body["metadata"]["uid"]


def is_deleting(body):
    return "deletionTimestamp" in body["metadata"]


def matches(body, labels):
    return labels.items() <= body["metadata"].get("labels", {}).items()


class ApiServer:
    def __init__(self, clock):
        self.clock = clock
        self.objects = defaultdict(dict)
        self.listeners = []
        """Each is called with the type of a change, the object, and who made the change."""
        self.webhooks = []
        """Each gets the verb and the object, and returns an object or raises a Refusal."""
        self.logs = {}
        """By the Pod's UID."""
        self._versions = count(100)
        self._managers = defaultdict(dict)
        self._encoded = {}

    def get(self, kind, namespace, name):
        return self.objects[kind].get((namespace, name))

    def list(self, kind, namespace="", labels=None):
        found = (body for key, body in sorted(self.objects[kind].items()) if namespace in ("", key[0]))
        return [body for body in found if not labels or matches(body, labels)]

    def create(self, body, actor="", dry_run=False):
        metadata = _tidied(body["metadata"])
        number = next(self._versions)
        metadata.setdefault("name", f"{metadata.get('generateName')}{number:05x}")
        metadata |= {"uid": f"uid-{number}", "creationTimestamp": timestamp(self.clock.now()), "generation": 1}
        body = self._admitted("create", body | {"apiVersion": api_version(body["kind"]), "metadata": metadata})
        body.pop("status", None)
        if key_of(body) in self.objects[body["kind"]]:
            raise Refusal(409, f'{plural(body["kind"])} "{name_of(body)}" already exists')
        return body if dry_run else self._store("ADDED", body, actor)

    def update(self, body, actor="", subresource=""):
        found = self._existing(body["kind"], *key_of(body))
        _check_preconditions(found, body["metadata"])
        if subresource == "status":
            body = found | {"status": body.get("status", {})}
        else:
            system = {name: found["metadata"][name] for name in _SYSTEM_FIELDS if name in found["metadata"]}
            body = body | {"metadata": _tidied(body["metadata"]) | system}
            body.pop("status", None)
            body |= {"status": found["status"]} if "status" in found else {}
            body = self._admitted("update", body)
            if body.get("spec") != found.get("spec"):
                self._check_change(found, body)
                body["metadata"] = body["metadata"] | {"generation": found["metadata"]["generation"] + 1}
        return found if body == found else self._store("MODIFIED", body, actor)

    def patch(self, target, change, actor="", subresource=""):
        found = self._existing(target["kind"], *key_of(target))
        _check_preconditions(found, change.get("metadata", {}), uid_status=422)
        return self.update(merged(found, change), actor, subresource)

    def set_status(self, target, status):
        """Does nothing if that very object is gone."""
        found = self.get(target["kind"], *key_of(target))
        if found and uid_of(found) == uid_of(target) and found.get("status") != status:
            self._store("MODIFIED", found | {"status": status}, "")

    def apply(self, body, manager, actor="", subresource=""):
        version = body["metadata"].get("resourceVersion")
        wanted = merged(body, {"metadata": {"resourceVersion": None}})
        if subresource:
            wanted = {"status": body.get("status", {})}
            manager = f"{manager}/{subresource}"
        found = self._existing(body["kind"], *key_of(body)) if subresource else self.get(body["kind"], *key_of(body))
        if found:
            _check_preconditions(found, {"resourceVersion": version})
            managers = self._managers[uid_of(found)]
            others = [own for name, own in managers.items() if name != manager]
            result = self.update(applied(found, wanted, managers.get(manager, {}), others), actor, subresource)
        else:
            result = self.create(wanted, actor)
        self._managers[uid_of(result)][manager] = wanted
        return result

    def delete(self, target, actor="", options=None):
        options = options or {}
        found = self._existing(target["kind"], *key_of(target))
        _check_preconditions(found, options.get("preconditions", {}))
        self._admitted("delete", found)
        if options.get("propagationPolicy") == "Orphan":
            self._orphan(found)
        grace = self._grace(found, options.get("gracePeriodSeconds"))
        if grace is None:
            self.remove(found, actor)
        elif not is_deleting(found) or grace < found["metadata"][_GRACE]:
            now = self.clock.now()
            began = _deletion_began(found) if is_deleting(found) else now
            deadline = timestamp(max(now, began + timedelta(seconds=grace)))
            self._store("MODIFIED", merged(found, {"metadata": {"deletionTimestamp": deadline, _GRACE: grace}}), actor)

    def remove(self, found, actor=""):
        """Whatever has held up its deletion is done."""
        self._managers.pop(uid_of(found), None)
        self._store("DELETED", found, actor)

    def evict(self, pod, actor="", options=None):
        if pod.get("status", {}).get("phase") == "Running" and not is_deleting(pod):
            budgets = self.list(BUDGET, pod["metadata"]["namespace"])
            budgets = [budget for budget in budgets if matches(pod, budget["spec"]["selector"]["matchLabels"])]
            if len(budgets) > 1:
                raise Refusal(500, "This pod has more than one PodDisruptionBudget, which eviction does not support.")
            if budgets:
                self._spend(budgets[0], pod)
        self.delete(pod, actor, options)

    def request(self, method, path, query, body, content_type, actor):
        """The HTTP status and the answer."""
        try:
            return 200, self._route(method, path, query, body, content_type, actor)
        except Refusal as refusal:
            return refusal.status, orjson.dumps({"message": str(refusal)})

    def _route(self, method, path, query, body, content_type, actor):
        parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
        namespace = ""
        if parts[0] == "namespaces" and len(parts) > 2:
            _, namespace, *parts = parts
        kind = _BY_PLURAL[parts[0]]
        name, subresource = [*parts[1:], "", ""][:2]
        target = {"kind": kind, "metadata": {"namespace": namespace, "name": name}}
        if method == "GET" and not name:
            labels = dict(pair.split("=") for pair in query.get("labelSelector", "").split(",") if pair)
            return b'{"metadata":{},"items":[%s]}' % b",".join(map(self._encode, self.list(kind, namespace, labels)))
        if method == "GET":
            found = self._existing(kind, namespace, name)
            return self.logs.get(uid_of(found), "").encode() if subresource == "log" else self._encode(found)
        body = orjson.loads(orjson.dumps(body))
        if method == "DELETE":
            self.delete(target, actor, body)
        elif subresource == "eviction":
            self.evict(self._existing(kind, namespace, name), actor, body.get("deleteOptions"))
        elif method == "POST":
            return orjson.dumps(self.create(body, actor, "dryRun" in query))
        elif method == "PUT":
            return self._encode(self.update(body, actor, subresource))
        elif "apply" in content_type:
            return self._encode(self.apply(body, query["fieldManager"], actor, subresource))
        else:
            return self._encode(self.patch(target, body, actor, subresource))
        return b"{}"

    def _encode(self, body):
        version = body["metadata"]["resourceVersion"]
        if version not in self._encoded:
            self._encoded[version] = orjson.dumps(body)
        return self._encoded[version]

    def _existing(self, kind, namespace, name):
        found = self.get(kind, namespace, name)
        if not found:
            raise Refusal(404, f'{plural(kind)} "{name}" not found')
        return found

    def _admitted(self, verb, body):
        for webhook in self.webhooks:
            body = webhook(verb, body)
        return body

    def _store(self, type, body, actor):
        self._encoded.pop(body["metadata"].get("resourceVersion"), None)
        body = body | {"metadata": body["metadata"] | {"resourceVersion": str(next(self._versions))}}
        if type == "DELETED":
            del self.objects[body["kind"]][key_of(body)]
        else:
            self.objects[body["kind"]][key_of(body)] = body
        for listener in self.listeners:
            listener(type, body, actor)
        return body

    def _grace(self, found, asked):
        """The seconds that it stays for, or None if it goes at once."""
        if found["kind"] == PVC:
            return 0
        runs = found["kind"] == "Pod" and "nodeName" in found["spec"]
        if not runs or asked == 0 or found.get("status", {}).get("phase") in ("Succeeded", "Failed"):
            return None
        return asked or found["spec"].get("terminationGracePeriodSeconds", 30)

    def _orphan(self, owner):
        for kind in KINDS:
            for child in self.list(kind):
                owners = child["metadata"].get("ownerReferences", [])
                others = [other for other in owners if other["uid"] != uid_of(owner)]
                if others != owners:
                    self._store("MODIFIED", merged(child, {"metadata": {"ownerReferences": others or None}}), "")

    def _spend(self, budget, pod):
        status = budget.get("status", {})
        if not is_ready(pod) and status.get("currentHealthy", 0) >= status.get("desiredHealthy", 1) > 0:
            return
        if status.get("observedGeneration") != budget["metadata"]["generation"] or not status["disruptionsAllowed"]:
            raise Refusal(429, "Cannot evict pod as it would violate the pod's disruption budget.")
        disrupted = status.get("disruptedPods", {}) | {name_of(pod): timestamp(self.clock.now())}
        spent = {"disruptionsAllowed": status["disruptionsAllowed"] - 1, "disruptedPods": disrupted}
        self.set_status(budget, status | spent)

    def _check_change(self, old, new):
        if old["kind"] == "StatefulSet":
            if any(old["spec"].get(name) != new["spec"].get(name) for name in _FIXED_IN_A_STATEFUL_SET):
                raise Refusal(422, "spec: Forbidden: updates to statefulset spec for these fields are forbidden")
        elif old["kind"] == BUDGET and {"minAvailable", "maxUnavailable"} <= new["spec"].keys():
            raise Refusal(422, "spec: Invalid value: minAvailable and maxUnavailable cannot be both set")
        elif old["kind"] == "Pod":
            kept = new["spec"].get("ephemeralContainers", [])
            if any(container not in kept for container in old["spec"].get("ephemeralContainers", [])):
                raise Refusal(422, "spec.ephemeralContainers: Forbidden: existing ones may not be removed or changed")
        elif old["kind"] == PVC and requested(new) != requested(old):
            storage_class = self.get("StorageClass", "", old["spec"].get("storageClassName", ""))
            if "volumeName" not in old["spec"]:
                raise Refusal(422, "spec: Forbidden: spec is immutable after creation except for bound claims")
            if requested(new) < requested(old):
                if requested(new) <= parse_quantity(old["status"]["capacity"]["storage"]):
                    raise Refusal(422, "spec.resources.requests.storage: Forbidden: can not be less than capacity")
            elif not (storage_class and storage_class.get("allowVolumeExpansion")):
                raise Refusal(403, "only dynamically provisioned pvc can be resized")


def requested(pvc):
    return parse_quantity(pvc["spec"]["resources"]["requests"]["storage"])


def _tidied(metadata):
    return {name: value for name, value in metadata.items() if value or name not in _OMITTED_IF_EMPTY}


def _deletion_began(found):
    metadata = found["metadata"]
    return datetime.fromisoformat(metadata["deletionTimestamp"]) - timedelta(seconds=metadata[_GRACE])


def _check_preconditions(found, given, uid_status=409):
    if given.get("resourceVersion") not in (None, found["metadata"]["resourceVersion"]):
        raise Refusal(409, f"Operation cannot be fulfilled on {name_of(found)}: the object has been modified")
    if given.get("uid") not in (None, uid_of(found)):
        raise Refusal(uid_status, f"Precondition failed: the UID of {name_of(found)} differs")
