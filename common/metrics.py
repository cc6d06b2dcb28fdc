"""Prometheus series that belong to a cluster and go when it goes."""

from collections import defaultdict
from typing import Generic, TypeVar

from prometheus_client import Counter, Gauge, disable_created_metrics

from common.api.cluster import Cluster

M = TypeVar("M", Gauge, Counter)
# `namespace` would collide with the label that Prometheus gives to the operator's own Pod.
_LABELS = ("etcd_namespace", "etcd_cluster")
_declared: list["_Family[Gauge] | _Family[Counter]"] = []
disable_created_metrics()  # type: ignore[no-untyped-call]


class _Family(Generic[M]):
    """Knows each cluster's series, which the library would search among those of all."""

    def __init__(self, kind: type[M], name: str, description: str, labels: tuple[str, ...]) -> None:
        self._metric: M = kind(f"etcd_operator_{name}", description, _LABELS + labels)
        self._labels: dict[tuple[str, str], dict[tuple[str, ...], M]] = defaultdict(dict)
        _declared.append(self)

    def series(self, cluster: Cluster, labels: tuple[str, ...]) -> M:
        known = self._labels[cluster.namespace, cluster.name]
        if labels not in known:
            known[labels] = self._metric.labels(cluster.namespace, cluster.name, *labels)
        return known[labels]

    def remove(self, namespace: str, name: str) -> None:
        for labels in self._labels.pop((namespace, name), ()):
            self._metric.remove(namespace, name, *labels)


class ClusterGauge(_Family[Gauge]):
    def __init__(self, name: str, description: str, *labels: str) -> None:
        super().__init__(Gauge, name, description, labels)

    def set(self, cluster: Cluster, value: float, *labels: str) -> None:
        self.series(cluster, labels).set(value)

    def clear(self, cluster: Cluster) -> None:
        self.remove(cluster.namespace, cluster.name)


class ClusterCounter(_Family[Counter]):
    def __init__(self, name: str, description: str, *labels: str) -> None:
        super().__init__(Counter, name, description, labels)

    def add(self, cluster: Cluster, amount: float = 1, *labels: str) -> None:
        self.series(cluster, labels).inc(amount)


def forget(namespace: str, name: str) -> None:
    for family in _declared:
        family.remove(namespace, name)
