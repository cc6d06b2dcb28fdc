"""The longest time without an acknowledged write, for clients that write through the Service every 20 ms."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
from aetcd import rpc

from benchmarks.figures import Figure, in_turns
from benchmarks.plain import Plain, voters
from benchmarks.stage import fill, namespaces
from common.etcd.channels import sync_channel
from sandbox.volumes import BOUNDED
from tests.support.node import WITHOUT_TLS, EtcdCluster, wait

CLIENTS = {"a client that keeps its connection": 2**62, "a client that connects for each write": 1}
_TIMEOUT = 5  # etcdctl's


def longest_pauses(cluster, work, timeout=_TIMEOUT):
    """One for each of CLIENTS. After an error, either connects anew."""
    endpoint, done = cluster.endpoint(), threading.Event()

    def write(per_connection):
        longest, last = 0, time.monotonic()
        while not done.wait(0.02):
            with sync_channel(endpoint) as channel, suppress(grpc.RpcError):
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
        cluster, plain = EtcdCluster(namespace).apply(security=WITHOUT_TLS), Plain(namespace).apply()
        ours, theirs = in_turns(
            rounds,
            lambda: trial(cluster, lambda: cluster.request("restart", time.time_ns())),
            lambda: trial(plain, lambda: plain.kubectl("rollout", "restart", "statefulset/plain")),
        )
    yield from _figures("a rollout", "1", ours, "`kubectl rollout restart`", theirs)


def filled(namespace, megabytes=400):
    """On tmpfs, since members that share one disk stall each other, as those on separate nodes do not."""
    cluster, claim = EtcdCluster(namespace), {"metadata": {"annotations": {BOUNDED: "true"}}}
    plain = Plain(namespace).apply(claim["metadata"])
    storage = {"volumeClaimTemplate": claim, "size": "16Gi"}
    cluster.apply(security=WITHOUT_TLS, backup={"s3": cluster.s3()}, storage=storage).settled()
    wait(lambda: voters(plain))
    fill(cluster, megabytes)
    return cluster, plain


def defrag(rounds):
    def ask(move_clients):
        cluster.patch(defrag={"moveClients": move_clients}).settled()
        before = cluster.status.get("defrag", {}).get("lastSuccessTime")
        assert cluster.finished("defrag", str(time.time_ns())).get("lastSuccessTime") != before

    with namespaces() as (namespace,):
        cluster, plain = filled(namespace)
        fill(plain, 400)
        ours, moved, theirs = in_turns(
            rounds,
            lambda: longest_pauses(cluster, lambda: ask(False)),
            lambda: longest_pauses(cluster, lambda: ask(True)),
            lambda: longest_pauses(plain, lambda: plain.etcdctl("defrag", "--cluster").check_returncode()),
        )
    yield from _figures("a defrag of 400 MB", "0.25", ours, "`etcdctl defrag --cluster`", theirs)
    yield from _figures("the same with `moveClients`", "0.25", moved, "`etcdctl defrag --cluster`", theirs)
