"""The plugin gets into a real API server wherever kubectl does."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox import tools
from tests.support.plugin import plugin, plugin_json

_ANSWER = """echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
    "status": {"token": "'"$token"'"}}'"""


@pytest.fixture(autouse=True)
def kubectl(monkeypatch):
    monkeypatch.setenv("PATH", f"{tools.programs()}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
async def kubeconfig(apiserver, namespace, create_cluster, tmp_path):
    """Takes a login: a shell script that sets $token."""
    await create_cluster()

    def write(login, mode="Never"):
        config = json.loads(Path(apiserver.kubeconfig).read_text())
        command = {"command": "sh", "args": ["-c", f"{login}\n{_ANSWER}"], "interactiveMode": mode}
        config["users"][0]["user"] = {"exec": {"apiVersion": "client.authentication.k8s.io/v1"} | command}
        config["contexts"][0]["context"]["namespace"] = namespace
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return f"--kubeconfig={tmp_path}/kubeconfig"

    return write


def test_a_login_that_has_expired_is_renewed(kubeconfig, apiserver, tmp_path):
    login = f"token=expired; [ -e {tmp_path}/used ] && token={apiserver.token}; touch {tmp_path}/used"
    assert plugin_json("defrag", "main", "--no-wait", kubeconfig(login))["request"]


@pytest.mark.long
def test_a_login_that_prompts_is_seen_and_asked_once(kubeconfig, apiserver):
    login = kubeconfig("printf 'Your code: ' >&2; read token", mode="Always")
    terminal, device = pty.openpty()
    command = [Path(sys.executable).with_name("kubectl-etcd"), "status", "main", login]
    with subprocess.Popen(command, stdin=device, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stderr.read(11) == b"Your code: "
        os.write(terminal, f"{apiserver.token}\n".encode())
        output, remarks = process.communicate()
    os.close(terminal)
    os.close(device)
    assert process.returncode == 0 and b"main" in output and b"Your code" not in remarks


def test_what_keeps_kubectl_out_is_named(kubeconfig, capfd, monkeypatch, tmp_path):
    failing = kubeconfig("echo the directory is down >&2; exit 1")
    assert "getting credentials" in plugin("status", "main", failing, code=1).stderr
    assert "the directory is down" in capfd.readouterr().err
    assert "no context 'prod'" in plugin("status", "main", failing, "--context=prod", code=1).stderr
    assert "absent" in plugin("status", "main", f"--kubeconfig={tmp_path}/absent", code=1).stderr
    monkeypatch.setenv("PATH", "")
    assert "kubectl is not on the PATH" in plugin("status", "main", failing, code=1).stderr
