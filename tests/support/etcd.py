"""Real etcd processes on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import grpc
from aetcd import rpc

from backup.restore.scratch import free_ports
from common.etcd.channels import sync_channel
from common.etcd.endpoint import Endpoint
from sandbox import tools
from tests.support.waiting import eventually


class Member:
    """One process, with a blocking stub for each service: `kv`, `leases`, `auth`, `maintenance` and `cluster`."""

    def __init__(self, directory, name, version, ports):
        self.name, self.data_dir, self.log = name, directory / name, directory / f"{name}.log"
        self.binaries = tools.etcd(tools.ETCD_VERSIONS.get(version, version))
        self.address, self.peer_url = f"127.0.0.1:{ports[0]}", f"http://127.0.0.1:{ports[1]}"
        self.endpoint = Endpoint(self.address)
        self.channel = sync_channel(self.endpoint)
        self.kv, self.leases, self.auth = (
            rpc.KVStub(self.channel),
            rpc.LeaseStub(self.channel),
            rpc.AuthStub(self.channel),
        )
        self.maintenance = rpc.MaintenanceStub(self.channel)
        self.flags, self.process = [], None

    def start(self):
        command = [
            self.binaries / "etcd",
            f"--name={self.name}",
            f"--data-dir={self.data_dir}",
            f"--listen-client-urls=http://{self.address}",
            f"--advertise-client-urls=http://{self.address}",
            f"--listen-peer-urls={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            f"--initial-cluster={self.name}={self.peer_url}",
            "--unsafe-no-fsync",
            "--bcrypt-cost=4",
            *self.flags,
        ]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ETCD")}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def restore(self, snapshot, initial):
        own = [f"--name={self.name}", f"--data-dir={self.data_dir}", f"--initial-advertise-peer-urls={self.peer_url}"]
        subprocess.run([self.binaries / "etcdutl", "snapshot", "restore", snapshot, initial, *own], check=True)

    def serves(self):
        assert self.process.poll() is None, self.log.read_text()[-2000:]
        try:
            return bool(self.kv.Range(rpc.RangeRequest(key=b"health"), timeout=2))
        except grpc.RpcError as error:
            return "user name is empty" in error.details()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def halt(self, signal):
        """Returns once it is dead or frozen. Until then a leader may still answer, and swallow the next write."""
        self.process.send_signal(signal)
        os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)

    def copy_volume(self):
        """As a CSI snapshot would. Returns the function that puts the copy back."""
        copy = Path(tempfile.mkdtemp(dir=self.data_dir.parent), "copy")
        self.restart(lambda: shutil.copytree(self.data_dir, copy))
        return lambda: self.restart(lambda: (shutil.rmtree(self.data_dir), shutil.copytree(copy, self.data_dir)))

    def restart(self, meanwhile=lambda: None):
        self.kill()
        meanwhile()
        self.start()
        eventually(self.serves)

    def lose_quorum(self, login=()):
        """A lone member gets a second voter, which never starts."""
        never = rpc.MemberAddRequest(peerURLs=[f"http://127.0.0.1:{free_ports(1)[0]}"])
        rpc.ClusterStub(self.channel).MemberAdd(never, metadata=login)
        eventually(lambda: not self.maintenance.Status(rpc.StatusRequest(), metadata=login).leader)

    def put(self, key, value=b"", lease=0):
        return self.kv.Put(rpc.PutRequest(key=key, value=value, lease=lease)).header.revision

    def delete(self, key, end=b""):
        return self.kv.DeleteRange(rpc.DeleteRangeRequest(key=key, range_end=end)).header.revision

    def compact(self, revision):
        self.kv.Compact(rpc.CompactionRequest(revision=revision, physical=True))

    def revision(self):
        return self.kv.Range(rpc.RangeRequest(key=b"health")).header.revision

    def contents(self, revision=0):
        """Every key with its value, version, revisions and lease."""
        return list(self.kv.Range(rpc.RangeRequest(key=b"\0", range_end=b"\0", revision=revision)).kvs)


@contextmanager
def closed_member(directory, version, secret, snapshot=None):
    """A lone member that asks for a certificate. It has started, and may not serve yet."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in secret.items():
        (directory / name).write_text(text)
    member = Member(directory, "m", version, free_ports(2))
    member.channel.close()
    if snapshot:
        member.restore(snapshot, f"--initial-cluster={member.name}={member.peer_url}")
    member.flags = [f"--{kind}-client-urls=https://{member.address}" for kind in ("listen", "advertise")]
    member.flags += [f"--cert-file={directory}/tls.crt", f"--key-file={directory}/tls.key", "--client-cert-auth"]
    member.flags += [f"--trusted-ca-file={directory}/ca.crt", "--heartbeat-interval=10", "--election-timeout=100"]
    member.start()
    try:
        yield member
    finally:
        member.kill()


@contextmanager
def etcd_cluster(directory, version="3.6", size=1, flags=(), snapshot=None):
    """A list of members that serve. `version` is a minor or a release; `snapshot` is a file to start from."""
    directory.mkdir(parents=True, exist_ok=True)
    ports = free_ports(2 * size)
    members = [Member(directory, f"m{n}", version, ports[2 * n : 2 * n + 2]) for n in range(size)]
    initial = "--initial-cluster=" + ",".join(f"{member.name}={member.peer_url}" for member in members)
    # A lone member cannot lose an election, so it need not be patient.
    timing = ("--heartbeat-interval=10", "--election-timeout=100") if size == 1 else ()
    try:
        for member in members:
            if snapshot:
                member.restore(snapshot, initial)
            member.flags = [initial, *timing, *flags]
            member.start()
        for member in members:
            eventually(member.serves)
        yield members
    finally:
        for member in members:
            member.channel.close()
            if member.process:
                member.kill()
