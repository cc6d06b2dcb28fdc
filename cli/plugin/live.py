"""What status leaves out because it moves all the time: sizes, revisions and the Lease.

All of it comes through the API server, as a laptop has no route to Pods, and a user may be denied any of it.
"""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import METRICS_PORT
from common.kube.client import Kube
from common.kube.errors import KubeError
from common.kube.lease import OPERATION
from common.system import CLOCK

_TIMEOUT = 5
_SERIES = {
    "etcd_debugging_mvcc_current_revision": "revision",
    "etcd_mvcc_db_total_size_in_bytes": "sizeBytes",
    "etcd_mvcc_db_total_size_in_use_in_bytes": "inUseBytes",
    "etcd_server_quota_backend_bytes": "quotaBytes",
}


@dataclass(frozen=True)
class MemberMetrics:
    members: dict[str, dict[str, int]] = field(default_factory=dict)
    """The metrics of each member that answered."""
    forbidden: bool = False

    @property
    def revision(self) -> int:
        return max((member.get("revision", 0) for member in self.members.values()), default=0)

    def of(self, name: str) -> dict[str, int]:
        member = self.members.get(name, {})
        return member | ({"lag": self.revision - member["revision"]} if "revision" in member else {})


def parse_metrics(page: str) -> dict[str, int]:
    return {_SERIES[name]: int(float(n)) for name, n in re.findall(r"(?m)^(\w+) (\d\S*)$", page) if name in _SERIES}


async def member_metrics(kube: Kube, cluster: Cluster, names: Iterable[str] = ()) -> MemberMetrics:
    """Of these members, or else of all."""
    members, error_codes = {}, set()

    async def ask(name: str) -> None:
        path = f"/api/v1/namespaces/{cluster.namespace}/pods/{name}:{METRICS_PORT}/proxy/metrics"
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TIMEOUT):
                    members[name] = parse_metrics((await kube.request("GET", path)).decode(errors="replace"))
        except KubeError as error:
            error_codes.add(error.code)

    await asyncio.gather(*map(ask, names or (member.name for member in cluster.status.members)))
    return MemberMetrics(members, 403 in error_codes)


async def lease(kube: Kube, cluster: Cluster) -> Json | None:
    """Who holds the maintenance Lease, and for what. Empty when it is free, None when it cannot be read."""
    try:
        found = await kube.get("Lease", cluster.namespace, cluster.lease_name)
    except KubeError:
        return None
    if not found or not (spec := found.get("spec", {})).get("holderIdentity") or "renewTime" not in spec:
        return {}
    end = datetime.fromisoformat(spec["renewTime"]) + timedelta(seconds=spec.get("leaseDurationSeconds", 0))
    return {
        "holder": spec["holderIdentity"],
        "operation": found["metadata"].get("annotations", {}).get(OPERATION, "work"),
        "since": spec.get("acquireTime", spec["renewTime"]),
        "expired": end < CLOCK.now(),
    }
