"""Clusters as people run them before they move in."""

import ipaddress
import secrets
from pathlib import Path

from aetcd import rpc
from aetcd.rpc import rpc_pb2
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from common.api.names import API_VERSION, INSTANCE, MANAGED
from common.etcd.endpoint import Access, Endpoint
from common.etcd.versions import DEFAULT
from common.kube.pods import pod_address
from sandbox.layout import CONTROL_PLANE
from tests.support import pki
from tests.support.node import OPERATOR, EtcdCluster, get, kubectl, wait

CHART_PASSWORD = "chart-password"
_POD_NAME = {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}


def allow_root(namespace):
    kubectl("label", "--overwrite", "namespace", namespace, "pod-security.kubernetes.io/enforce=privileged")


def _ready(path, port):
    """With a request, or a busy machine would starve it beside our own members."""
    probe = {"httpGet": {"path": path, "port": port}, "periodSeconds": 1, "timeoutSeconds": 5}
    return {"readinessProbe": probe, "resources": {"requests": {"cpu": "50m"}}}


def _secret_volumes(**secrets):
    volumes = [{"name": name, "secret": {"secretName": secret}} for name, secret in secrets.items()]
    return volumes, [{"name": name, "mountPath": f"/pki/{name}"} for name in secrets]


def _tls_flags(prefix, name):
    files = {"cert-file": "tls.crt", "key-file": "tls.key", "trusted-ca-file": "ca.crt"}
    return [*(f"--{prefix}{flag}=/pki/{name}/{file}" for flag, file in files.items()), f"--{prefix}client-cert-auth"]


class Source(EtcdCluster):
    """A StatefulSet with its two Services, and no operator."""

    def __init__(self, namespace, name="old", size=3):
        super().__init__(namespace, name)
        self.size, self.labels = size, {"app.kubernetes.io/name": "etcd", INSTANCE: name}
        allow_root(namespace)

    def url(self, scheme, member="$(POD_NAME)", port=2380, domain=""):
        return f"{scheme}://{member}.{self.name}-headless.{self.namespace}.svc{domain}:{port}"

    def initial_cluster(self, scheme, domain=""):
        names = (f"{self.name}-{ordinal}" for ordinal in range(self.size))
        return ",".join(f"{name}={self.url(scheme, name, domain=domain)}" for name in names)

    def create(self, pod, claim="data", owners=(), more=()):
        def body(kind, name, version="v1", **rest):
            metadata = {"name": name, "labels": self.labels, "ownerReferences": list(owners)}
            return {"apiVersion": version, "kind": kind, "metadata": metadata, **rest}

        ports = [{"name": "client", "port": 2379}, {"name": "peer", "port": 2380}]
        headless = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": self.labels, "ports": ports}
        volume = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "4Gi"}}}
        members = {
            "replicas": self.size,
            "serviceName": f"{self.name}-headless",
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": self.labels},
            "template": {"metadata": {"labels": self.labels}, "spec": pod},
            "volumeClaimTemplates": [{"metadata": {"name": claim}, "spec": volume}] if claim else [],
        }
        items = [
            *(body("ConfigMap", name, data=data) for name, data in more),
            body("Service", f"{self.name}-headless", spec=headless),
            body("Service", self.name, spec={"selector": self.labels, "ports": ports[:1]}),
            body("StatefulSet", self.name, "apps/v1", spec=members),
        ]
        self.kubectl("create", "-f-", input={"apiVersion": "v1", "kind": "List", "items": items})
        wait(lambda: self.get("StatefulSet")["status"].get("readyReplicas") == self.size)
        return self

    def endpoint(self, member=None):
        if member:
            return super().endpoint(member)
        address = pod_address({"status": {"podIP": self.get("Service")["spec"]["clusterIP"]}}, 2379)
        return Endpoint(address, f"{self.name}.{self.namespace}.svc", self.access)

    def enable_auth(self, password=""):
        options = {"no_password": not password}
        self.call(rpc.AuthStub, "UserAdd", rpc_pb2.AuthUserAddRequest(name="root", password=password, options=options))
        self.call(rpc.AuthStub, "UserGrantRole", rpc_pb2.AuthUserGrantRoleRequest(user="root", role="root"))
        self.call(rpc.AuthStub, "AuthEnable", rpc_pb2.AuthEnableRequest())


def aenix(cluster, ca=None, claim="data", size=3, **spec):
    """What the aenix operator v0.4.5 leaves behind. With `ca` it has TLS, and a root without a password."""
    old = Source(cluster.namespace, cluster.name, size)
    old.labels |= MANAGED
    spec |= {"security": cluster.lock(ca)} if ca else {}
    old.access = cluster.access
    cluster.apply(paused=True, replicas=size, **spec)  # or this operator would get there first
    volumes, mounts = _secret_volumes(**{name: name for name in ("peer", "server") if ca})
    scheme = "https" if ca else "http"
    etcd = {
        "name": "etcd",
        "image": "quay.io/coreos/etcd:v3.5.12",
        "command": ["etcd"],
        "args": [
            "--name=$(POD_NAME)",
            "--data-dir=/var/run/etcd/default.etcd",
            "--listen-metrics-urls=http://0.0.0.0:2381",
            "--listen-peer-urls=https://0.0.0.0:2380",
            f"--listen-client-urls={scheme}://0.0.0.0:2379",
            f"--initial-advertise-peer-urls={old.url('https')}",
            f"--advertise-client-urls={old.url(scheme, port=2379)}",
            *(_tls_flags("peer-", "peer") + _tls_flags("", "server") if ca else ["--peer-auto-tls"]),
            *([f"--quota-backend-bytes={int(0.95 * 2**32)}"] if claim else []),
            "--auto-compaction-retention=5m",
        ],
        "env": [_POD_NAME],
        "envFrom": [{"configMapRef": {"name": f"{old.name}-cluster-state"}}],
        "volumeMounts": [{"name": claim or "data", "mountPath": "/var/run/etcd"}, *mounts],
        **_ready("/readyz", 2381),
    }
    state = {"ETCD_INITIAL_CLUSTER": old.initial_cluster("https"), "ETCD_INITIAL_CLUSTER_STATE": "new"}
    owner = {"apiVersion": API_VERSION, "kind": "EtcdCluster", "name": old.name, "controller": True}
    pod = {"containers": [etcd], "volumes": volumes + [{"name": "data", "emptyDir": {}}] * (not claim)}
    more = [(f"{old.name}-cluster-state", state | {"ETCD_INITIAL_CLUSTER_TOKEN": old.namespace})]
    old.create(pod, claim, [owner | {"uid": cluster.get()["metadata"]["uid"]}], more)
    if ca:
        old.enable_auth()
    cluster.patch(paused=None)
    return old


def chart(namespace, signs_tokens=False):
    """Shaped like the Bitnami chart: etcd 3.5, user 1001, a root password, and a start script that joins again."""
    old = Source(namespace)
    domain = ".cluster.local"
    old.secret("old-etcd", **{"etcd-root-password": CHART_PASSWORD})
    variables = {
        "ETCD_NAME": "$(POD_NAME)",
        "ETCD_DATA_DIR": "/bitnami/etcd/data",
        "ETCD_LISTEN_CLIENT_URLS": "http://0.0.0.0:2379",
        "ETCD_LISTEN_PEER_URLS": "http://0.0.0.0:2380",
        "ETCD_ADVERTISE_CLIENT_URLS": old.url("http", port=2379, domain=domain),
        "ETCD_INITIAL_ADVERTISE_PEER_URLS": old.url("http", domain=domain),
        "ETCD_INITIAL_CLUSTER": old.initial_cluster("http", domain),
        "ROOT_PASSWORD": CHART_PASSWORD,
    }
    volumes, mounts = [], []
    if signs_tokens:
        key = rsa.generate_private_key(65537, 2048)
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()).decode()
        volumes, mounts = _secret_volumes(token=old.secret("old-etcd-jwt-token", **{"jwt-token.pem": pem}))
        variables["ETCD_AUTH_TOKEN"] = "jwt,priv-key=/pki/token/jwt-token.pem,sign-method=RS256,ttl=10m"
    etcd = {
        "name": "etcd",
        "image": get("Pod", OPERATOR)[0]["spec"]["containers"][0]["image"],  # it has both Python and etcd
        "command": ["python", "-c", Path(__file__).with_name("chart_start.py").read_text()],
        "env": [_POD_NAME, *({"name": name, "value": value} for name, value in variables.items())],
        "volumeMounts": [{"name": "data", "mountPath": "/bitnami/etcd"}, *mounts],
        **_ready("/health", 2379),
    }
    pod = {"containers": [etcd], "securityContext": {"runAsUser": 1001, "fsGroup": 1001}, "enableServiceLinks": False}
    old.create(pod | {"volumes": volumes}).enable_auth(CHART_PASSWORD)
    old.access = Access(password=CHART_PASSWORD)
    return old


def plain(namespace, ca=None, size=3, self_signed=False, persistent=True):
    """With `ca`, its peers have mutual TLS."""
    old, scheme = Source(namespace, size=size), "https" if ca or self_signed else "http"
    volumes, mounts = _secret_volumes(**{"peer": peer_secret(old, ca)} if ca else {})
    etcd = {
        "name": "server",
        "image": f"quay.io/coreos/etcd:{DEFAULT}",
        "command": [
            "etcd",
            "--name=$(POD_NAME)",
            "--data-dir=/data/etcd",
            "--listen-client-urls=http://0.0.0.0:2379",
            f"--listen-peer-urls={scheme}://0.0.0.0:2380",
            f"--advertise-client-urls={old.url('http', port=2379)}",
            f"--initial-advertise-peer-urls={old.url(scheme)}",
            f"--initial-cluster={old.initial_cluster(scheme)}",
            *(_tls_flags("peer-", "peer") if ca else ["--peer-auto-tls"] * self_signed),
        ],
        "env": [_POD_NAME],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, *mounts],
        **_ready("/readyz", 2379),
    }
    if not persistent:
        volumes.append({"name": "data", "emptyDir": {}})
    return old.create({"containers": [etcd], "volumes": volumes}, claim="data" if persistent else "")


def peer_secret(cluster, issuer, *trusted):
    domain = f"{cluster.name}-headless.{cluster.namespace}.svc"
    pair = issuer.issue("peer", [f"*.{domain}", f"*.{domain}.cluster.local"])
    return cluster.secret(f"{cluster.name}-peer", **pair.secret(*trusted or [issuer]))


class Kubeadm(Source):
    """One Pod on the host's network, with mutual TLS and the node's address in its certificate."""

    def __init__(self, namespace):
        super().__init__(namespace, "etcd-control-plane")
        ca, self.port = pki.authority("etcd-ca"), 20000 + 2 * secrets.randbelow(4000)
        addresses = get("Node", "", CONTROL_PLANE.name)["status"]["addresses"]
        ip = next(address["address"] for address in addresses if address["type"] == "InternalIP")
        names = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address(ip))])
        client = ca.issue("kube-etcd-healthcheck-client", usages=[pki.CLIENT])
        self.access, self.address = client.access(ca), pod_address({"status": {"podIP": ip}}, self.port)
        self.secret("etcd-client", **client.secret(ca))
        volumes, mounts = _secret_volumes(server=self.secret("server", **ca.issue("node", extra=[names]).secret(ca)))
        etcd = {
            "name": "etcd",
            "image": f"quay.io/coreos/etcd:{DEFAULT}",
            "command": [
                "etcd",
                "--name=control-plane",
                "--data-dir=/var/lib/etcd",
                f"--listen-client-urls=https://127.0.0.1:{self.port},https://{self.address}",
                f"--advertise-client-urls=https://{self.address}",
                f"--listen-peer-urls=http://127.0.0.1:{self.port + 1}",
                *_tls_flags("", "server"),
            ],
            "volumeMounts": [{"name": "etcd-data", "mountPath": "/var/lib/etcd"}, *mounts],
        }
        spec = {"hostNetwork": True, "containers": [etcd], "volumes": [{"name": "etcd-data", "emptyDir": {}}, *volumes]}
        metadata = {"name": self.name, "labels": {"component": "etcd", "tier": "control-plane"}}
        wait(lambda: get("ServiceAccount", namespace, "default"))
        self.kubectl("create", "-f-", input={"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        self.put("started")

    def endpoint(self, member=None):
        return Endpoint(self.address, "", self.access)
