"""Prometheus series that belong to a cluster and go when it goes."""

from prometheus_client import Counter, Gauge, disable_created_metrics

from common.cluster import Cluster

# `namespace` would collide with the label that Prometheus gives to the operator's own Pod.
_LABELS = ("etcd_namespace", "etcd_cluster")
_declared: list[Gauge | Counter] = []
disable_created_metrics()  # type: ignore[no-untyped-call]


class ClusterGauge:
    def __init__(self, name: str, description: str, *labels: str) -> None:
        self._metric = Gauge(f"etcd_operator_{name}", description, _LABELS + labels)
        _declared.append(self._metric)

    def set(self, cluster: Cluster, value: float, *labels: str) -> None:
        self._metric.labels(cluster.namespace, cluster.name, *labels).set(value)

    def clear(self, cluster: Cluster) -> None:
        _remove(self._metric, cluster.namespace, cluster.name)


class ClusterCounter:
    def __init__(self, name: str, description: str, *labels: str) -> None:
        self._metric = Counter(f"etcd_operator_{name}", description, _LABELS + labels)
        _declared.append(self._metric)

    def add(self, cluster: Cluster, amount: float = 1, *labels: str) -> None:
        self._metric.labels(cluster.namespace, cluster.name, *labels).inc(amount)


def forget(namespace: str, name: str) -> None:
    for metric in _declared:
        _remove(metric, namespace, name)


def _remove(metric: Gauge | Counter, namespace: str, name: str) -> None:
    metric.remove_by_labels(dict(zip(_LABELS, (namespace, name), strict=True)))
