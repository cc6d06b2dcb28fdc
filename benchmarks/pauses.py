"""The longest time without an acknowledged write, for clients that write through the Service every 20 ms."""

import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.request import urlretrieve

import grpc
from aetcd import rpc

from benchmarks.figures import Figure, in_turns, seconds
from benchmarks.plain import Plain, voters
from benchmarks.stage import fill, namespaces
from sandbox.volumes import BOUNDED
from tests.support.backups import sandbox_location
from tests.support.node import EtcdCluster, wait

CLIENTS = {"a client that keeps its connection": 2**62, "a client that connects for each write": 1}
_TIMEOUT = 5  # etcdctl's
_PROBE_TIMEOUT = 0.5  # so that a write that hangs does not hide the end of a downtime


def longest_pauses(cluster, work, timeout=_TIMEOUT):
    """One for each of CLIENTS. After an error, either connects anew."""
    endpoint, done = cluster.endpoint(), threading.Event()

    def write(per_connection):
        longest, last = 0, time.monotonic()
        while not done.wait(0.02):
            with endpoint.sync_channel() as channel, suppress(grpc.RpcError):
                for number in range(per_connection):
                    if number and done.wait(0.02):
                        break
                    rpc.KVStub(channel).Put(rpc.PutRequest(key=b"pulse"), timeout=timeout)
                    longest, last = max(longest, time.monotonic() - last), time.monotonic()
        return max(longest, time.monotonic() - last)

    with ThreadPoolExecutor() as pool:
        pauses = pool.map(write, CLIENTS.values())
        try:
            work()
            cluster.put("served")
        finally:
            done.set()
        return list(pauses)


def _figures(during, target, ours, floor, theirs):
    for client, *samples in zip(CLIENTS, zip(*ours, strict=True), zip(*theirs, strict=True), strict=True):
        yield Figure(f"Longest pause in {during}, {client}", "s", target, samples[0], floor, samples[1])


def rollout(rounds):
    def trial(cluster, restart):
        wait(lambda: voters(cluster))
        old = set(cluster.pod_uids().values())

        def roll():
            restart()
            wait(lambda: not old & set(cluster.pod_uids().values()) and voters(cluster))

        return longest_pauses(cluster, roll)

    with namespaces() as (namespace,):
        cluster, plain = EtcdCluster(namespace).apply(), Plain(namespace).apply()
        ours, theirs = in_turns(
            rounds,
            lambda: trial(cluster, lambda: cluster.request("restart", time.time_ns())),
            lambda: trial(plain, lambda: plain.kubectl("rollout", "restart", "statefulset/plain")),
        )
    yield from _figures("a rollout", "1", ours, "`kubectl rollout restart`", theirs)


def _filled(namespace):
    """On tmpfs, since members that share one disk stall each other, as those on separate nodes do not."""
    cluster, claim = EtcdCluster(namespace), {"metadata": {"annotations": {BOUNDED: "true"}}}
    plain = Plain(namespace).apply(claim["metadata"])
    cluster.apply(backup={"s3": cluster.s3()}, storage={"volumeClaimTemplate": claim}).settled()
    wait(lambda: voters(plain))
    fill(cluster, 400)
    return cluster, plain


def defrag(rounds):
    def ask():
        before = cluster.status.get("defrag", {}).get("lastSuccessTime")
        assert cluster.finished("defrag", str(time.time_ns())).get("lastSuccessTime") != before

    with namespaces() as (namespace,):
        cluster, plain = _filled(namespace)
        fill(plain, 400)
        ours, theirs = in_turns(
            rounds,
            lambda: longest_pauses(cluster, ask),
            lambda: longest_pauses(plain, lambda: plain.etcdctl("defrag", "--cluster").check_returncode()),
        )
    yield from _figures("a defrag of 400 MB", "0.2", ours, "`etcdctl defrag --cluster`", theirs)


def restore(rounds):
    def by_operator():
        def ask():
            assert cluster.finished("restore", f"{backup['lastName']}#{time.time_ns()}")["phase"] == "Succeeded"

        downtime = min(longest_pauses(cluster, ask, _PROBE_TIMEOUT))
        wait(lambda: cluster.settled().status["backup"]["lastRevision"] > cluster.status["restore"]["revision"])
        return downtime

    def build(member):
        packed, data = volumes[member] / "db.zst", volumes[member] / "etcd"
        urlretrieve(sandbox_location(cluster).store.presign(backup["lastKey"]), packed)
        subprocess.run(["zstd", "-qdf", "--rm", packed], check=True)
        flags = f"""--name={member} --initial-cluster={plain.founders}
            --initial-advertise-peer-urls={plain.url(member, 2380)}"""
        command = ["etcdutl", "snapshot", "restore", packed.with_suffix(""), f"--data-dir={data}", *flags.split()]
        subprocess.run(command, check=True, capture_output=True)

    def serves():
        with plain.endpoint().sync_channel() as channel, suppress(grpc.RpcError):
            return rpc.KVStub(channel).Put(rpc.PutRequest(key=b"pulse"), timeout=_PROBE_TIMEOUT)
        return None

    def start():
        with ThreadPoolExecutor() as pool:
            list(pool.map(build, plain.members))
        plain.kubectl("scale", "statefulset/plain", "--replicas=3")
        wait(serves, pause=0.02)

    def by_hand():
        plain.kubectl("scale", "statefulset/plain", "--replicas=0")
        wait(lambda: not plain.pods())
        for volume in volumes.values():
            shutil.rmtree(volume / "etcd")
        return seconds(start)

    with namespaces() as (namespace,):
        cluster, plain = _filled(namespace)
        backup, volumes = cluster.finished("backup", "now"), {member: plain.volume(member) for member in plain.members}
        ours, floor = in_turns(rounds, by_operator, by_hand)
    yield Figure("Downtime of a 400 MB restore", "s", "1.5", ours, "download, `etcdutl`, a plain start", floor)
