"""The user and the group that OpenShift assigns to a namespace. Its admission refuses a Pod with any others."""

import re

from common.api.model import Json
from common.api.record import Record
from common.kube.errors import KubeError
from controllers.runtime.context import Context


async def assigned_ids(ctx: Context, record: Record) -> tuple[int, int]:
    """Data that was written as the default user stays that user's, because not every volume obeys fsGroup."""

    async def read() -> Json | None:
        try:
            return await ctx.kube.get("Namespace", "", ctx.cluster.namespace)
        except KubeError:
            return None

    namespace = (
        await ctx.read_shared(f"namespace {ctx.cluster.namespace}", read)
        if record.pod_user or not record.epoch
        else None
    )
    return (namespace and ids_of(namespace)) or (record.pod_user, record.pod_group)


def ids_of(namespace: Json) -> tuple[int, int] | None:
    """The first of each range. A range is written as start/length or as start-end."""
    annotations = namespace["metadata"].get("annotations", {})
    starts = (
        re.match(r"[0-9]{1,10}(?=[/-])", annotations.get(f"openshift.io/sa.scc.{name}", "").strip())
        for name in ("uid-range", "supplemental-groups")
    )
    user, group = (int(found[0]) if found and int(found[0]) < 2**31 else 0 for found in starts)
    return (user, group or user) if user else None
