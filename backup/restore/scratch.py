"""A private, short-lived etcd on loopback. Only etcd itself can tell whether a data directory works."""

import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from common.errors import PermanentError
from common.etcd.logs import corruption_in, message_of

NAME = "scratch"
START_TIMEOUT = 900  # etcd indexes every key before it serves, which takes minutes on a large database


class ScratchError(PermanentError):
    """etcd or etcdutl refused the data. The message quotes its reason."""

    @property
    def no_vote(self) -> bool:
        """The data is a learner's or a removed member's, on which --force-new-cluster panics."""
        return "removed all voters" in str(self)

    @property
    def blames_the_data(self) -> bool:
        return self.no_vote or bool(corruption_in(str(self)))


def binary(minor: str, name: str) -> Path:
    path = Path(os.environ.get("ETCD_OPERATOR_BINARIES") or "/opt/etcd") / minor / name
    if not path.exists():
        raise ScratchError(f"this image has no {name} {minor} (looked for {path})")
    return path


def restore(minor: str, snapshot: Path, data_dir: Path) -> None:
    """Turn a snapshot file into a one-member data directory."""
    membership = f"--name={NAME}", f"--initial-cluster={NAME}=http://localhost:2380"
    etcdutl(minor, "snapshot", "restore", snapshot, f"--data-dir={data_dir}", *membership)


def etcdutl(minor: str, *arguments: str | Path) -> None:
    command = [binary(minor, "etcdutl"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=_environment())
    if done.returncode:
        raise ScratchError(f"etcdutl {minor} cannot restore the snapshot: {_cause(done.stderr, done.returncode)}")


@contextmanager
def scratch_etcd(minor: str, data_dir: Path, *flags: str) -> Iterator[str]:
    """Run etcd on `data_dir` until it serves, yield its host:port, and stop it cleanly. Later flags win."""
    client, peer = (f"127.0.0.1:{port}" for port in free_ports(2))
    command = [
        str(binary(minor, "etcd")),
        f"--name={NAME}",
        f"--data-dir={data_dir}",
        f"--listen-client-urls=http://{client}",
        f"--advertise-client-urls=http://{client}",
        f"--listen-peer-urls=http://{peer}",
        f"--quota-backend-bytes={_quota(data_dir)}",
        "--heartbeat-interval=10",
        "--election-timeout=100",
        "--log-level=warn",
        *flags,
    ]
    with (
        # The log lies beside the data because the root file system may be read-only.
        tempfile.TemporaryFile("w+", dir=data_dir.parent, errors="replace") as log,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices,
    ):

        def failure(what: str) -> ScratchError:
            log.seek(0)
            return ScratchError(f"etcd {minor} {what}: {_cause(log.read(), process.returncode)}")

        # etcd serves before it handles SIGTERM. Stopped in between, it leaves its last writes out of the database file.
        # Its notice to systemd comes after both.
        notices.bind("")
        environment = _environment() | {"NOTIFY_SOCKET": f"@{notices.getsockname()[1:].decode()}"}
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        try:
            deadline = time.monotonic() + START_TIMEOUT
            while not (_has_message(notices) and _serves(client)):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise failure("does not start on this data")
                time.sleep(0.02)
            yield client
        finally:
            _stop(process)
        if process.returncode not in (0, -signal.SIGTERM):
            raise failure("did not stop cleanly")


def _has_message(receiver: socket.socket) -> bool:
    poll = select.poll()
    poll.register(receiver, select.POLLIN)
    return bool(poll.poll(0))


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(60)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _quota(data_dir: Path) -> int:
    """Room for the database and all of its log. etcd maps its whole quota, and some kernels have 39 address bits."""
    return 2**31 + 2 * sum(file.stat().st_size for file in data_dir.glob("member/*/*"))


def free_ports(count: int) -> list[int]:
    return [_reserve_port() for _ in range(count)]


def _reserve_port() -> int:
    """A closed connection keeps the port in TIME_WAIT. For a minute, only a server that names the port can get it."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])


def _environment() -> dict[str, str]:
    """etcd reads ETCD_* as flags, and a member's settings are not for this one.

    It also dials the peers in its data, even with --force-new-cluster, and those may belong to a live cluster.
    Its peer transport obeys the proxy variables, so a proxy that cannot exist keeps it from reaching them.
    """
    kept = {name: value for name, value in os.environ.items() if not re.match("ETCD|(?i:no_proxy$)", name)}
    return kept | dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), "http://127.0.0.1:0")


def _serves(address: str) -> bool:
    """The read is linearizable, so success also means that the whole log has been applied."""
    connection = HTTPConnection(address, timeout=5)
    try:
        connection.request("GET", "/health?exclude=NOSPACE&exclude=CORRUPT")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def _cause(log: str, exit_code: int | None) -> str:
    if exit_code == -signal.SIGKILL:
        return "it was killed, probably for lack of memory; raise the limit in spec.podTemplate or jobPodTemplate"
    lines = [line for line in log.splitlines() if line.strip()] or ["it logged nothing"]
    signs = ('"level":"fatal"', '"level":"panic"', "panic:", "Error:", "flag provided")
    line = next((line for line in lines if any(sign in line for sign in signs)), lines[-1])
    return message_of(line)[:500]
