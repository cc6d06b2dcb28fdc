"""Where things are in the sandbox. There is one per machine, whichever checkout started it."""

import os
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path

IPV6 = bool(os.environ.get("IPV6"))
DNS_CACHE = os.environ.get("DNS_CACHE") != "0"
"""For 30 seconds, as kubeadm long had it. It holds up members that dial a Pod which was just made again."""
"""Nodes, Pods and Services then have no IPv4 address."""
STATE = Path("/var/cache/etcd-operator-sandbox")
KUBECONFIG = STATE / "kubeconfig"
TOKEN = STATE / "token"
# The API server makes both itself. The certificate's file also holds its issuer.
API_CERTIFICATE = STATE / "pki/apiserver.crt"
API_KEY = STATE / "pki/apiserver.key"
# Exists only in the sandbox's own mount namespace.
INSIDE = Path("/run/etcd-operator-sandbox")


@dataclass(frozen=True)
class Node:
    """Number 0 runs the control plane. The others are workers, whose namespaces lie inside its own."""

    number: int

    @property
    def name(self) -> str:
        return f"node-{self.number}" if self.number else "node"

    @property
    def address(self) -> str:
        return str(ip_network(self.pod_range)[1])

    @property
    def pod_range(self) -> str:
        return f"fd00:244:0:{self.number}::/64" if IPV6 else f"10.244.{16 * self.number}.0/20"

    @property
    def zone(self) -> str:
        return "abc"[(self.number - 1) % 3] if self.number else ""

    @property
    def home(self) -> Path:
        """Its disk."""
        return STATE / "nodes" / self.name if self.number else STATE

    @property
    def init(self) -> Path:
        """Holds the pid of its first process, as its starter sees it. That process keeps the file locked."""
        return self.home / "init"

    @property
    def containerd(self) -> Path:
        return self.home / "containerd.sock"


CONTROL_PLANE = Node(0)
WORKERS = {node.name: node for node in map(Node, range(1, 16))}
CONTROL_PLANE_TAINT = "node-role.kubernetes.io/control-plane"
NODE_IP = CONTROL_PLANE.address
NODE_HOST = f"[{NODE_IP}]" if IPV6 else NODE_IP
POD_RANGE = "fd00:244::/48" if IPV6 else "10.244.0.0/16"
SERVICE_RANGE = "fd00:96::/112" if IPV6 else "10.96.0.0/16"
EVERYWHERE = "::/0" if IPV6 else "0.0.0.0/0"
API_PORT = 6443
API_URL = f"https://{NODE_HOST}:{API_PORT}"
PAUSE_IMAGE = "localhost/pause:1"

S3_ADDRESS = f"{NODE_HOST}:9000"
S3_BUCKET = "backups"
S3_ACCESS_KEY = "sandbox"
S3_SECRET_KEY = "sandbox-only-secret"
