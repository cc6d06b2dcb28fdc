"""The commands that messages offer."""

import json
import shlex

from common.api.cluster import Cluster
from common.api.model import Json


def plugin_command(cluster: Cluster, verb: str) -> str:
    return f"kubectl etcd {verb} {cluster.name} -n {cluster.namespace}"


def restore_command(cluster: Cluster, point: str) -> str:
    return f"{plugin_command(cluster, 'restore')} {shlex.join(point.split())}"


def bootstrap_command(cluster: Cluster, point: str) -> str:
    return patch_command(cluster, {"restore": {"point": point}})


def patch_command(cluster: Cluster, bootstrap: Json) -> str:
    patch = json.dumps({"spec": {"bootstrap": bootstrap}}, separators=(",", ":"))
    return f"kubectl patch etcdcluster {cluster.name} -n {cluster.namespace} --type=merge -p {shlex.quote(patch)}"
