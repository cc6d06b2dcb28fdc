"""What goes wrong. A fault that lasts ends by itself after `seconds`, or else with `end`."""

from contextlib import suppress
from functools import partial

from aetcd.rpc import rpc_pb2

from common.etcd.members import Alarm
from common.gate import PERMIT
from common.kube.pods import lacks_gate
from tests.sim.certificates import TLS
from tests.sim.user import COPY, SECRETS
from tests.sim.world.etcd.raft import NoLeader
from tests.sim.world.etcd.state import Rejected
from tests.sim.world.kubernetes.api import PVC, Refusal, is_deleting, name_of
from tests.sim.world.kubernetes.patches import merged

FOR_GOOD = 10**6


class Faults:
    def __init__(self, world, user, client):
        self._world = world
        self._api = world.api
        self._user = user
        self._client = client
        self._lasting = {}

    def pod(self, ordinal, name=None):
        """What runs under that member's name, if anything."""
        wanted = f"{name or self._user.name}-{ordinal}"
        body = self._api.get("Pod", self._user.namespace, wanted)
        node = body and self._world.nodes.get(body["spec"].get("nodeName"))
        return node and node.pods.get(body["metadata"]["uid"])

    @property
    def lasting(self):
        return list(self._lasting)

    @property
    def _has_foreign_members(self):
        """The operator does not repair what they need."""
        templates = (members["spec"]["template"] for members in self._api.list("StatefulSet"))
        return any(lacks_gate(template["spec"]) for template in templates)

    def end(self, but=()):
        for name in [name for name in self._lasting if name not in but]:
            self._end(name)

    def _happen(self, what):
        self._world.note(f"FAULT: {what}")
        self._world.promises.disturb()

    def _last(self, name, seconds, begin, undo, is_standing=False):
        """The operator must cope with a standing fault. Beside any other, it need only be safe."""
        if name in self._lasting:
            return
        self._happen(f"{name}, for {'good' if seconds >= FOR_GOOD else f'{seconds:.0f} s'}")
        begin()
        self._lasting[name] = (undo, self._world.loop.call_later(seconds, self._end, name), is_standing)
        self._world.promises.turbulence += not is_standing

    def _end(self, name):
        undo, timer, is_standing = self._lasting.pop(name)
        timer.cancel()
        self._happen(f"no longer: {name}")
        self._world.promises.turbulence -= not is_standing
        undo()

    def _set(self, name, seconds, holder, attribute, value, is_standing=False):
        change = partial(setattr, holder, attribute)
        self._last(name, seconds, partial(change, value), partial(change, getattr(holder, attribute)), is_standing)

    def _add(self, name, seconds, group, item):
        def undo():
            group.discard(item)
            self._world.controllers.wake()

        self._last(name, seconds, partial(group.add, item), undo)

    # The operator

    def kill_controller(self, name, seconds=1):
        away = min(seconds, 3)
        self._happen(f"the {name} controller is killed")
        self._world.operator[name].kill(away)
        self._world.promises.disturb(away)

    def stop_controller(self, name, seconds):
        deployment = self._world.operator[name]
        self._last(f"the {name} controller is stopped", seconds, deployment.stop, deployment.start)

    def freeze_controller(self, name, seconds):
        loop = self._world.loop
        if process := self._world.operator[name].process:
            self._last(
                f"the {name} controller is frozen", seconds, partial(loop.freeze, process), partial(loop.thaw, process)
            )

    def upgrade_operator(self):
        self._happen("the operator is upgraded")
        image = f"operator:{next(self._world.numbers)}"
        for deployment in self._world.operator.values():
            deployment.image = image
            deployment.kill()

    def lose_answers(self, name, seconds):
        if process := self._world.operator[name].process:
            self._set(f"calls of the {name} controller fail", seconds, process, "failure_rate", 0.1)

    def delay_events(self, name, seconds):
        if process := self._world.operator[name].process:
            self._set(f"the {name} controller's watches lag", seconds, process, "event_lag", seconds / 2)

    def miss_events(self, name, seconds):
        if process := self._world.operator[name].process:
            begin = partial(setattr, process, "misses_events", True)
            self._last(f"the {name} controller's watches are broken", seconds, begin, process.relist)

    def hide_members(self, seconds):
        self._set("the operator cannot reach the members", seconds, self._world.network, "hides_members", True)

    # Kubernetes and the store

    def stop_api_server(self, seconds):
        self._set("the API server does not answer the operator", seconds, self._world, "api_is_down", True)

    def refuse(self, kind, seconds, verbs=("create", "update", "delete")):
        def webhook(verb, body):
            if body["kind"] == kind and verb in verbs and name_of(body) not in (*TLS.values(), *SECRETS):
                raise Refusal(403, f"admission webhook denied the request to {verb} {name_of(body)}")
            return body

        self._admit(f"a webhook refuses each {kind}", seconds, webhook)

    def refuse_permits(self, seconds):
        def webhook(_, body):
            if PERMIT in body["metadata"].get("annotations", {}):
                raise Refusal(403, f"admission webhook denied the annotation {PERMIT}")
            return body

        self._admit("a webhook refuses each permit", seconds, webhook)

    def mutate_pods(self, seconds):
        def webhook(verb, body):
            is_new_pod = (verb, body["kind"]) == ("create", "Pod")
            return (
                merged(body, {"metadata": {"labels": {"injected": "yes"}}, "spec": {"priority": 1}})
                if is_new_pod
                else body
            )

        self._admit("a webhook changes new Pods", seconds, webhook, is_standing=True)

    def _admit(self, name, seconds, webhook, is_standing=False):
        webhooks = self._api.webhooks
        self._last(name, seconds, partial(webhooks.append, webhook), partial(webhooks.remove, webhook), is_standing)

    def delete_object(self, kind):
        if self._has_foreign_members:
            return
        self._happen(f"someone deletes each {kind}")
        for body in self._api.list(kind, self._user.namespace, {"app.kubernetes.io/instance": self._user.name}):
            with suppress(Refusal):
                self._api.delete(body, "someone", {"propagationPolicy": "Orphan"})

    def stall_expansions(self, seconds):
        controllers = self._world.controllers

        def resume():
            controllers.expansions_stall = False
            controllers.wake()

        self._last("no volume expands", seconds, partial(setattr, controllers, "expansions_stall", True), resume, True)

    def leave_no_room(self, ordinal, seconds):
        name = f"{self._user.name}-{ordinal}"
        self._add(f"no node has room for a new {name}", seconds, self._world.controllers.unplaceable, name)

    def lose_image(self, image, seconds):
        self._add(f"the image {image} is gone", seconds, self._world.lost_images, image)

    def starve_gate(self, ordinal, seconds):
        name = f"{self._user.name}-{ordinal}"
        self._add(f"the gate of {name} has too little memory to build", seconds, self._world.starved_gates, name)

    def block_volume(self, disk, seconds):
        self._set(f"the volume of {disk.claim} does not attach", seconds, disk, "attaches", False)

    def slow_dns(self, seconds):
        self._set("DNS lags", seconds, self._world.network, "dns_lag", 15)
        self._world.promises.disturb(seconds + 15)

    def stop_store(self, seconds):
        self._set("the store is down", seconds, self._world.bucket, "is_down", True, is_standing=True)

    def cut_link(self, endpoint, seconds):
        self._add(f"there is no route to {endpoint}", seconds, self._world.stores.unreachable, endpoint)

    def lose_site(self, seconds):
        for name in self._world.operator:
            self.stop_controller(name, seconds)
        for node in self._world.nodes.values():
            self.switch_off(node, seconds)

    def refuse_uploads(self, seconds):
        self._set("the store takes no writes", seconds, self._world.bucket, "is_read_only", True)

    def stop_copy(self, seconds):
        self._set("the copy is down", seconds, self._copy, "is_down", True, is_standing=True)

    def refuse_copying(self, seconds):
        self._set("the copy takes no writes", seconds, self._copy, "is_read_only", True)

    @property
    def _copy(self):
        return self._world.stores[COPY["s3"]["endpoint"]]

    def slow_store(self, seconds):
        self._set("the store is slow", seconds, self._world.bucket, "latency", 2)

    # Nodes

    def switch_off(self, node, seconds):
        self._last(f"{node.name} is away", seconds, node.switch_off, node.come_back, is_standing=True)
        self._world.promises.disturb(45)  # until Kubernetes has noticed

    def cut_off(self, node, seconds):
        self._last(f"{node.name} is away", seconds, node.cut_off, node.come_back, is_standing=True)
        self._world.promises.disturb(45)

    def drain(self, node, seconds):
        self._last(f"{node.name} is drained", seconds, node.cordon, partial(node.cordon, False), is_standing=True)
        for pod in list(node.pods.values()):
            self.evict(pod)

    # Members

    def evict(self, pod):
        found = self._api.get("Pod", pod.namespace, pod.name)
        if found and not (is_deleting(found) or "tolerations" in found["spec"]):
            with suppress(Refusal):
                self._api.evict(found, "a drain")
                self._happen(f"{pod.name} is evicted")

    def delete_pod(self, pod):
        self._happen(f"{pod.name} is deleted")
        with suppress(Refusal):
            self._api.delete(pod.body, "someone")

    def kill_etcd(self, pod):
        if pod.server:
            self._happen(f"etcd is killed in {pod.name}")
            pod.server.exit(137)

    def freeze_etcd(self, pod, seconds):
        def freeze(is_frozen):
            server.is_frozen = is_frozen
            self._world.raft.update()

        if server := pod.server:
            self._last(f"etcd is frozen in {pod.name}", seconds, partial(freeze, True), partial(freeze, False))

    def refuse_removals(self, seconds):
        def refuse(*_):
            raise Rejected("unhealthy cluster", "UNAVAILABLE")

        self._set("etcd refuses to remove a member", seconds, self._world.calls, "MemberRemoveRequest", refuse)

    def lose_disk(self, pod):
        if pod.disk:
            self._happen(f"the disk of {pod.name} is lost")
            pod.disk.doomed_by = pod.disk.doomed_by or "a fault"
            with suppress(Refusal):
                for pvc in self._api.list(PVC, pod.namespace):
                    if name_of(pvc) == pod.disk.claim:
                        self._api.delete(pvc, "someone")
                self._api.delete(pod.body, "someone")

    def wipe(self, pod):
        if pod.server:
            self._happen(f"the volume of {pod.name} is wiped")
            self._world.promises.on_destroying(pod.disk, "a fault")
            pod.disk.wipe()
            pod.server.exit(1)

    def corrupt(self, pod):
        if pod.server:
            self._happen(f"the log of {pod.name} is damaged")
            self._world.promises.on_destroying(pod.disk, "a fault")
            pod.server.data.corrupt = True
            pod.server.exit(1)

    def disable_auth(self):
        if any(server.state.auth for server in self._client.endpoints()):
            self._happen("someone runs etcdctl auth disable")
            self._world.promises.allow_missing_auth()
            self._client.call(rpc_pb2.AuthDisableRequest())

    def diverge(self, pod):
        """etcd's own check finds it, and names the member in an alarm. A disk that is failing may then stop it too."""
        server = pod.server
        is_only = not any(data.diverged for data in self._world.datas)
        if server and server.leader and len(server.leader.followers) >= 3 and is_only:
            self._happen(f"the data of {pod.name} differs from the others'")
            self._world.promises.on_destroying(pod.disk, "a fault")
            server.data.diverged = True
            with suppress(NoLeader):
                self._world.raft.raise_alarm(server, Alarm(server.id, "CORRUPT"))
            if self._world.random.random() < 0.5:
                self.switch_off(pod.node, 250)

    def fill_volume(self, pod, seconds):
        def begin():
            disk.clutter += max(0, disk.free)

        if disk := pod.disk:
            self._last(f"{disk.claim} is full", seconds, begin, partial(setattr, disk, "clutter", 0), is_standing=True)

    def slow_disk(self, pod, seconds):
        if disk := pod.disk:
            self._set(f"the volume of {disk.claim} is slow", seconds, disk, "is_slow", True, is_standing=True)

    def restart_source(self):
        """On emptyDirs it comes back empty, under its old IDs."""
        source = self._api.get("StatefulSet", self._user.namespace, self._user.source_name)
        pods = [self.pod(ordinal, name_of(source)) for ordinal in range(source["spec"]["replicas"])] if source else []
        if pods and all(pod and not pod.node.is_silent for pod in pods):
            for pod in pods:
                self.delete_pod(pod)

    def scale_source(self, replicas):
        self._happen(f"the source's StatefulSet is scaled to {replicas}")
        source = self._api.get("StatefulSet", self._user.namespace, self._user.source_name)
        self._api.patch(source, {"spec": {"replicas": replicas}})

    def exhaust_quota(self):
        for server in self._client.endpoints()[:1]:
            if server.quota > server.disk.capacity / 2:
                return  # someone else has set that quota, and only they could make room
            self._happen("history fills the quota")
            for _ in range(9):
                self._client.rewrite_large_values(server.quota // 8, compacting=False)
            self._client.write()

    def rewrite_large_values(self):
        if self._has_foreign_members:
            return
        self._happen("a client rewrites a few large values")
        for _ in range(10):
            self._client.rewrite_large_values(40 * 10**6, compacting=True)
