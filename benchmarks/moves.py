"""The longest pause of a client while a cluster moves in, beside that of an ordinary rollout."""

import time

from benchmarks.figures import Figure, in_turns
from benchmarks.pauses import CLIENTS, longest_pauses
from benchmarks.stage import namespaces
from common.api.names import DRAIN_SECONDS, INSTANCE
from tests.support import pki, sources
from tests.support.node import WITHOUT_TLS, EtcdCluster, wait


def _trial(prepare):
    """`prepare` sets a cluster up, and returns whose Service the clients use and the work to time."""

    def run():
        with namespaces() as (namespace,):
            served, work = prepare(EtcdCluster(namespace))
            time.sleep(DRAIN_SECONDS)  # or the pause would be kube-proxy's first look at the new Service
            return longest_pauses(served, work)

    return run


def _rollout(cluster):
    old = set(cluster.apply(security=WITHOUT_TLS).settled().pod_uids().values())

    def work():
        cluster.request("restart", time.time_ns())
        wait(lambda: not old & set(cluster.pod_uids().values()) and cluster.is_settled())

    return cluster, work


def _adoption(cluster):
    sources.aenix(cluster)
    cluster.wait_for("Synchronized", "False", "AwaitingAdoption", "To do that")
    return cluster, lambda: cluster.request("adopt", "yes").settled()


def _join(cluster):
    cluster.apply(bootstrap={"join": {"podSelector": {INSTANCE: "old"}}})
    cluster.wait_for("Synchronized", "False", "AwaitingCutover")


def _joining(cluster):
    return sources.plain(cluster.namespace), lambda: _join(cluster)


def _cutover(cluster):
    sources.plain(cluster.namespace)
    _join(cluster)
    return cluster, lambda: cluster.request("cutover", "yes").settled()


def _tls(cluster):
    tls = EtcdCluster(cluster.namespace).lock(pki.authority("ca"))["tls"] | {"allowPlaintext": True}
    return cluster.apply(security=WITHOUT_TLS).settled(), lambda: cluster.patch(security={"tls": tls}).settled()


def pauses(rounds):
    moves = {"an adoption": _adoption, "a join": _joining, "a cutover": _cutover, "turning TLS on": _tls}
    floor, *samples = in_turns(rounds, *map(_trial, (_rollout, *moves.values())))
    for move, ours in zip(moves, samples, strict=True):
        what = f"Longest pause in {move}, the worse of {len(CLIENTS)} clients"
        yield Figure(what, "s", "1.5", list(map(max, ours)), "our own rollout", list(map(max, floor)))
