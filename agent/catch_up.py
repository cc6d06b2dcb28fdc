"""Lets a new learner receive the leader's snapshot before the member's own etcd starts.

A starting etcd announces itself through Raft, and serves only once it has applied that entry. If the entry reaches it
inside a snapshot, it waits 7 seconds and tries again. So this etcd is stopped after the snapshot, and the next needs
none. It only saves time: whatever becomes of it, the member's own etcd goes on from what is on the disk.
"""

import os
import re
import subprocess
import time
from pathlib import Path

from agent.volume import Volume
from backup.restore.scratch import ScratchError, binary, free_ports
from common.etcd.flags import peers_by_name
from common.gate import TLS_PATH, Permit

_PATIENCE = 3
"""For how many seconds nothing may arrive."""


def catch_up(volume: Volume, name: str, permit: Permit, tls: Path = Path(TLS_PATH)) -> None:
    own_url = permit.founders.partition(",")[0].partition("=")[2]
    try:
        command = [str(binary(permit.series, "etcd")), *_flags(volume, name, own_url, permit, tls)]
    except ScratchError:
        return
    environment = {key: value for key, value in os.environ.items() if not re.match("ETCD|(?i:.*_proxy$)", key)}
    with subprocess.Popen(command, env=environment) as etcd:
        snapshots = volume.data / "member/snap"
        seen = 0
        since = time.monotonic()
        while etcd.poll() is None and not _has_snapshot(snapshots) and time.monotonic() < since + _PATIENCE:
            received = _received(snapshots)
            if received != seen:
                seen = received
                since = time.monotonic()
            time.sleep(0.02)
        etcd.kill()  # etcd survives that at any point, and a clean stop would wait for the announcement


def _flags(volume: Volume, name: str, own_url: str, permit: Permit, tls: Path) -> list[str]:
    scheme = own_url.partition(":")[0]
    files = {"cert": "peer/tls.crt", "key": "peer/tls.key"}
    certificates = [f"--peer-{kind}-file={tls / file}" for kind, file in files.items()]
    certificates += [f"--peer-trusted-ca-file={tls / 'peer-ca/ca.crt'}", "--peer-client-cert-auth"]
    if permit.peer_name:
        certificates += [f"--{flag}={value}" for flag, value in peers_by_name(permit.series, permit.peer_name).items()]
    return [
        f"--name={name}",
        f"--data-dir={volume.data}",
        f"--initial-cluster={permit.founders}",
        "--initial-cluster-state=existing",
        f"--initial-advertise-peer-urls={own_url}",
        f"--listen-peer-urls={scheme}://0.0.0.0:{own_url.rpartition(':')[2]}",
        f"--listen-client-urls=http://127.0.0.1:{free_ports(1)[0]}",
        f"--advertise-client-urls={permit.client_url}",
        "--quota-backend-bytes=-1",  # a member that reached its quota would raise the alarm for all
        "--log-level=error",
        *(certificates if (tls / "peer").exists() else ["--peer-auto-tls"] * ("https://" in permit.founders)),
    ]


def _has_snapshot(directory: Path) -> bool:
    return any(directory.glob("*.snap")) and not any(directory.glob("*.snap.db"))


def _received(directory: Path) -> int:
    try:
        return sum(file.stat().st_size for file in directory.iterdir())
    except FileNotFoundError:
        return 0
