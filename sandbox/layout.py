"""Where things are in the sandbox. There is one per machine, whichever checkout started it."""

from pathlib import Path

STATE = Path("/var/cache/etcd-operator-sandbox")
KUBECONFIG = STATE / "kubeconfig"
TOKEN = STATE / "token"
# The API server makes both itself. The certificate's file also holds its issuer.
API_CERTIFICATE = STATE / "pki/apiserver.crt"
API_KEY = STATE / "pki/apiserver.key"
# Holds the machine's pid for the sandbox's first process, which keeps it locked for as long as it lives.
INIT = STATE / "init"
# Exists only in the sandbox's own mount namespace.
INSIDE = Path("/run/etcd-operator-sandbox")

NODE = "node"
NODE_IP = "10.244.0.1"
POD_RANGE = "10.244.0.0/16"
SERVICE_RANGE = "10.96.0.0/16"
API_URL = f"https://{NODE_IP}:6443"
PAUSE_IMAGE = "localhost/pause:1"

S3_ADDRESS = f"{NODE_IP}:9000"
S3_BUCKET = "backups"
S3_ACCESS_KEY = "sandbox"
S3_SECRET_KEY = "sandbox-only-secret"
