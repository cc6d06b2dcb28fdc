"""An EtcdCluster in the sandbox, handled as its user would."""

import json
import os
import re
import secrets
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cache, partial, wraps
from itertools import count
from pathlib import Path

import grpc
import kubernetes
import urllib3
from aetcd import rpc

from common.api.names import API_VERSION, GROUP, INSTANCE
from common.etcd.channels import sync_channel
from common.etcd.endpoint import Access, Endpoint
from common.kube.client import api_version, data_of, plural
from common.kube.pods import container_status, pod_address
from sandbox.layout import CONTROL_PLANE, IPV6, WORKERS
from sandbox.shell import SandboxError
from tests.support import pki
from tests.support.waiting import eventually

OPERATOR = "etcd-operator-system"
WITHOUT_TLS = {"tls": {"enabled": False}}
"""spec.security of a plain cluster."""
_namespaces = set()


def _last_normal_event():
    """In the namespaces that this process works in. An operator that is stuck emits warnings or nothing."""
    events = (event for name in tuple(_namespaces) for event in get("Event", name) if event["type"] == "Normal")
    times = (event.get("lastTimestamp") or event["metadata"]["creationTimestamp"] for event in events)
    return max((datetime.fromisoformat(text).timestamp() for text in times), default=0)


wait = partial(eventually, timeout=75, pause=0.25, last_progress=_last_normal_event)  # a cron's minute must fit


class Refused(Exception):
    """The API server did not do it."""


API_ERRORS = (Refused, SandboxError, urllib3.exceptions.HTTPError, grpc.RpcError)


def patiently(call):
    """Repeats a call for as long as a fault, of this test or another, keeps it from an answer."""
    deadline = time.monotonic() + 180
    while True:
        try:
            return call()
        except API_ERRORS as error:
            if time.monotonic() > deadline:
                raise AssertionError(str(error)) from error
            time.sleep(1)


def kubectl(*arguments, input=None, check=True):
    """Its output; with check=False, its error instead of raising one."""
    text = input if isinstance(input, str | None) else json.dumps(input)
    done = subprocess.run(["kubectl", *map(str, arguments)], input=text, capture_output=True, text=True, timeout=300)
    if check and done.returncode:
        raise Refused(done.stderr)
    return done.stdout if done.returncode == 0 else done.stderr


@cache
def _api():
    return kubernetes.config.new_client_from_config()


def _send(method, kind, namespace, name, content_type="application/json", **options):
    version, settings = api_version(kind), _api().configuration
    scope = f"/namespaces/{namespace}" if namespace else ""
    url = f"{settings.host}/{'api' if version == 'v1' else 'apis'}/{version}{scope}/{plural(kind)}/{name}"
    headers = {"Authorization": settings.auth_settings()["BearerToken"]["value"], "Content-Type": content_type}
    return _api().rest_client.pool_manager.request(method, url, headers=headers, timeout=30, **options)


def _ask(kind, namespace, name, **fields):
    reply = _send("GET", kind, namespace, name, fields=fields, preload_content=False)
    if reply.status not in (200, 404) or (reply.status == 404 and b'"Status"' not in reply.data):
        raise Refused(reply.data)
    return reply


def _merge(kind, namespace, name, patch):
    """What `kubectl patch` does, without the cost of starting it."""
    reply = _send("PATCH", kind, namespace, name, "application/merge-patch+json", body=json.dumps(patch))
    if reply.status != 200:
        raise Refused(reply.json()["message"] if reply.data.startswith(b"{") else reply.data)


def get(kind, namespace, name="", selector=""):
    """An object or None; without a name, a list. Polling through kubectl would take the CPU from the members."""
    reply = _ask(kind, namespace, name, labelSelector=selector)
    return None if reply.status == 404 else reply.json() if name else reply.json()["items"]


def watch(kind, namespace, name, check):
    """The first true result of `check` on the object, as it is or becomes. This costs far less than polling."""

    @wraps(check)
    def for_a_while():
        with _ask(kind, namespace, "", watch=1, fieldSelector=f"metadata.name={name}", timeoutSeconds=10) as lines:
            bodies = (event["object"] for event in map(json.loads, lines) if event["type"] in ("ADDED", "MODIFIED"))
            return next(filter(None, map(check, bodies)), None)

    return wait(for_a_while)


def api_calls(verbs, resources):
    """How many the API server has answered so far. Both arguments are regular expressions."""
    found = re.findall(r"^apiserver_request_total\{(.*)\} (\d+)", kubectl("get", "--raw=/metrics"), re.MULTILINE)
    return sum(int(n) for labels, n in found if re.search(f'resource="({resources})".*verb="({verbs})"', labels))


def process_of(pod, container):
    """The ID of a running container's first process, or None."""
    id = container_status(pod, container).get("containerID", "").rpartition("/")[2]
    # Each node numbers its processes itself. A control group lists them by the reader's numbers.
    worker, qos = pod["spec"].get("nodeName", "") * (pod["spec"].get("nodeName") in WORKERS), pod["status"]["qosClass"]
    group = Path(worker, "kubepods", qos.lower() * (qos != "Guaranteed"), f"pod{pod['metadata']['uid']}", id)
    for hierarchy in ("/sys/fs/cgroup/pids", "/sys/fs/cgroup") if id else ():
        with suppress(OSError, ValueError):
            return min(map(int, Path(hierarchy, group, "cgroup.procs").read_text().split()))
    return None


def kill_controller(component, hurry=True):
    """No chance to clean up: the process gets SIGKILL. With `hurry`, the next Pod need not wait to be the leader."""
    for pod in get("Pod", OPERATOR, selector=f"app.kubernetes.io/component={component}"):
        if pid := process_of(pod, pod["spec"]["containers"][0]["name"]):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            if hurry:
                kubectl("-n", OPERATOR, "delete", "lease", f"etcd-operator-{component}", "--ignore-not-found")
        kubectl("-n", OPERATOR, "delete", "pod", pod["metadata"]["name"], "--wait=false", "--ignore-not-found")


@contextmanager
def firewall(hook, *rules, kind="filter", priority=-1):
    """These nftables rules hold on the control plane, which routes between the workers, for as long as the block."""
    table, family = f"test_{secrets.token_hex(4)}", "ip6" if IPV6 else "ip"
    chain = f"type {kind} hook {hook} priority {priority}; {'; '.join(rules)};"
    script = f"table ip {table} {{\nchain rules {{ {chain} }}\n}}\n".replace(" ip ", f" {family} ")
    subprocess.run(["nft", "-f-"], input=script, text=True, check=True)
    try:
        yield
    finally:
        subprocess.run(["nft", "delete", "table", family, table], check=True)


def login(channel, access, **options):
    """The metadata of root's calls."""
    request = rpc.AuthenticateRequest(name="root", password=access.password)
    return [("token", rpc.AuthStub(channel).Authenticate(request, **options).token)] if access.password else []


def _condition(body, type):
    """Empty until it has been judged against the present spec."""
    found = (c for c in body.get("status", {}).get("conditions", []) if c["type"] == type)
    return next((c for c in found if c["observedGeneration"] == body["metadata"]["generation"]), {})


class EtcdCluster:
    def __init__(self, namespace, name="main"):
        self.namespace, self.name = namespace, name
        _namespaces.add(namespace)
        self._access = None

    @property
    def access(self):
        """How this test's own client gets in: as the test has set it, or else by the binding as it is now."""
        return self._access or self.bound_access()

    @access.setter
    def access(self, access):
        """None goes back to the binding."""
        self._access = access

    def bound_access(self):
        """Without a binding the client port is plain, or has certificates that the test has made."""
        name = (self.get() or {}).get("status", {}).get("binding", {}).get("name")
        data = data_of(self.get("Secret", name) or {}) if name else {}
        return Access(data.get("ca.crt"), data.get("tls.crt"), data.get("tls.key"))

    def write_access(self, directory):
        """For a client that is another program."""
        access = self.access
        for name, content in {"ca.crt": access.ca, "tls.crt": access.certificate, "tls.key": access.key}.items():
            (directory / name).write_bytes(content)

    def kubectl(self, *arguments, **options):
        return kubectl("-n", self.namespace, *arguments, **options)

    def apply(self, annotations=None, **spec):
        metadata = {"name": self.name, "annotations": {f"{GROUP}/{k}": v for k, v in (annotations or {}).items()}}
        self.kubectl(
            "apply", "-f-", input={"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": metadata, "spec": spec}
        )
        return self

    def patch(self, **spec):
        _merge("EtcdCluster", self.namespace, self.name, {"spec": spec})
        return self

    def request(self, kind, value):
        _merge("EtcdCluster", self.namespace, self.name, {"metadata": {"annotations": {f"{GROUP}/{kind}": str(value)}}})
        return self

    def secret(self, name, **data):
        body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}
        self.kubectl("apply", "-f-", input=body)
        return name

    def s3(self, **more):
        """spec.backup.s3 for the sandbox's bucket, with its Secret made."""
        keys = {key: os.environ[key] for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        return {
            "bucket": "backups",
            "endpoint": os.environ["S3_ENDPOINT"],
            "credentialsSecret": self.secret("s3", **keys),
        } | more

    def lock(self, ca):
        """spec.security for TLS and authentication, with its Secrets made. This client becomes root."""
        domain, root = f"{self.name}-headless.{self.namespace}.svc", ca.issue("root", usages=[pki.CLIENT])
        member = ca.issue("member", [f"*.{domain}", f"*.{domain}.cluster.local", f"{self.name}.{self.namespace}.svc"])
        pairs, self.access = {"peer": member, "server": member, "client": root}, root.access(ca)
        tls = {f"{side}Secret": self.secret(side, **pair.secret(ca)) for side, pair in pairs.items()}
        return {"enableAuth": True, "tls": tls}

    def get(self, kind="EtcdCluster", name=""):
        return get(kind, self.namespace, name or self.name)

    @property
    def status(self):
        return self.get().get("status", {})

    def condition(self, type):
        return _condition(self.get(), type)

    def wait_for(self, type, status="True", reason=None, message=""):
        def holds(body):
            found = _condition(body, type)
            fits = found.get("status") == status and reason in (None, found["reason"]) and message in found["message"]
            return fits and found

        return watch("EtcdCluster", self.namespace, self.name, holds)

    def settled(self):
        """Waits until what runs equals the spec."""
        wait(lambda: self.wait_for("Synchronized") and self.is_settled())
        return self

    def is_settled(self):
        """Status follows a fault by a moment, so the kubelet is asked too."""
        pods = ({c["type"]: c["status"] for c in pod["status"].get("conditions", [])} for pod in self.pods().values())
        return (
            all(pod.get("Ready") == "True" for pod in pods) and self.condition("Synchronized").get("status") == "True"
        )

    def finished(self, kind, value):
        """Makes a backup, defrag or restore request, and returns that part of status once it has ended."""
        self.request(kind, value)

        def ended(body):
            part = body.get("status", {}).get(kind, {})
            return part.get("request") == value and part.get("phase") not in ("Preparing", "Restoring") and part

        return watch("EtcdCluster", self.namespace, self.name, ended)

    def events(self):
        events = [e for e in get("Event", self.namespace) if e["involvedObject"]["kind"] == "EtcdCluster"]
        ours = sorted(
            (e for e in events if e["involvedObject"]["name"] == self.name),
            key=lambda e: int(e["metadata"]["resourceVersion"]),
        )
        return [(event["reason"], event["message"]) for event in ours]

    def pods(self):
        selector = f"{INSTANCE}={self.name},app.kubernetes.io/name=etcd"
        return {pod["metadata"]["name"]: pod for pod in get("Pod", self.namespace, selector=selector)}

    def nodes(self):
        return {name: pod["spec"].get("nodeName") for name, pod in self.pods().items()}

    def pod_uids(self):
        return {name: pod["metadata"]["uid"] for name, pod in self.pods().items()}

    def pvcs(self):
        pvcs = get("PersistentVolumeClaim", self.namespace, selector=f"{INSTANCE}={self.name}")
        return {pvc["metadata"]["name"]: pvc for pvc in pvcs}

    def member_ids(self):
        return {member["name"]: member.get("id") for member in self.status["members"]}

    def leader(self):
        return wait(lambda: next((m["name"] for m in self.status["members"] if m.get("role") == "Leader"), None))

    def volume(self, member):
        if f"data-{member}" not in self.pvcs():
            pod = self.get("Pod", member)
            home = WORKERS.get(pod["spec"]["nodeName"], CONTROL_PLANE).home
            return home / f"kubelet/pods/{pod['metadata']['uid']}/volumes/kubernetes.io~empty-dir/data"
        return Path(os.environ["SANDBOX_STATE"], "volumes", self.pvcs()[f"data-{member}"]["spec"]["volumeName"])

    def signal(self, member, number):
        os.kill(wait(lambda: process_of(self.get("Pod", member), "etcd")), number)

    def lose_volumes(self, *members):
        self.kubectl("delete", "pvc", *(f"data-{member}" for member in members), "--wait=false")
        self.kubectl("delete", "pod", *members, "--wait=false", "--ignore-not-found")

    def endpoint(self, member=None):
        """One member's, or the client Service's."""
        if member:
            headless = self.get("StatefulSet")["spec"]["serviceName"]
            return Endpoint(
                pod_address(self.get("Pod", member), 2379),
                f"{member}.{headless}.{self.namespace}.svc",
                self.access,
            )
        service = self.status["serviceName"]
        ip = self.get("Service", service)["spec"]["clusterIP"]
        return Endpoint(f"[{ip}]:2379" if ":" in ip else f"{ip}:2379", f"{service}.{self.namespace}.svc", self.access)

    def call(self, stub, method, request, member=None):
        endpoint = self.endpoint(member)
        with sync_channel(endpoint) as channel:
            metadata = login(channel, endpoint.access, timeout=60, wait_for_ready=True)
            return getattr(stub(channel), method)(request, timeout=60, wait_for_ready=True, metadata=metadata)

    def put(self, key, value=b"value"):
        return self.call(rpc.KVStub, "Put", rpc.PutRequest(key=key.encode(), value=value)).header.revision

    def delete(self, key):
        return self.call(rpc.KVStub, "DeleteRange", rpc.DeleteRangeRequest(key=key.encode())).header.revision

    def keys(self, member=None):
        everything = rpc.RangeRequest(key=b"\0", range_end=b"\0", keys_only=True)
        return {kv.key.decode() for kv in self.call(rpc.KVStub, "Range", everything, member).kvs}

    def assert_members_agree(self):
        revision = self.put("agreement")
        hashes = set()
        for member in self.pods():
            self.keys(member)  # a linearizable read, so that it has that revision
            hashes.add(self.call(rpc.MaintenanceStub, "HashKV", rpc.HashKVRequest(revision=revision), member).hash)
        assert len(hashes) == 1

    @contextmanager
    def writing(self):
        """A client keeps writing through the Service. At the end every member must have every acknowledged write."""
        acknowledged, done, endpoint, prefix = set(), threading.Event(), self.endpoint(), f"w/{time.time_ns()}"

        def write():
            numbers = count()
            while not done.wait(0.05):
                with suppress(*API_ERRORS), sync_channel(replace(endpoint, access=self.access)) as channel:
                    while not done.wait(0.1):
                        key = f"{prefix}/{next(numbers)}"
                        rpc.KVStub(channel).Put(rpc.PutRequest(key=key.encode()), timeout=2)
                        acknowledged.add(key)

        writer = threading.Thread(target=write, daemon=True)
        writer.start()
        try:
            wait(lambda: acknowledged)
            yield acknowledged
        finally:
            done.set()
            writer.join()
        for member in self.pods():
            assert not acknowledged - self.keys(member), f"{member} has lost writes"
        self.assert_members_agree()
