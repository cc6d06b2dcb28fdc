"""The nodes' daemons: their command lines and configuration files."""

import json
import resource
import secrets
import sys

from sandbox import layout
from sandbox.layout import API_CERTIFICATE, API_KEY, DNS_CACHE, KUBECONFIG, NODE_IP, STATE, Node
from sandbox.tools import programs

STORE = "http://127.0.0.1:12379"
CLIENT = f"--kubeconfig={KUBECONFIG} --kube-api-qps=500 --kube-api-burst=1000 --leader-elect=false --secure-port=0"

# These start at once. The rest wait for the API server, since they would back off for longer than it takes.
FOUNDATION = ("etcd", "kube-apiserver", "containerd", "minio")
CONTROL_PLANE = {
    "etcd": f"""etcd --data-dir={STATE}/etcd --unsafe-no-fsync --log-level=warn --listen-client-urls={STORE}
        --advertise-client-urls={STORE} --listen-peer-urls=http://127.0.0.1:12380""".split(),
    "kube-apiserver": f"""kube-apiserver --etcd-servers={STORE} --advertise-address={NODE_IP}
        --cert-dir={API_KEY.parent} --token-auth-file={STATE}/users.csv --authorization-mode=RBAC
        --service-account-key-file={API_KEY} --service-account-signing-key-file={API_KEY}
        --service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range={layout.SERVICE_RANGE}
        --kubelet-preferred-address-types=InternalIP
        --enable-admission-plugins=PodNodeSelector,PodTolerationRestriction""".split(),
    "minio": f"minio server {STATE}/minio --address={layout.S3_ADDRESS} --certs-dir={STATE}/minio-certs".split(),
    "kube-controller-manager": f"""kube-controller-manager {CLIENT} --root-ca-file={API_CERTIFICATE}
        --service-account-private-key-file={API_KEY} --flex-volume-plugin-dir={STATE}/flex""".split(),
    "kube-scheduler": f"kube-scheduler {CLIENT}".split(),
    "coredns": f"coredns -conf {STATE}/Corefile".split(),
    "volumes": [sys.executable, "-m", "sandbox.volumes"],
}
ENVIRONMENT = {
    "GOGC": "300",  # cores are scarcer than memory
    "MINIO_ROOT_USER": layout.S3_ACCESS_KEY,
    "MINIO_ROOT_PASSWORD": layout.S3_SECRET_KEY,
    "MINIO_BROWSER": "off",
    "MINIO_UPDATE": "off",
}

# Any other name does not exist, and resolvers hear so at once.
COREFILE = f"""\
cluster.local in-addr.arpa ip6.arpa {{
  bind {NODE_IP}
  kubernetes {{
    kubeconfig {KUBECONFIG} sandbox
    ttl {30 if DNS_CACHE else 1}
  }}
  {"cache 30" if DNS_CACHE else ""}
}}
. {{
  bind {NODE_IP}
  template ANY ANY {{
    rcode NXDOMAIN
  }}
}}
"""


def commands(node: Node) -> dict[str, list[str]]:
    home, zone = node.home, node.zone and f"topology.kubernetes.io/zone={node.zone}"
    return ({} if node.number else CONTROL_PLANE) | {
        "containerd": f"containerd --config={home}/containerd.toml".split(),
        # The connection table's size belongs to the machine; 0 leaves it alone.
        "kube-proxy": f"""kube-proxy --kubeconfig={KUBECONFIG} --proxy-mode=iptables --cluster-cidr={layout.POD_RANGE}
            --conntrack-max-per-core=0 --oom-score-adj=0""".split(),
        "kubelet": f"""kubelet --config={home}/kubelet.json --kubeconfig={KUBECONFIG} --root-dir={home}/kubelet
            --cert-dir={home}/kubelet/pki --node-ip={node.address} --node-labels={zone}""".split(),
    }


def configure(node: Node) -> None:
    files = {
        node.home / "kubelet.json": json.dumps(_kubelet(node)),
        node.home / "containerd.toml": _containerd(node),
        node.home / "cni/pods.conflist": json.dumps(_pod_network(node)),
    }
    if not node.number:
        token = secrets.token_hex(16)
        files |= {
            layout.TOKEN: token,
            KUBECONFIG: json.dumps(_kubeconfig(token)),
            STATE / "users.csv": f"{token},admin,admin,system:masters\n",
            STATE / "Corefile": COREFILE,
        }
        (STATE / "minio" / layout.S3_BUCKET).mkdir(parents=True)
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def _kubeconfig(token: str) -> dict[str, object]:
    cluster = {"server": layout.API_URL, "certificate-authority": str(API_CERTIFICATE)}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
        "current-context": "sandbox",
    }


def _kubelet(node: Node) -> dict[str, object]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{node.containerd}",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [NODE_IP],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "volumePluginDir": f"{node.home}/flex",
        "maxPods": 250,
        "kubeAPIQPS": 500,
        "kubeAPIBurst": 1000,
        "failSwapOn": False,
        # Images cannot be pulled again, and a full disk is the machine's business.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        # Root in a container often lacks CAP_SYS_RESOURCE, so ask for nothing that needs it.
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
    }


def _containerd(node: Node) -> str:
    return f"""\
version = 2
root = "{node.home}/containerd"
grpc.address = "{node.containerd}"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{layout.PAUSE_IMAGE}"
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "{programs().parent}/lib/cni", conf_dir = "{node.home}/cni" }}
"""


def _pod_network(node: Node) -> dict[str, object]:
    """Routed, not bridged: all traffic between Pods passes the node's firewall, with no kernel module to load."""
    addresses = {"type": "host-local", "subnet": node.pod_range, "routes": [{"dst": layout.EVERYWHERE}]}
    addresses["dataDir"] = f"{node.home}/addresses"  # after a power cut, no Pod gets the address that another had
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
