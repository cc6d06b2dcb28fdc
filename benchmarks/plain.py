"""The floor: three members in a plain StatefulSet, with the operator's image of etcd and its pace of readiness."""

import json
import re
import subprocess
from contextlib import suppress

from aetcd import rpc

from benchmarks.stage import as_list
from common.api.names import INSTANCE
from common.etcd.channels import sync_channel
from common.etcd.endpoint import Access, Endpoint
from common.etcd.versions import DEFAULT
from common.kube.pods import pod_address
from tests.support.node import API_ERRORS, EtcdCluster, wait


class Plain(EtcdCluster):
    def __init__(self, namespace):
        super().__init__(namespace, "plain")
        self.access = Access()
        self.members = [f"plain-{ordinal}" for ordinal in range(3)]
        self.founders = ",".join(f"{member}={self.url(member, 2380)}" for member in self.members)

    def url(self, member, port):
        return f"http://{member}.plain-headless.{self.namespace}.svc:{port}"

    def apply(self, claim_metadata=()):
        labels = {"app.kubernetes.io/name": "etcd", INSTANCE: self.name}
        ports = [{"name": "client", "port": 2379}, {"name": "peer", "port": 2380}]
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "8Gi"}}}
        members = {
            "replicas": 3,
            "serviceName": "plain-headless",
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [self._container()]}},
            "volumeClaimTemplates": [{"metadata": dict(claim_metadata, name="data"), "spec": claim}],
        }
        headless = {"clusterIP": "None", "publishNotReadyAddresses": True}
        state = {"ETCD_INITIAL_CLUSTER_STATE": "new", "ETCD_INITIAL_CLUSTER": self.founders}
        objects = [
            ("v1", "ConfigMap", "plain", {"data": state}),
            ("v1", "Service", "plain", {"spec": {"selector": labels, "ports": ports[:1]}}),
            ("v1", "Service", "plain-headless", {"spec": {"selector": labels, "ports": ports, **headless}}),
            ("apps/v1", "StatefulSet", "plain", {"spec": members}),
        ]
        bodies = ({"apiVersion": v, "kind": kind, "metadata": {"name": name}} | rest for v, kind, name, rest in objects)
        self.kubectl("apply", "-f-", input=as_list(bodies))
        return self

    def _container(self):
        flags = f"""--name=$(POD) --data-dir=/data/etcd --snapshot-count=10000
            --listen-client-urls=http://0.0.0.0:2379 --advertise-client-urls={self.url("$(POD)", 2379)}
            --listen-peer-urls=http://0.0.0.0:2380 --initial-advertise-peer-urls={self.url("$(POD)", 2380)}"""
        return {
            "name": "etcd",
            "image": f"gcr.io/etcd-development/etcd:{DEFAULT}",
            "command": ["etcd", *flags.split()],
            "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "envFrom": [{"configMapRef": {"name": "plain"}}],
            "resources": {"requests": {"cpu": "50m", "memory": "256Mi"}},
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": 2379}, "periodSeconds": 2, "timeoutSeconds": 5},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }

    def endpoint(self, member=None):
        return super().endpoint(member) if member else Endpoint(f"{self.get('Service')['spec']['clusterIP']}:2379")

    def etcdctl(self, *words):
        endpoints = ",".join(self.endpoint(member).address for member in self.members[:2])
        command = ["etcdctl", f"--endpoints={endpoints}", "--command-timeout=120s", *words]
        return subprocess.run(command, capture_output=True, text=True)

    def member(self, *words):
        """Repeats a change of the membership until etcd takes it."""
        return wait(lambda: (ended := self.etcdctl("member", *words)).returncode == 0 and ended.stdout)

    def add(self, member, start):
        """As a learner. `start` must give it a Pod with an empty volume."""
        added = self.member("add", member, "--learner", f"--peer-urls={self.url(member, 2380)}")
        variables = dict(re.findall(r'(ETCD_INITIAL_CLUSTER(?:_STATE)?)="(.*)"', added))
        self.kubectl("patch", "configmap/plain", "-p", json.dumps({"data": variables}))
        start()
        self.member("promote", re.search(r"Member +(\w+) added", added)[1])


def voters(cluster, size=3):
    """Their IDs once there are that many, each with a ready Pod and serving: one yardstick for all clusters."""
    pods = cluster.pods()
    ready = [pod for pod in pods.values() if pod["status"].get("containerStatuses", [{}])[0].get("ready")]
    if len(ready) == size and not any("deletionTimestamp" in pod["metadata"] for pod in ready):
        with suppress(*API_ERRORS):
            name, access = f"{cluster.name}.{cluster.namespace}.svc", cluster.access
            for pod in ready:
                with sync_channel(Endpoint(pod_address(pod, 2379), name, access)) as channel:
                    reply = rpc.ClusterStub(channel).MemberList(rpc.MemberListRequest(linearizable=True), timeout=0.3)
            ids = {member.name: member.ID for member in reply.members if not member.isLearner}
            return ids if len(ids) == size else None
    return None
