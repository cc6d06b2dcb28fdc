"""What many clusters cost the controllers."""

import json
import subprocess
import time
from contextlib import contextmanager
from functools import partial
from statistics import quantiles

import kubernetes
from aetcd import rpc

from benchmarks.figures import Figure, in_turns, seconds
from benchmarks.stage import CONTROLLERS, Controller, as_list, namespaces
from common.api.cluster import Cluster
from common.api.names import API_VERSION, MANAGED
from common.api.record import Record
from common.etcd.versions import DEFAULT
from common.kube.credentials import Credentials
from controllers.cluster.resources.budget import budget
from controllers.cluster.resources.config_map import config_map
from controllers.cluster.resources.lease import lease
from controllers.cluster.resources.services import client_service, headless_service
from controllers.cluster.resources.stateful_set import stateful_set
from controllers.runtime.periods import RESYNC
from tests.support.node import OPERATOR, WITHOUT_TLS, EtcdCluster, api_calls, firewall, get, kubectl, wait

_PER_NAMESPACE = 10
_UNSCHEDULED = {"podTemplate": {"spec": {"schedulerName": "nobody"}}, "security": WITHOUT_TLS}
_THRIFTY = {"podTemplate": {"spec": {"containers": [{"name": "etcd", "resources": {"requests": {"cpu": "5m"}}}]}}}
_WITH_USERS = {"enableAuth": True, "users": [{"name": "app", "permissions": [{"prefix": "/", "access": "Read"}]}]}
_WRITTEN = "etcdclusters|statefulsets|services|configmaps|poddisruptionbudgets|pods|persistentvolumeclaims|secrets|jobs"


def _children(body):
    """What the operator would make of it, but unknown to the operator."""
    cluster = Cluster(body | {"metadata": body["metadata"] | {"uid": "none"}})
    record = Record(size=3, version=str(DEFAULT), image="etcd", gate_image="gate", volume_size="8Gi")
    made = [config_map(cluster, record), headless_service(cluster), client_service(cluster, record)]
    for child in (*made, budget(cluster, record), lease(cluster), stateful_set(cluster, record, Credentials())):
        del child["metadata"]["ownerReferences"]
        yield json.loads(json.dumps(child).replace(json.dumps(MANAGED)[1:-1], '"by": "hand"'))


@contextmanager
def _fleet(size, by_operator):
    """Yields the seconds until the last StatefulSet, which is the last child, and the namespaces."""
    with namespaces(size // _PER_NAMESPACE) as places:
        metadata = [{"namespace": place, "name": f"c{n}"} for place in places for n in range(_PER_NAMESPACE)]
        bodies = [
            {"apiVersion": API_VERSION, "kind": "EtcdCluster", "metadata": m, "spec": _UNSCHEDULED} for m in metadata
        ]
        text = json.dumps(as_list(bodies if by_operator else (child for body in bodies for child in _children(body))))

        def make():
            subprocess.run(
                ["kubectl", "apply", "--server-side", "-f-"], input=text.encode(), check=True, stdout=subprocess.DEVNULL
            )
            for place in places:
                wait(lambda place=place: len(get("StatefulSet", place)) == _PER_NAMESPACE, timeout=1200)

        yield seconds(make), places


def _versions():
    """Kubernetes itself keeps writing Events and Leases, so those of the clusters are told by their versions."""
    ours = {
        "events": "--field-selector=involvedObject.kind=EtcdCluster",
        "leases": "--selector=app.kubernetes.io/name=etcd",
    }
    template = "-ojsonpath={.items[*].metadata.resourceVersion}"
    return {version for kind, only in ours.items() for version in kubectl("get", kind, "-A", only, template).split()}


def _writes_in(duration):
    calls = partial(api_calls, "APPLY|PATCH|POST|PUT|DELETE", _WRITTEN)
    before, versions = calls(), _versions()
    time.sleep(duration)
    return calls() - before + len(_versions() - versions)


def _is_quiet():
    return not _writes_in(10)


def _cpu_over_a_resync(controllers):
    """The share of a core that they use together until every cluster has had a fresh look."""
    used = sum(controller.cpu_seconds() for controller in controllers)
    elapsed = seconds(lambda: time.sleep(RESYNC + 1))
    return (sum(controller.cpu_seconds() for controller in controllers) - used) / elapsed * 100


def _reaction(cluster):
    """The 95th percentile of 40 times from sending a new label in the spec to that label on the Service."""
    api = kubernetes.client.CustomObjectsApi(kubernetes.config.new_client_from_config())  # kubectl is slow to start

    def change():
        mark = str(time.time_ns())
        patch = {"spec": {"labels": {"mark": mark}}}
        api.patch_namespaced_custom_object(
            *API_VERSION.split("/"), cluster.namespace, "etcdclusters", cluster.name, patch
        )
        wait(lambda: cluster.get("Service")["metadata"]["labels"].get("mark") == mark, pause=0.01)

    samples = []
    for _ in range(40):
        samples.append(seconds(change))
        time.sleep(0.3)
    return quantiles(samples, n=20)[-1]


def _memory(controllers, when, target):
    for name, controller in zip(CONTROLLERS, controllers, strict=True):
        yield Figure(f"{when}: the {name} controller's peak memory", "MiB", target, [controller.peak_mebibytes()])


def thousand(rounds):
    def trial(size, by_operator):
        with _fleet(size, by_operator) as (elapsed, _):
            return elapsed

    what, floor = "EtcdClusters to all their children", "`kubectl apply --server-side`"
    hundred, theirs = in_turns(rounds, lambda: trial(100, True), lambda: trial(100, False))
    yield Figure(f"100 {what}", "s", "1.4", hundred, floor, theirs)

    theirs, controllers = [trial(1000, False)], Controller.restarted(*CONTROLLERS)
    with _fleet(1000, True) as (elapsed, places):
        yield Figure(f"1,000 {what}", "s", "1.4", [elapsed], floor, theirs)
        yield Figure("The same", "s", "10", [elapsed], "100 of them", hundred)
        for place in places:
            wait(lambda place=place: len(get("Pod", place)) == 3 * _PER_NAMESPACE, timeout=1200)
        wait(_is_quiet, timeout=1200)
        yield Figure("At 1,000: API writes in a minute", "", "0", [_writes_in(RESYNC + 1)])
        yield Figure("At 1,000: all three controllers' CPU", "% of a core", "", [_cpu_over_a_resync(controllers)])
        healthy = EtcdCluster(places[0]).apply().settled()
        yield Figure("At 1,000: a healthy cluster's spec change is acted on, p95", "s", "1 s", [_reaction(healthy)])
        yield from _memory(controllers, "At 1,000", "250 MiB")
        (restarted,) = Controller.restarted("cluster")
        wait(_is_quiet, timeout=1200)
        yield Figure("The cluster controller's, after a restart", "MiB", "250 MiB", [restarted.peak_mebibytes()])


def _raft_index(cluster):
    return cluster.call(rpc.MaintenanceStub, "Status", rpc.StatusRequest()).raftIndex


def idle(rounds):
    with namespaces() as (namespace,):
        clusters, yearly = [EtcdCluster(namespace, f"c{n}") for n in range(20)], {"schedule": "@yearly"}
        for batch in (clusters[start : start + 5] for start in range(0, 20, 5)):
            for cluster in batch:
                backup = {"s3": cluster.s3(), "continuous": {}} | yearly
                cluster.apply(backup=backup, defrag=yearly, security=_WITH_USERS, **_THRIFTY)
            for cluster in batch:
                cluster.settled()
        controllers = Controller.restarted(*CONTROLLERS)
        time.sleep(15)  # their first passes
        index = _raft_index(clusters[0])
        started = time.monotonic()
        cpu = [_cpu_over_a_resync(controllers) for _ in range(rounds)]
        entries = (_raft_index(clusters[0]) - index) / (time.monotonic() - started) * 600
        yield Figure("20 idle clusters with a log and users: all three controllers' CPU", "% of a core", "5%", cpu)
        yield Figure("The Raft entries of one of them in 10 minutes", "", "", [entries])
        yield from _memory(controllers, "20 idle clusters", "100 MiB")

        healthy, *others = clusters
        floor, lost = [_reaction(healthy)], [pod for other in others for pod in other.pods().values()]
        sides = [", ".join(pod["status"]["podIP"] for pod in pods) for pods in (get("Pod", OPERATOR), lost)]
        with firewall("forward", "ip saddr {{ {} }} ip daddr {{ {} }} drop".format(*sides)):
            others[-1].wait_for("Ready", "Unknown")
            what = "A spec change is acted on beside 19 unreachable clusters, p95"
            yield Figure(what, "s", "1", [_reaction(healthy)], "with all reachable", floor)
