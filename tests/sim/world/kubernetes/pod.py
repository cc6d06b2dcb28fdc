"""What the kubelet does for one Pod: it mounts the volumes, runs the containers, and reports on them."""

import asyncio
import base64
import re
from itertools import count

from backup.restore.plan import FILE
from common.api.names import STAGE
from common.etcd.versions import image_version
from common.gate import LOGIN_FILE, PERMIT, PRESENTS_SECRET, TLS_PATH, GateConfig, Permit
from common.kube.pods import etcd_container, etcd_flags, lacks_gate
from common.units import timestamp
from tests.sim.world import agent
from tests.sim.world.disk import Disk
from tests.sim.world.etcd.server import Fatal, Server
from tests.sim.world.kubernetes.api import PVC, is_deleting, key_of, name_of, uid_of
from tests.sim.world.kubernetes.controllers import claims_of
from tests.sim.world.loop import until_set

UNPULLABLE_PATCH = 99
_WAITING = {"waiting": {"reason": "PodInitializing"}}
_DETACHED_AFTER = 360
_UNREADY_AFTER = 6  # three probes


class Pod:
    def __init__(self, world, node, body):
        self.world = world
        self.node = node
        self.body = body
        self.namespace, self.name = key_of(body)
        self.uid = uid_of(body)
        self.address = ""
        self.deleted_by = ""
        self.is_terminating = False
        self.secrets = world.directory / f"secrets-{self.uid}"
        self._containers = {}
        self._transitions = {}
        self._is_up = False

    def update(self, body):
        before, self.body = self.body, body
        if is_deleting(body):
            self.terminate()
        elif not self._is_up:
            self._is_up = True
            self.world.loop.spawn(self, self.run())
        elif (
            body["metadata"].get("annotations") != before["metadata"].get("annotations")
            or body["spec"] != before["spec"]
        ):
            self.on_touch()

    def on_touch(self):
        pass

    def resume(self):
        """Its node is back."""
        self._publish()

    def lose_power(self):
        self._halt()
        self._is_up = False
        self.is_terminating = False

    def terminate(self):
        if not self.is_terminating:
            self.is_terminating = True
            self.world.loop.spawn(self, self._terminate())

    async def _terminate(self):
        await self.stop()
        self._halt()
        self.unmount()
        del self.node.pods[self.uid]
        found = self.world.api.get("Pod", self.namespace, self.name)
        if found and uid_of(found) == self.uid and not self.node.is_silent:
            self.world.api.remove(found)

    async def stop(self):
        await self.pause(0.1, 0.5)

    def unmount(self):
        pass

    def _halt(self):
        self.world.loop.cancel(self)
        self.world.network.detach(self.address)

    async def pause(self, least, most):
        await asyncio.sleep(self.world.random.uniform(least, most))

    def mount_secret(self, volume):
        """Writes the plan or the login where the real code reads it."""
        name = next(found for found in self.body["spec"]["volumes"] if found["name"] == volume)["secret"]["secretName"]
        secret = self.world.api.get("Secret", self.namespace, name)
        for key in secret.get("data", {}).keys() & {FILE, LOGIN_FILE} if secret else ():
            self.secrets.mkdir(exist_ok=True)
            (self.secrets / key).write_bytes(base64.b64decode(secret["data"][key]))
        return secret is not None

    def container(self, name):
        return self._containers.get(name, {})

    def report(self, name, **status):
        self._containers[name] = self.container(name) | status
        self._publish()

    def report_start(self, name):
        running = {"running": {"startedAt": timestamp(self.world.clock.now())}}
        self.report(name, state=running, started=True, containerID=f"sim://{next(self.world.numbers)}")

    def report_exit(self, name, code, message="", reason="Error"):
        ended = {"exitCode": code, "reason": reason if code else "Completed", "message": message}
        ended["finishedAt"] = timestamp(self.world.clock.now())
        self.report(name, state={"terminated": ended}, started=False, ready=False)

    def phase(self):
        return "Running"

    def _publish(self):
        if self.node.is_silent:
            return
        spec = self.body["spec"]
        status = {"phase": self.phase(), "qosClass": "Burstable"} | ({"podIP": self.address} if self.address else {})
        for kind in ("initContainer", "container", "ephemeralContainer"):
            status[f"{kind}Statuses"] = [
                {"name": found["name"], "image": found["image"], "state": _WAITING} | self.container(found["name"])
                for found in spec.get(f"{kind}s", [])
            ]
        ended = [found["state"].get("terminated", {}).get("exitCode") for found in status["initContainerStatuses"]]
        holds = {
            "PodScheduled": True,
            "Initialized": all(code == 0 for code in ended),
            "Ready": all(found.get("ready") for found in status["containerStatuses"]),
        }
        status["conditions"] = [self._condition(type, value) for type, value in holds.items()]
        if not holds["Ready"]:
            status["conditions"][-1]["message"] = "containers with unready status"
        self.world.api.set_status(self.body, status)

    def _condition(self, type, holds):
        """Ready has the time of the Pod's first status until it turns."""
        if self._transitions.get(type, (None,))[0] != holds:
            self._transitions[type] = (holds, timestamp(self.world.clock.now()))
        return {"type": type, "status": str(holds), "lastTransitionTime": self._transitions[type][1]}


class JobPod(Pod):
    async def run(self):
        name = self.body["spec"]["containers"][0]["name"]
        if self.container(name):  # its node has restarted
            lost = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
            self.report(name, **({} if "terminated" in self.container(name)["state"] else {"state": lost}))
            return
        await self.pause(0.2, 1)
        while not self.mount_secret("plan"):
            await asyncio.sleep(5)
        self.address = self.world.network.attach(self)
        self.report_start(name)
        result = await agent.run_job(self)
        self.report_exit(name, 1 if result.error else 0, result.dump().decode())

    def phase(self):
        ended = next(iter(self._containers.values()), {}).get("state", {}).get("terminated")
        return "Running" if not ended else "Failed" if ended["exitCode"] else "Succeeded"


class MemberPod(Pod):
    def __init__(self, world, node, body):
        super().__init__(world, node, body)
        self.disk = None
        self.server = None
        self.gate_status = None
        self.gate_config = None
        self.permit = None
        self.touched = asyncio.Event()
        self.files = {}
        """The certificates in etcd's container, by path."""
        self._etcd = etcd_container(body["spec"])["name"]
        self._probe = None
        self._off_since = None

    async def run(self):
        self._off_since = None
        await self.pause(0.1, 0.8)
        await self._mount()
        self.address = self.world.network.attach(self)
        if not lacks_gate(self.body["spec"]):
            await self._run_gate()
        for sidecar in self.body["spec"]["containers"]:
            if sidecar["name"] != self._etcd:
                self._run_sidecar(sidecar)
        await self._run_etcd()

    def phase(self):
        return "Running" if "containerID" in self.container(self._etcd) else "Pending"

    async def _mount(self):
        sources = [volume["secret"] for volume in self.body["spec"].get("volumes", []) if "secret" in volume]
        required = [source["secretName"] for source in sources if not source.get("optional")]
        while not all(self.world.api.get("Secret", self.namespace, name) for name in required):
            await asyncio.sleep(2)
        if required:
            self._mount_certificates()
            self.world.loop.spawn(self, self._keep_mounting())
        claims = claims_of(self.body)
        if not claims and not self.disk:
            self.disk = Disk(self.world, self.uid, self.name, 100 * 2**30, self.node)
            self.world.disks[self.uid] = self.disk
        while claims and not self.disk:
            pvc = self.world.api.get(PVC, self.namespace, claims[0])
            disk = pvc and self.world.disks.get(pvc["spec"].get("volumeName"))
            if disk and disk.attaches and (not disk.user or disk.user.has_lost_its_volume):
                self.disk = disk
            else:
                await asyncio.sleep(2)
        self.disk.user = self
        while not self._refresh():
            await asyncio.sleep(2)

    async def _keep_mounting(self):
        while True:
            await asyncio.sleep(self.world.random.uniform(60, 90))
            self._mount_certificates()

    def _mount_certificates(self):
        """The files of a Secret that is gone stay as they are."""
        before = dict(self.files)
        sources = {volume["name"]: volume.get("secret") for volume in self.body["spec"].get("volumes", [])}
        for mount in etcd_container(self.body["spec"]).get("volumeMounts", []):
            source = sources.get(mount["name"])
            secret = source and self.world.api.get("Secret", self.namespace, source["secretName"])
            for item in source["items"] if secret and not self.node.is_silent else ():
                self.files[f"{mount['mountPath']}/{item['path']}"] = base64.b64decode(secret["data"][item["key"]])
        if self.server and self.files != before:
            self.world.raft.update()

    @property
    def linked_certificate(self):
        variables = [entry["name"] for init in self.body["spec"].get("initContainers", []) for entry in init["env"]]
        return f"{TLS_PATH}/peer/tls.crt" if PRESENTS_SECRET in variables else None

    @property
    def has_lost_its_volume(self):
        return self._off_since is not None and self.world.loop.time() > self._off_since + _DETACHED_AFTER

    def unmount(self):
        if self.disk and self.disk.user is self:
            self.disk.user = None
        if self.disk and not claims_of(self.body):
            self.disk.doomed_by = self.deleted_by
            self.disk.release()

    def on_touch(self):
        self.world.loop.call_later(self.world.random.uniform(0.05, 0.4), self.touched.set)
        if self.files:
            self.world.loop.call_later(0.4, self._mount_certificates)
        for container in self.body["spec"].get("ephemeralContainers", []):
            if container["name"].startswith(STAGE) and not self.container(container["name"]):
                self.report_start(container["name"])
                self.world.loop.spawn(self, self._stage(container))

    async def _stage(self, container):
        is_starved = self.name in self.world.starved_gates
        exit_code = 137 if is_starved else await agent.stage(self, Permit.decode(container["command"][-1]))
        self.report_exit(container["name"], exit_code)

    def _refresh(self):
        """Brings the gate its configuration, its permit and its plan. False if the ConfigMap is missing."""
        if lacks_gate(self.body["spec"]):
            return True
        config_map = self._config_map()
        if self.node.is_silent or not config_map or "orders" not in config_map["data"]:
            return self.gate_config is not None
        permit = self.body["metadata"]["annotations"].get(PERMIT)
        self.gate_config = GateConfig.decode(config_map["data"]["orders"])
        self.permit = Permit.decode(permit) if permit else None
        self.mount_secret("gate-seed")
        self.mount_secret("gate-login")
        return True

    def _config_map(self):
        name = next(volume for volume in self.body["spec"]["volumes"] if "configMap" in volume)["configMap"]["name"]
        return self.world.api.get("ConfigMap", self.namespace, name)

    async def _run_gate(self):
        while self.body["spec"]["initContainers"][-1]["image"] in self.world.lost_images:
            self.report("gate", state={"waiting": {"reason": "ImagePullBackOff"}})
            await asyncio.sleep(10)
        gate = agent.gate_of(self)
        self.report_start("gate")
        while status := gate.attempt(self.gate_config, self.permit):
            if status.building and self.name in self.world.starved_gates:
                self.gate_status = None
                self.report_exit("gate", 137, reason="OOMKilled")
                await asyncio.sleep(300)  # the kubelet's longest backoff
                await self._run_gate()
                return
            self.gate_status = status
            self.world.promises.on_gate_waiting(self)
            # The kubelet looks at an untouched Pod about once a minute. A gate that has failed tries again sooner.
            await until_set(self.touched, 16 if status.error else self.world.random.uniform(60, 90))
            self._refresh()
        self.gate_status = None
        self.report_exit("gate", 0)
        await self.pause(0.1, 0.6)

    def _run_sidecar(self, sidecar):
        self.report_start(sidecar["name"])
        if sidecar.get("command") == ["false"]:
            self.report_exit(sidecar["name"], 1)
        else:
            self.report(sidecar["name"], ready=True)

    async def _run_etcd(self):
        name = self._etcd
        version = image_version(etcd_container(self.body["spec"])["image"])
        if version.patch == UNPULLABLE_PATCH:
            self.report(name, state={"waiting": {"reason": "ImagePullBackOff"}})
            return
        failures = 0
        for restarts in count():
            started = self.world.loop.time()
            flags = await self._flags()
            self.report_start(name)
            try:
                self.server = Server(self.world, self, flags, version)
                self.world.raft.update()
                code, log = await asyncio.shield(self.server.ended)
            except Fatal as fatal:
                code, log = 1, str(fatal)
            self.server = None
            self.world.api.logs[self.uid] = log
            self.report_exit(name, code)
            if self.is_terminating:
                return
            failures = 0 if self.world.loop.time() > started + 600 else failures + 1
            await self.pause(0.3, 1)
            waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
            self.report(name, state=waiting, lastState=self.container(name)["state"], restartCount=restarts + 1)
            await asyncio.sleep(min(2.5 * 2**failures, 300) if failures > 1 else 0)

    async def _flags(self):
        values = {}
        for variable in etcd_container(self.body["spec"]).get("env", []):
            source = variable.get("valueFrom", {})
            path = source.get("fieldRef", {}).get("fieldPath", "")
            if "configMapKeyRef" in source:
                while not self._config_map():
                    await asyncio.sleep(2)
                values[variable["name"]] = self._config_map()["data"][source["configMapKeyRef"]["key"]]
            elif "annotations" in path:
                values[variable["name"]] = self.body["metadata"]["annotations"].get(path.split("'")[1], "")
            elif path:
                values[variable["name"]] = name_of(self.body)
        flags = etcd_flags(self.body["spec"])
        return {flag: re.sub(r"\$\((\w+)\)", lambda name: values[name[1]], value) for flag, value in flags.items()}

    def on_health_change(self):
        ready = bool(self.server and self.server.is_ready and not self.server.is_frozen)
        if ready == self.container(self._etcd).get("ready", False):
            if self._probe:
                self._probe.cancel()
            self._probe = None
        elif not self._probe:
            delay = self.world.random.uniform(0.1, 2) if ready else _UNREADY_AFTER
            self._probe = self.world.loop.call_later(delay, self._report_health)

    def _report_health(self):
        self._probe = None
        if self.server:
            self.report(self._etcd, ready=self.server.is_ready and not self.server.is_frozen)

    async def stop(self):
        drain = etcd_container(self.body["spec"]).get("lifecycle", {}).get("preStop", {}).get("sleep", {})
        await asyncio.sleep(drain.get("seconds", 0) if self.server else 0)
        if self.server:
            self.server.stop()
        await super().stop()

    def lose_power(self):
        self._off_since = self.world.loop.time()
        super().lose_power()
        if self.container(self._etcd):
            self.report_exit(self._etcd, 255)

    def _halt(self):
        super()._halt()
        self.gate_status = None
        server, self.server = self.server, None
        if server:
            server.exit(137)
