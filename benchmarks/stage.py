"""What the benchmarks run on: namespaces, data, and a look at the controllers' processes."""

import os
import re
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from random import Random
from urllib.request import urlopen

from aetcd import rpc

from benchmarks.figures import peak_memory
from common.etcd.channels import sync_channel
from tests.support.backups import new_keys
from tests.support.node import OPERATOR, get, kubectl, process_of, wait

CONTROLLERS = ("cluster", "backup", "defrag")
_random = Random(0)


def as_list(items):
    return {"apiVersion": "v1", "kind": "List", "items": list(items)}


@contextmanager
def namespaces(count=1):
    """Their Pods and claims are gone when the block has ended, so that their removal slows no later trial."""
    names = [f"bench-{secrets.token_hex(3)}" for _ in range(count)]
    bodies = as_list({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in names)
    kubectl("create", "-f-", input=bodies)
    wait(lambda: all(get("ServiceAccount", name, "default") for name in names))
    try:
        yield names
    finally:
        kubectl("delete", "namespace", *names, "--wait=false")
        if count <= 2:  # members that all stop at once would each take their whole grace period
            for name in names:
                kubectl("-n", name, "delete", "etcdclusters,statefulsets,pods", "--all", "--now", "--wait=false")
        for name in names:
            wait(lambda name=name: not (get("Pod", name) or get("PersistentVolumeClaim", name)), timeout=1200)


def encrypted_backups(cluster):
    return {"s3": cluster.s3(), "encryptionSecret": cluster.secret("age", identities=new_keys().identities[0])}


def pod_like():
    """2 KB that look like a Pod, with a sixth of it random."""
    names = [(_random.randbytes(32).hex().encode(), _random.randbytes(16).hex().encode()) for _ in range(7)]
    container = (
        b'{"name":"app","image":"registry.example/team/app@sha256:%s","imagePullPolicy":"IfNotPresent","id":"%s",'
        b'"resources":{"requests":{"cpu":"100m","memory":"128Mi"}},"terminationMessagePath":"/dev/termination-log"}'
    )
    return b'{"kind":"Pod","spec":{"containers":[%s]}}' % b",".join(container % name for name in names)


def fill(cluster, megabytes):
    """Until the database has this size."""
    with sync_channel(cluster.endpoint()) as channel, ThreadPoolExecutor(4) as pool:

        def write(_):
            keys = (b"/registry/pods/" + os.urandom(12).hex().encode() for _ in range(125))
            puts = [rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=pod_like())) for key in keys]
            rpc.KVStub(channel).Txn(rpc.TxnRequest(success=puts), timeout=60, wait_for_ready=True)

        while rpc.MaintenanceStub(channel).Status(rpc.StatusRequest(), wait_for_ready=True).dbSize < megabytes * 1e6:
            list(pool.map(write, range(8)))


@contextmanager
def under_load(etcdctl, address):
    """A thousand clients that write 1 KB values, up to 15,000 a second."""
    command = [etcdctl, f"--endpoints={address}", "check", "perf", "--load=xl"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as writers:
        try:
            yield
        finally:
            writers.kill()


class Controller:
    def __init__(self, name):
        (pod,) = get("Pod", OPERATOR, selector=f"app.kubernetes.io/component={name}")
        self._address = pod["status"]["podIP"]
        self._process = Path("/proc", str(process_of(pod, pod["spec"]["containers"][0]["name"])))

    @classmethod
    def restarted(cls, *names):
        """A process keeps memory that an earlier benchmark made it take."""
        selector = f"app.kubernetes.io/component in ({','.join(names)})"
        kubectl("-n", OPERATOR, "delete", "pods", "-l", selector)
        for name in names:
            wait(lambda name=name: get("Lease", OPERATOR, f"etcd-operator-{name}")["spec"].get("holderIdentity"))
        kubectl("-n", OPERATOR, "wait", "--for=condition=Ready", "pods", "-l", selector, "--timeout=120s")
        return [cls(name) for name in names]

    def cpu_seconds(self):
        fields = (self._process / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_mebibytes(self):
        """The most resident memory since the last call, or since its start."""
        peak = peak_memory((self._process / "status").read_text())
        (self._process / "clear_refs").write_text("5")
        return peak

    def metric(self, name, cluster):
        with urlopen(f"http://{self._address}:8080/metrics", timeout=30) as reply:
            text = reply.read().decode()
        return float(re.search(rf'^etcd_operator_{name}{{.*"{cluster.namespace}".*}} (.+)', text, re.MULTILINE)[1])
