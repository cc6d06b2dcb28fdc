"""The client Service, and the headless one that gives members their names."""

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import CLIENT_PORT, METRICS_PORT, PEER_PORT, SERVING
from common.api.record import Record
from common.kube.merge import strategic_merge


def client_service(cluster: Cluster, record: Record, pods_are_labelled: bool = True) -> Json:
    template = cluster.spec.service_template
    spec = strategic_merge({"ports": _ports(client=CLIENT_PORT, metrics=METRICS_PORT)}, template.spec)
    spec["selector"] = cluster.selector | ({SERVING: "true"} if pods_are_labelled else {})
    if record.join and not record.join.serving and (source := cluster.spec.bootstrap.join):
        spec["selector"] = source.labels
        spec["ports"] = [p | {"targetPort": source.port} if p.get("name") == "client" else p for p in spec["ports"]]
    return _service(cluster.child_metadata(cluster.service_name, template.metadata), spec)


def headless_service(cluster: Cluster) -> Json:
    spec = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,  # members must find each other to become ready
        "selector": cluster.selector,
        "ports": _ports(client=CLIENT_PORT, peer=PEER_PORT),
    }
    template = cluster.spec.headless_service_template
    return _service(cluster.child_metadata(cluster.headless_name, template.metadata), spec)


def _ports(**ports: int) -> list[Json]:
    return [{"name": name, "port": port, "targetPort": port, "protocol": "TCP"} for name, port in ports.items()]


def _service(metadata: Json, spec: Json) -> Json:
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
