"""A real kube-apiserver on a real etcd, on loopback and without root. No controller manager, no kubelet."""

import json
import os
import secrets
import ssl
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from backup.restore.scratch import free_ports
from common.api.crd import crd_yaml
from sandbox import tools


@dataclass(frozen=True)
class ApiServer:
    directory: Path
    port: int
    token: str

    @property
    def kubeconfig(self):
        return str(self.directory / "kubeconfig")

    @property
    def certificate(self):
        return str(self.directory / "apiserver.crt")

    def write_kubeconfig(self, path, url):
        cluster = {"server": url, "certificate-authority": self.certificate}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        Path(path).write_text(json.dumps(config))

    def is_ready(self):
        try:
            with closing(HTTPSConnection("127.0.0.1", self.port, timeout=30, context=self._trust())) as connection:
                connection.request("GET", "/readyz", headers={"Authorization": f"Bearer {self.token}"})
                return connection.getresponse().status == 200
        except (OSError, HTTPException):  # it has not even made its certificate, or does not listen yet
            return False

    def _trust(self):
        return ssl.create_default_context(cafile=self.certificate)

    def kubectl(self, *words, input=None, check=True):
        command = [tools.programs() / "kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory}"]
        done = subprocess.run([*command, *words], input=input, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done


@contextmanager
def api_server(directory, etcd_url=None, more_flags=""):
    """With `etcd_url` it uses that etcd instead of starting one."""
    port, store, peer = free_ports(3)
    server = ApiServer(directory, port, secrets.token_hex(16))
    server.write_kubeconfig(server.kubeconfig, f"https://127.0.0.1:{port}")
    (directory / "users.csv").write_text(f"{server.token},admin,admin,system:masters\n")
    etcd = f"""--data-dir={directory}/etcd --unsafe-no-fsync --listen-peer-urls=http://127.0.0.1:{peer}
        --listen-client-urls=http://127.0.0.1:{store} --advertise-client-urls=http://127.0.0.1:{store}"""
    key = directory / "apiserver.key"
    api = f"""--etcd-servers={etcd_url or f"http://127.0.0.1:{store}"} --bind-address=127.0.0.1 --secure-port={port}
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16
        --cert-dir={directory} --token-auth-file={directory}/users.csv --authorization-mode=RBAC
        --service-account-key-file={key} --service-account-signing-key-file={key} --service-account-issuer=test
        --disable-admission-plugins=ServiceAccount {more_flags}"""
    environment = os.environ | {"GOGC": "300"}  # cores are scarcer than memory
    with ExitStack() as stack:
        log = stack.enter_context((directory / "log").open("w"))
        programs = {tools.etcd(tools.ETCD_VERSIONS["3.6"]) / "etcd": etcd, tools.programs() / "kube-apiserver": api}
        for program, flags in list(programs.items())[bool(etcd_url) :]:
            process = subprocess.Popen([program, *flags.split()], stdout=log, stderr=log, env=environment)
            stack.enter_context(process)
            stack.callback(process.kill)
        deadline = time.monotonic() + 120
        while not server.is_ready():
            assert process.poll() is None and time.monotonic() < deadline, (directory / "log").read_text()[-3000:]
            time.sleep(0.3)
        server.kubectl("apply", "--server-side", "--filename=-", input=crd_yaml())  # its etcd may have it already
        server.kubectl("wait", "--for=jsonpath={.status.acceptedNames.kind}=EtcdCluster", "crd", "--all")
        server.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield server


def api_server_on(cluster, directory):
    """It keeps its objects in an EtcdCluster of the sandbox, and gets in by the binding."""
    cluster.write_access(directory)
    flags = f"--etcd-cafile={directory}/ca.crt --etcd-certfile={directory}/tls.crt --etcd-keyfile={directory}/tls.key"
    return api_server(directory, f"https://{cluster.endpoint().name}:2379", flags)
