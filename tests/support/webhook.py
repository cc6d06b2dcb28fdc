"""Admission webhooks in the sandbox, which do to every new Pod what policy engines, injectors and OpenShift do."""

import base64
import json
import ssl
import tempfile
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sandbox import registry
from sandbox.layout import CONTROL_PLANE
from tests.support import pki
from tests.support.node import kubectl, wait

MIRROR = "mirror.test"
SIDECAR = {
    "name": "sidecar",
    "image": "localhost/busybox:1",
    "command": ["sh", "-c", "trap exit TERM; sleep inf & wait"],
    "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "100m", "memory": "32Mi"}},
    "securityContext": {
        "runAsNonRoot": True,
        "runAsUser": 1337,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}


@contextmanager
def mutating_webhook(namespace, nodes):
    """In this namespace, each new Pod gets a sidecar that never ends, and each image a mirror and a digest.

    The sidecar comes first, as Linkerd's does. Yields the list of the Pods that were admitted, as they were made.
    `nodes` are those where the Pods may run. Waiting for any other could outlast the API server's patience.
    """
    admitted, lock = [], threading.Lock()

    @cache
    def mirrored(image):
        """The nodes cannot pull, so they are given the image under its new name."""
        listed = registry.ctr(CONTROL_PLANE, "images", "list", f"name=={image}").splitlines()[1:]
        if not listed:
            return f"{MIRROR}/{namespace}/{image}"
        digest = listed[0].split()[2]
        registry.alias(image, f"{MIRROR}/{namespace}/{image.rpartition(':')[0]}@{digest}", nodes)
        return f"{MIRROR}/{namespace}/{image}@{digest}"

    def mutate(request):
        pod = request["object"]
        spec = pod["spec"]
        spec["containers"].insert(0, dict(SIDECAR))
        with lock:
            for container in (*spec["containers"], *spec.get("initContainers", ())):
                container["image"] = mirrored(container["image"])
        if not request["dryRun"]:
            admitted.append(pod)
        return [{"op": "replace", "path": "/spec", "value": spec}]

    with _admission(namespace, mutate, MIRROR):
        yield admitted


class Denied(Exception):
    pass


@contextmanager
def restricted_v2(namespace, first=1000620000):
    """OpenShift's default constraint, as far as it exceeds Pod Security's `restricted`. Yields the admitted Pods.

    The rules are those under "About pre-allocated security context constraints values" in its manual.
    """
    admitted = []

    def mutate(request):
        spec = request["object"]["spec"]
        own = spec["securityContext"] = {"runAsUser": first, "fsGroup": first} | spec.get("securityContext", {})
        containers = (*spec["containers"], *spec.get("initContainers", ()))
        for context in (own, *(container.get("securityContext", {}) for container in containers)):
            if not first <= context.get("runAsUser", first) < first + 10000 or context.get("fsGroup", first) != first:
                raise Denied(f"unable to validate against any security context constraint: {context}")
        admitted.extend([request["object"]] * (not request["dryRun"]))
        return [{"op": "replace", "path": "/spec", "value": spec}]

    ranges = (f"openshift.io/sa.scc.{name}={first}/10000" for name in ("uid-range", "supplemental-groups"))
    kubectl("annotate", "namespace", namespace, *ranges)
    with _admission(namespace, mutate, "security context constraint"):
        yield admitted


@contextmanager
def _admission(namespace, mutate, sign):
    """`sign` is in the API server's answer once it calls the webhook."""

    def is_called():
        probe = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}}
        probe["spec"] = {"containers": [SIDECAR | {"name": "probe"}]}
        return sign in kubectl("-n", namespace, "create", "--dry-run=server", "-oyaml", "-f-", input=probe, check=False)

    ca = pki.authority("webhook")
    with _serving(mutate, ca.issue("webhook", ["localhost"])) as port:
        configuration = _configuration(namespace, f"https://localhost:{port}", ca)
        kubectl("create", "-f-", input=configuration)
        try:
            wait(is_called)
            yield
        finally:
            kubectl("delete", "-f-", input=configuration)


def _configuration(namespace, url, ca):
    webhook = {
        "name": f"pods.{MIRROR}",
        "clientConfig": {"url": url, "caBundle": base64.b64encode(ca.crt.encode()).decode()},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 30,
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": namespace},
        "webhooks": [webhook],
    }


@contextmanager
def _serving(mutate, pair):
    """Yields a port on loopback, which the tests share with the API server."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            try:
                patch = base64.b64encode(json.dumps(mutate(request)).encode()).decode()
                response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
            except Denied as denial:
                response = {"uid": request["uid"], "allowed": False, "status": {"message": str(denial)}}
            body = json.dumps(review | {"response": response}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as directory:
        (file := Path(directory, "pair.pem")).write_text(pair.crt + pair.key)
        context.load_cert_chain(file)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
