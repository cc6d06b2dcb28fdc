"""The sandbox from outside: start it, run commands in it, end it."""

import fcntl
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sandbox import cgroups, layout, tools
from sandbox.cache import CACHE, CHECKOUT, digest
from sandbox.layout import CONTROL_PLANE, STATE, Node
from sandbox.shell import SandboxError, call, say

FINGERPRINT = STATE / "fingerprint"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# The groups are joined after the fork, so that the waiting parent is in none, and before the cgroup namespace is made.
LAUNCH = """
for group; do echo 0 >"$group/cgroup.procs"; done
exec unshare --net --mount --propagation=slave --cgroup --uts --ipc "$0" -m sandbox.init "$NODE"
"""


def obstacle() -> str | None:
    """Why this machine cannot run the sandbox, if it cannot."""
    if sys.platform != "linux" or not shutil.which("apt-get"):
        return "it needs Debian or Ubuntu: run this in a virtual machine"
    if os.geteuid():
        return "it needs root: run this with sudo, or in a virtual machine"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "it needs to create namespaces: run this in a virtual machine or a privileged container"
    return None


def start() -> None:
    """Leave a node running that was made from this checkout's settings."""
    sources = [(CHECKOUT / f"sandbox/{name}.py").read_text() for name in ("daemons", "init", "layout", "volumes")]
    fingerprint = digest(sources, _path(), layout.IPV6, layout.DNS_CACHE)
    if pid_of(CONTROL_PLANE) and FINGERPRINT.exists() and FINGERPRINT.read_text() == fingerprint:
        return
    stop()
    say("starting the node")
    STATE.mkdir(mode=0o700)
    boot(CONTROL_PLANE)
    FINGERPRINT.write_text(fingerprint)


def boot(node: Node) -> str:
    """Start a node's first process in new namespaces below the caller's, and return its pid."""
    (node.home / "log").mkdir(parents=True, exist_ok=True)
    groups = cgroups.create(node)
    command = ["unshare", "--pid", "--fork", "--kill-child", "sh", "-ec", LAUNCH, sys.executable, *map(str, groups)]
    variables = {"PATH": f"{_path()}:{SYSTEM_PATH}", "PYTHONPATH": str(CHECKOUT), "XDG_CACHE_HOME": str(CACHE.parent)}
    variables |= {"KUBERNETES": tools.KUBERNETES, "IPV6": "1" * layout.IPV6, "DNS_CACHE": str(int(layout.DNS_CACHE))}
    with (node.home / "log/init.log").open("w") as log:
        init = subprocess.Popen(
            command,
            cwd="/",
            env=variables | {"HOME": str(node.home), "NODE": str(node.number)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            umask=0o022,
        )
    wait(node.name, lambda: pid_of(node) or init.poll() is not None)
    if not (pid := pid_of(node)):
        raise SandboxError(f"{node.name} did not start:\n{(node.home / 'log/init.log').read_text()}")
    return pid


def stop() -> None:
    """Every mount and device lives in the namespaces, which end with their processes."""
    cgroups.remove(CONTROL_PLANE)
    if STATE.exists():
        shutil.rmtree(STATE)


def enter(*command: object) -> list[str]:
    """The command line that runs `command` inside, in the current directory."""
    words = [str(word) for word in command]
    if layout.INSIDE.exists():
        return words
    if not (pid := pid_of(CONTROL_PLANE)):
        raise SandboxError("not running: start it with `make up`")
    # nsenter's own --wd would keep the directory of the machine's mount namespace, where getcwd() fails.
    return ["nsenter", f"--target={pid}", "--net", "--mount", "--pid", "--uts", "env", f"--chdir={Path.cwd()}", *words]


def environment() -> dict[str, str]:
    # A proxy is out of reach in there, and the user's own cloud login must not mix with the sandbox's keys.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith(("AWS_", "HELM_"))
    }
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}:{_path()}:{os.environ['PATH']}",
        "KUBECONFIG": str(layout.KUBECONFIG),
        "CONTAINERD_ADDRESS": str(CONTROL_PLANE.containerd),
        "KUBECACHEDIR": str(STATE / "kubectl"),
        "SANDBOX_STATE": str(STATE),
        "S3_ENDPOINT": f"http://{layout.S3_ADDRESS}",
        "AWS_ACCESS_KEY_ID": layout.S3_ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": layout.S3_SECRET_KEY,
        "AWS_EC2_METADATA_DISABLED": "true",
        "ETCD_OPERATOR_BINARIES": str(tools.etcd_home()),
    }


def run(*command: object, **options: Any) -> str:
    return call(*enter(*command), env=environment(), **options)


def wait(what: str, done: Callable[[], object], seconds: float = 600) -> None:
    """Poll until `done` returns something true. A command that fails means not yet."""
    deadline, failure = time.monotonic() + seconds, ""
    while (asked := time.monotonic()) < deadline:
        try:
            if done():
                return
        except SandboxError as error:
            failure = f"\n{error}"
        time.sleep(max(0.3, 4 * (time.monotonic() - asked)))  # polling must leave the processor to the work
    raise SandboxError(f"gave up waiting for {what}; the logs are in {STATE / 'log'}{failure}")


def pid_of(node: Node) -> str | None:
    """The first process, if it lives. Its lock says so, where a number alone could have been reused."""
    try:
        with node.init.open() as record:
            try:
                fcntl.flock(record, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return record.read().strip()
    except FileNotFoundError:
        pass
    return None


def _path() -> str:
    return f"{tools.programs()}:{tools.debian()}:{tools.etcd(tools.ETCD_VERSIONS['3.6'])}"
