"""How long members take to come, and to come back."""

import re
import time

from benchmarks.figures import Figure, in_turns, seconds
from benchmarks.plain import Plain, voters
from benchmarks.stage import namespaces
from tests.support.node import EtcdCluster, wait

_PEERS_SETTLE = 6  # etcd refuses a change of membership until its peers have been connected for 5 s


def birth(rounds):
    def trial(kind):
        with namespaces() as (namespace,):
            cluster = kind(namespace)
            return seconds(lambda: cluster.apply() and wait(lambda: voters(cluster)))

    ours, floor = in_turns(rounds, lambda: trial(EtcdCluster), lambda: trial(Plain))
    yield Figure("Apply to three ready members", "s", "2", ours, "a plain StatefulSet", floor)


def healing(rounds):
    def trial(cluster, lose):
        before = wait(lambda: voters(cluster))
        time.sleep(_PEERS_SETTLE)
        member = max(before)
        return seconds(lambda: (lose(member, before[member]), wait(lambda: voters(cluster) not in (None, before))))

    def by_script(member, id):
        def done(*words):
            return wait(lambda: (ended := plain.etcdctl("member", *words)).returncode == 0 and ended.stdout)

        done("remove", f"{id:x}")
        added = done("add", member, "--learner", f"--peer-urls={plain.url(member, 2380)}")
        plain.kubectl("patch", "configmap/plain", "-p", '{"data": {"ETCD_INITIAL_CLUSTER_STATE": "existing"}}')
        plain.lose_volumes(member)
        done("promote", re.search(r"Member +(\w+) added", added)[1])

    with namespaces() as (namespace,):
        cluster, plain = EtcdCluster(namespace).apply(), Plain(namespace).apply()
        ours, floor = in_turns(
            rounds,
            lambda: trial(cluster, lambda member, _: cluster.lose_volumes(member)),
            lambda: trial(plain, by_script),
        )
    yield Figure("A lost volume to three ready voters", "s", "1.5", ours, "the same steps by script", floor)
