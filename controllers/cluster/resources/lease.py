"""The maintenance Lease. Its holders write the rest."""

from common.api.cluster import Cluster
from common.api.model import Json
from common.kube.client import api_version


def lease(cluster: Cluster) -> Json:
    return {"apiVersion": api_version("Lease"), "kind": "Lease", "metadata": cluster.child_metadata(cluster.lease_name)}
