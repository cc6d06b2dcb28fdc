"""A node: its kubelet, and what the control plane does when that falls silent."""

from common.kube.pods import is_ready
from tests.sim.world.kubernetes.api import Refusal, is_deleting, uid_of
from tests.sim.world.kubernetes.pod import JobPod, MemberPod

_NOT_READY_AFTER = 40
_EVICTED_AFTER = 300


class Node:
    def __init__(self, world, name, zone):
        self._world = world
        self._api = world.api
        self.name = name
        self.pods = {}
        """What it runs, by UID."""
        self.is_off = False
        self.is_cut_off = False
        self._timers = []
        labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone}
        self._api.create({"kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": {}})
        self._set_ready("True")
        self._api.listeners.append(self._on_change)

    @property
    def body(self):
        return self._api.get("Node", "", self.name)

    @property
    def is_silent(self):
        return self.is_off or self.is_cut_off

    @property
    def takes_pods(self):
        return bool(self.body) and is_ready(self.body) and not self.body["spec"].get("unschedulable")

    def cordon(self, cordoned=True):
        self._api.patch(self.body, {"spec": {"unschedulable": cordoned or None}})

    def switch_off(self):
        self._fall_silent()
        self.is_off = True
        for pod in list(self.pods.values()):
            pod.lose_power()

    def cut_off(self):
        self._fall_silent()
        self.is_cut_off = True
        self._world.raft.update()

    def come_back(self):
        for timer in self._timers:
            timer.cancel()
        self._timers.clear()
        self.is_off = False
        self.is_cut_off = False
        self._set_ready("True")
        self._world.raft.update()
        bound = {uid_of(body): body for body in self._bound_pods()}
        for uid, pod in list(self.pods.items()):
            if uid not in bound:
                pod.terminate()
        for body in bound.values():
            self._sync(body)
            self.pods[uid_of(body)].resume()

    def _on_change(self, type, body, actor):
        if body["kind"] != "Pod" or body["spec"].get("nodeName") != self.name:
            return
        pod = self.pods.get(uid_of(body))
        if pod and (type == "DELETED" or is_deleting(body)):
            pod.deleted_by = pod.deleted_by or actor
        if self.is_silent:
            return
        if type != "DELETED":
            self._sync(body)
        elif pod:
            pod.terminate()

    def _sync(self, body):
        if uid_of(body) not in self.pods:
            is_job = body["spec"].get("restartPolicy") == "Never"
            self.pods[uid_of(body)] = (JobPod if is_job else MemberPod)(self._world, self, body)
        self.pods[uid_of(body)].update(body)

    def _fall_silent(self):
        if not self.is_silent:
            later = self._world.loop.call_later
            self._timers = [later(_NOT_READY_AFTER, self._mark_not_ready), later(_EVICTED_AFTER, self._evict)]

    def _mark_not_ready(self):
        self._set_ready("Unknown")
        for body in self._bound_pods():
            status = body.get("status", {})
            conditions = [c | {"status": "False"} if c["type"] == "Ready" else c for c in status.get("conditions", [])]
            self._api.set_status(body, status | {"conditions": conditions})

    def _evict(self):
        for body in (body for body in self._bound_pods() if "tolerations" not in body["spec"]):
            try:
                self._api.delete(body, "taint manager")
            except Refusal:
                self._timers.append(self._world.loop.call_later(10, self._evict))
                return

    def _bound_pods(self):
        return [body for body in self._api.list("Pod") if body["spec"].get("nodeName") == self.name]

    def _set_ready(self, status):
        self._api.set_status(self.body, {"conditions": [{"type": "Ready", "status": status}]})
