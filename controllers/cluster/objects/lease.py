"""The maintenance Lease. Its holders write the rest."""

from common.cluster import Cluster
from common.kube import api_version
from common.model import Json


def lease(cluster: Cluster) -> Json:
    return {"apiVersion": api_version("Lease"), "kind": "Lease", "metadata": cluster.child_metadata(cluster.lease_name)}
