"""Where things are in the sandbox. There is one per machine, whichever checkout started it."""

from dataclasses import dataclass
from pathlib import Path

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
        return f"10.244.{16 * self.number}.1"

    @property
    def pod_range(self) -> str:
        return f"10.244.{16 * self.number}.0/20"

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
POD_RANGE = "10.244.0.0/16"
SERVICE_RANGE = "10.96.0.0/16"
API_PORT = 6443
API_URL = f"https://{NODE_IP}:{API_PORT}"
PAUSE_IMAGE = "localhost/pause:1"

S3_ADDRESS = f"{NODE_IP}:9000"
S3_BUCKET = "backups"
S3_ACCESS_KEY = "sandbox"
S3_SECRET_KEY = "sandbox-only-secret"
