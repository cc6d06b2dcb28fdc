"""Which users a namespace admits. OpenShift assigns one, and refuses a Pod with any other."""

import re

from common.api.model import Json
from common.api.pods import USER
from common.api.record import Record
from common.kube.errors import KubeError
from controllers.runtime.context import Context


async def assigned_ids(ctx: Context, record: Record) -> tuple[int, int]:
    """Data that was written as the default user stays that user's, because not every volume obeys fsGroup."""
    namespace = await _namespace(ctx) if record.pod_user or not record.epoch else None
    return (namespace and ids_of(namespace)) or (record.pod_user, record.pod_group)


async def user_of_aenix(ctx: Context) -> int:
    """Its members run as root, wherever the namespace admits that."""
    if not (namespace := await _namespace(ctx)):
        return 0
    if ids := ids_of(namespace):
        return ids[0]
    is_restricted = namespace["metadata"].get("labels", {}).get("pod-security.kubernetes.io/enforce") == "restricted"
    return USER if is_restricted else 0


async def _namespace(ctx: Context) -> Json | None:
    async def read() -> Json | None:
        try:
            return await ctx.kube.get("Namespace", "", ctx.cluster.namespace)
        except KubeError:
            return None

    return await ctx.read("Namespace", read)


def ids_of(namespace: Json) -> tuple[int, int] | None:
    """The first of each range. A range is written as start/length or as start-end."""
    annotations = namespace["metadata"].get("annotations", {})
    starts = (
        re.match(r"[0-9]{1,10}(?=[/-])", annotations.get(f"openshift.io/sa.scc.{name}", "").strip())
        for name in ("uid-range", "supplemental-groups")
    )
    user, group = (int(found[0]) if found and int(found[0]) < 2**31 else 0 for found in starts)
    return (user, group or user) if user else None
