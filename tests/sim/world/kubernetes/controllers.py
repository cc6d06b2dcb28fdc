"""Kubernetes' own controllers: garbage collection, StatefulSets, Jobs, budgets, the scheduler and volumes."""

from datetime import datetime, timedelta

from common.kube.pods import is_ready
from common.kube.quantity import parse_quantity
from tests.sim.world.disk import Disk
from tests.sim.world.kubernetes.api import BUDGET, PVC, Refusal, is_deleting, name_of, requested, uid_of
from tests.sim.world.kubernetes.patches import merged

CLASSES = {"network": True, "other": True, "local": False}
"""Whether each can expand. The first is the default, and only the last ties a volume to its node."""
_OWNED = ("StatefulSet", "Job", "Pod", PVC, BUDGET, "Service", "ConfigMap", "Secret", "Lease")
_WATCHED = ("EtcdCluster", "StatefulSet", "Job", "Pod", PVC, BUDGET, "Node")


class Controllers:
    def __init__(self, world):
        self._world = world
        self._api = world.api
        self._is_due = False
        self.expansions_stall = False
        self.unplaceable = set()
        """The names of the Pods that no node has room for."""
        self._api.listeners.append(self._on_change)

    def wake(self):
        if not self._is_due:
            self._is_due = True
            self._world.loop.call_later(self._world.random.uniform(0.02, 0.3), self._run)

    def _on_change(self, type, body, _):
        if body["kind"] in _WATCHED and (body["kind"] != "EtcdCluster" or type == "DELETED"):
            self.wake()

    def _run(self):
        self._is_due = False
        steps = {
            "StatefulSet": self._run_stateful_set,
            "Job": self._run_job,
            "Pod": self._schedule,
            PVC: self._run_claim,
            BUDGET: self._run_budget,
        }
        self._attempt(self._collect_garbage)
        for kind, step in steps.items():
            for body in self._api.list(kind):
                self._attempt(step, body)

    def _attempt(self, step, *arguments):
        try:
            step(*arguments)
        except Refusal:
            self._world.loop.call_later(3, self.wake)

    def _collect_garbage(self):
        alive = {uid_of(body) for kind in ("EtcdCluster", "StatefulSet", "Job") for body in self._api.list(kind)}
        for kind in _OWNED:
            for body in self._api.list(kind):
                owners = body["metadata"].get("ownerReferences")
                if owners and not is_deleting(body) and not any(owner["uid"] in alive for owner in owners):
                    self._api.delete(body, "garbage collector")

    def _run_stateful_set(self, members):
        spec = members["spec"]
        namespace = members["metadata"]["namespace"]
        self._keep_revision(members)
        pods = {name_of(pod): pod for pod in self._api.list("Pod", namespace, spec["selector"]["matchLabels"])}
        for name, pod in pods.items():
            if not pod["metadata"].get("ownerReferences"):
                self._api.patch(pod, {"metadata": {"ownerReferences": [_reference(members)]}})
            elif int(name.rpartition("-")[2]) >= spec["replicas"] and not is_deleting(pod):
                self._api.delete(pod, "StatefulSet")
        for ordinal in range(spec["replicas"]):
            if f"{name_of(members)}-{ordinal}" not in pods:
                self._create_member(members, f"{name_of(members)}-{ordinal}")

    def _keep_revision(self, members):
        template = members["spec"]["template"]
        namespace = members["metadata"]["namespace"]
        data = {"spec": {"template": template}}
        revisions = self._api.list("ControllerRevision", namespace, members["spec"]["selector"]["matchLabels"])
        if all(revision["data"] != data for revision in revisions):
            number = len(revisions) + 1
            metadata = {"name": f"{name_of(members)}-{number}", "namespace": namespace}
            metadata["labels"] = template["metadata"]["labels"]
            self._api.create({"kind": "ControllerRevision", "metadata": metadata, "data": data, "revision": number})

    def _create_member(self, members, name):
        spec = members["spec"]
        metadata = {"name": name, "namespace": members["metadata"]["namespace"]}
        volumes = list(spec["template"]["spec"].get("volumes", []))
        for template in spec.get("volumeClaimTemplates", []):
            claim = f"{name_of(template)}-{name}"
            pvc = self._api.get(PVC, metadata["namespace"], claim)
            if pvc and is_deleting(pvc):
                return
            if not pvc:
                own = metadata | {"name": claim, "labels": spec["selector"]["matchLabels"]}
                storage_class = {"storageClassName": template["spec"].get("storageClassName") or next(iter(CLASSES))}
                self._api.create(merged(template, {"kind": PVC, "metadata": own, "spec": storage_class}))
            volumes.append({"name": name_of(template), "persistentVolumeClaim": {"claimName": claim}})
        own = {"hostname": name, "subdomain": spec["serviceName"], "volumes": volumes}
        metadata["ownerReferences"] = [_reference(members)]
        self._api.create(merged(spec["template"], {"kind": "Pod", "metadata": metadata, "spec": own}))

    def _run_job(self, job):
        namespace = job["metadata"]["namespace"]
        labels = {"batch.kubernetes.io/controller-uid": uid_of(job)}
        pods = self._api.list("Pod", namespace, labels)
        phase = pods[0].get("status", {}).get("phase") if pods else "Failed"
        if "status" not in job:
            metadata = {"name": f"{name_of(job)}-{uid_of(job)}", "namespace": namespace, "labels": labels}
            metadata["ownerReferences"] = [_reference(job)]
            self._api.create(merged(job["spec"]["template"], {"kind": "Pod", "metadata": metadata}))
            self._api.set_status(job, {"active": 1})
        elif phase in ("Succeeded", "Failed"):
            type = "Complete" if phase == "Succeeded" else "Failed"
            self._api.set_status(job, {"conditions": [{"type": type, "status": "True"}]})

    def _run_budget(self, budget):
        pods = self._api.list("Pod", budget["metadata"]["namespace"], budget["spec"]["selector"]["matchLabels"])
        staying = {name_of(pod): pod for pod in pods if not is_deleting(pod)}
        oldest = self._world.clock.now() - timedelta(minutes=2)
        noted = budget.get("status", {}).get("disruptedPods", {})
        disrupted = {name: at for name, at in noted.items() if name in staying and datetime.fromisoformat(at) > oldest}
        if disrupted:
            self._world.loop.call_later(30, self.wake)
        healthy = sum(is_ready(pod) and name not in disrupted for name, pod in staying.items())
        desired = budget["spec"].get("minAvailable", len(pods) - budget["spec"].get("maxUnavailable", 0))
        status = {
            "observedGeneration": budget["metadata"]["generation"],
            "currentHealthy": healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": max(0, healthy - desired),
        }
        self._api.set_status(budget, status | ({"disruptedPods": disrupted} if disrupted else {}))

    def _schedule(self, pod):
        if "nodeName" in pod["spec"]:
            return
        pvcs = [self._api.get(PVC, pod["metadata"]["namespace"], name) for name in claims_of(pod)]
        nodes = [node for node in self._world.nodes.values() if node.takes_pods]
        for pvc in pvcs:
            if not pvc or is_deleting(pvc) or pvc["spec"]["storageClassName"] not in CLASSES:
                nodes = []
            elif "volumeName" in pvc["spec"]:
                pin = self._world.disks[pvc["spec"]["volumeName"]].node
                nodes = [node for node in nodes if pin in (None, node)]
        if not nodes or name_of(pod) in self.unplaceable:
            why = {"reason": "Unschedulable", "message": "no node is available"}
            conditions = [{"type": "PodScheduled", "status": "False", **why}]
            self._api.set_status(pod, {"phase": "Pending", "conditions": conditions})
            return
        neighbours = self._api.list("Pod", labels=_app(pod))
        taken = [other["spec"].get("nodeName") for other in neighbours]
        node = min(nodes, key=lambda node: (taken.count(node.name), self._world.random.random()))
        for pvc in pvcs:
            if "volumeName" not in pvc["spec"]:
                self._provision(pvc, node)
        self._api.set_status(pod, {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "True"}]})
        self._api.patch(pod, {"spec": {"nodeName": node.name}})

    def _provision(self, pvc, node):
        name = f"pvc-{uid_of(pvc)}"
        is_local = pvc["spec"]["storageClassName"] == "local"
        pin = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]}
        spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [pin]}]}}} if is_local else {}
        self._api.patch(pvc, {"spec": {"volumeName": name}})
        self._api.create({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
        self._world.disks[name] = Disk(self._world, name, name_of(pvc), requested(pvc), node if is_local else None)
        self._api.set_status(pvc, _bound(pvc))

    def _run_claim(self, pvc):
        disk = self._world.disks.get(pvc["spec"].get("volumeName"))
        if is_deleting(pvc):
            pods = self._api.list("Pod", pvc["metadata"]["namespace"])
            if not any(name_of(pvc) in claims_of(pod) and "nodeName" in pod["spec"] for pod in pods):
                self._api.remove(pvc)
                if disk:
                    disk.release()
        elif disk and requested(pvc) > parse_quantity(pvc["status"]["capacity"]["storage"]):
            self._expand(pvc, disk)

    def _expand(self, pvc, disk):
        if self.expansions_stall:
            error = {"type": "ControllerResizeError", "status": "True", "message": "the cloud's quota is exceeded"}
            self._api.set_status(pvc, pvc["status"] | {"conditions": [error]})
            return
        disk.capacity = requested(pvc)
        self._api.set_status(pvc, _bound(pvc))


def claims_of(pod):
    volumes = pod["spec"].get("volumes", [])
    return [volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume]


def _app(pod):
    return {key: value for key, value in pod["metadata"]["labels"].items() if key.startswith("app.kubernetes.io/")}


def _bound(pvc):
    return {"phase": "Bound", "capacity": {"storage": pvc["spec"]["resources"]["requests"]["storage"]}}


def _reference(owner):
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner), "uid": uid_of(owner)}
