"""How long a restore takes, and for how much of that no write is acknowledged."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.request import urlretrieve

import grpc
from aetcd import rpc

from benchmarks.figures import Figure, in_turns, seconds
from benchmarks.pauses import filled, longest_pauses
from benchmarks.stage import fill, namespaces
from common.etcd.channels import sync_channel
from sandbox.layout import DNS_CACHE
from tests.support.backups import sandbox_location
from tests.support.node import EtcdCluster, wait

FLOOR = "download, `etcdutl`, a plain start"
_PROBE_TIMEOUT = 0.5  # so that a write that hangs does not hide the end of a downtime


def _by_operator(cluster, backup):
    """The downtime, and the time from the request until a write is acknowledged again."""

    def ask():
        assert cluster.finished("restore", f"{backup['lastName']}#{time.time_ns()}")["phase"] == "Succeeded"

    started = time.monotonic()
    times = min(longest_pauses(cluster, ask, _PROBE_TIMEOUT)), time.monotonic() - started
    wait(lambda: cluster.settled().status["backup"]["lastRevision"] > cluster.status["restore"]["revision"])
    return times


def by_hand(cluster, plain):
    """The seconds in which a script starts the plain members on the cluster's newest backup."""

    def build(member):
        packed, data = volumes[member] / "db.zst", volumes[member] / "etcd"
        urlretrieve(url, packed)
        subprocess.run(["zstd", "-qdf", "--rm", packed], check=True)
        flags = f"""--name={member} --initial-cluster={plain.founders}
            --initial-advertise-peer-urls={plain.url(member, 2380)}"""
        command = ["etcdutl", "snapshot", "restore", packed.with_suffix(""), f"--data-dir={data}", *flags.split()]
        subprocess.run(command, check=True, capture_output=True)

    def serves():
        with sync_channel(plain.endpoint()) as channel, suppress(grpc.RpcError):
            return rpc.KVStub(channel).Put(rpc.PutRequest(key=b"pulse"), timeout=_PROBE_TIMEOUT)
        return None

    def start():
        with ThreadPoolExecutor() as pool:
            list(pool.map(build, plain.members))
        plain.kubectl("scale", "statefulset/plain", "--replicas=3")
        wait(serves, pause=0.02)

    key = cluster.status["backup"]["lastKey"]
    url = sandbox_location(cluster).store.confined_to(key).presign(key)
    volumes = {member: plain.volume(member) for member in plain.members}
    plain.kubectl("scale", "statefulset/plain", "--replicas=0")
    wait(lambda: not plain.pods())
    for volume in volumes.values():
        shutil.rmtree(volume / "etcd")
    time.sleep(30 if DNS_CACHE else 0)  # or the members would dial their old addresses, and flatter the operator
    return seconds(start)


def restore(rounds):
    with namespaces() as (namespace,):
        cluster, plain = filled(namespace)
        backup = cluster.finished("backup", "now")
        ours, floor = in_turns(rounds, lambda: _by_operator(cluster, backup), lambda: by_hand(cluster, plain))
    downtimes, totals = zip(*ours, strict=True)
    yield Figure("Downtime of a 400 MB restore", "s", "0.6", downtimes, FLOOR, floor)
    yield Figure("That restore, from its request to serving", "s", "2", totals, FLOOR, floor)


def sizes(rounds):
    """One member, on a disk: three of 2 GB would measure how long two cores take to load them all."""

    def downtimes(megabytes):
        with namespaces() as (namespace,):
            cluster = EtcdCluster(namespace)
            fill(cluster.apply(replicas=1, backup={"s3": cluster.s3()}, storage={"size": "16Gi"}).settled(), megabytes)
            backup = cluster.finished("backup", "now")
            return [_by_operator(cluster, backup)[0] for _ in range(rounds)]

    yield Figure("Downtime of a 2 GB restore of one member", "s", "1.5", downtimes(2000), "at 20 MB", downtimes(20))
