"""How long members take to come, and to come back."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from aetcd import rpc

from benchmarks.figures import Figure, in_turns, seconds
from benchmarks.plain import Plain, voters
from benchmarks.stage import namespaces
from common.etcd.channels import sync_channel
from tests.support.node import WITHOUT_TLS, EtcdCluster, wait

_PEERS_SETTLE = 6  # etcd refuses a change of membership until its peers have been connected for 5 s
_LONG_LOG = 16_000  # past a first snapshot, after which the leader no longer has its whole log to send


def _birth(kind, **spec):
    with namespaces() as (namespace,):
        cluster = kind(namespace)
        return seconds(lambda: cluster.apply(**spec) and wait(lambda: voters(cluster)))


def birth(rounds):
    ours, floor = in_turns(rounds, partial(_birth, EtcdCluster, security=WITHOUT_TLS), partial(_birth, Plain))
    yield Figure("Apply to three ready members", "s", "1.75", ours, "a plain StatefulSet", floor)


def closed(rounds):
    ours, floor = in_turns(rounds, partial(_birth, EtcdCluster), partial(_birth, EtcdCluster, security=WITHOUT_TLS))
    yield Figure("Apply to three ready members of a closed cluster", "s", "1.15", ours, "with TLS off", floor)


def growth(rounds):
    def trial(kind, grow, **spec):
        with namespaces() as (namespace,):
            cluster = kind(namespace).apply(**spec)
            wait(lambda: voters(cluster))
            time.sleep(_PEERS_SETTLE)
            return seconds(lambda: (grow(cluster), wait(lambda: voters(cluster, 5))))

    def by_script(plain):
        for size in (4, 5):
            plain.add(f"plain-{size - 1}", partial(plain.kubectl, "scale", "statefulset/plain", f"--replicas={size}"))

    ours, floor = in_turns(
        rounds,
        lambda: trial(EtcdCluster, lambda cluster: cluster.patch(replicas=5), security=WITHOUT_TLS),
        lambda: trial(Plain, by_script),
    )
    yield Figure("From three voters to five", "s", "1.25", ours, "the same steps by script", floor)


def _make_follow(cluster, member, ids):
    """A call that is passed on to a leader which has just been removed hangs until its timeout."""
    if cluster.call(rpc.MaintenanceStub, "Status", rpc.StatusRequest(), member).leader == ids[member]:
        cluster.call(rpc.MaintenanceStub, "MoveLeader", rpc.MoveLeaderRequest(targetID=ids[min(ids)]), member)


def _write(cluster, count):
    with sync_channel(cluster.endpoint()) as channel, ThreadPoolExecutor(32) as pool:
        put = rpc.KVStub(channel).Put
        list(pool.map(lambda _: put(rpc.PutRequest(key=b"key"), timeout=60, wait_for_ready=True), range(count)))


def healing(rounds):
    def trial(cluster, lose):
        before = wait(lambda: voters(cluster))
        _make_follow(cluster, member := max(before), before)
        time.sleep(_PEERS_SETTLE)
        return seconds(lambda: (lose(member, before[member]), wait(lambda: voters(cluster) not in (None, before))))

    def by_script(member, id):
        plain.member("remove", f"{id:x}")
        plain.add(member, lambda: plain.lose_volumes(member))

    with namespaces() as (namespace,):
        cluster, plain = EtcdCluster(namespace).apply(security=WITHOUT_TLS), Plain(namespace).apply()
        for each in (cluster, plain):
            wait(lambda each=each: voters(each))
        for age, writes in (("in a new cluster", 0), (f"after {_LONG_LOG:,} writes", _LONG_LOG)):
            for each in (cluster, plain):
                _write(each, writes)
            ours, floor = in_turns(
                rounds,
                lambda: trial(cluster, lambda member, _: cluster.lose_volumes(member)),
                lambda: trial(plain, by_script),
            )
            what = f"A lost volume to three ready voters, {age}"
            yield Figure(what, "s", "1.5", ours, "the same steps by script", floor)
