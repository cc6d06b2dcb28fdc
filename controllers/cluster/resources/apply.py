"""Writes one object with server-side apply."""

from common.api.model import Json
from common.api.record import Record
from controllers.cluster.resources.config_map import config_map
from controllers.cluster.resources.stateful_set import CLAIM_TEMPLATE
from controllers.runtime.context import Context

_NOT_YET = {"metadata": {"resourceVersion": "1"}}
"""An apply at this version can create an object, and conflicts with any that exists."""
_BUDGET_FORMS = ("minAvailable", "maxUnavailable")


async def save_record(ctx: Context, found: Json | None, record: Record) -> tuple[Json, Json]:
    """Fails if anyone else has saved one since the ConfigMap was `found`. Returns what was sent, and the reply."""
    body = config_map(ctx.cluster, record.model_copy(update={"serial": record.serial + 1}))
    reply = await apply(ctx, body, found or _NOT_YET)
    assert reply
    return body, reply


async def apply(ctx: Context, body: Json, found: Json | None) -> Json | None:
    kind = body["kind"]
    if found and kind == "StatefulSet" and _needs_recreating(body, found):
        if "deletionTimestamp" not in found["metadata"]:
            # A trial under another name first: a refused template must not leave the Pods without a StatefulSet.
            metadata = {"generateName": "trial-", "namespace": ctx.cluster.namespace}
            await ctx.kube.create(body | {"metadata": metadata}, dryRun="All")
            await ctx.kube.delete(found, propagationPolicy="Orphan")
        return None
    # Applying cannot take away the other form of a budget, which someone else has put there.
    stale = (found or {}).get("spec", {}).keys() - body.get("spec", {})
    if found and (other := {key: None for key in _BUDGET_FORMS if key in stale}):
        found = await ctx.kube.patch(found, {"spec": other})
    version = {"resourceVersion": found["metadata"]["resourceVersion"]} if found and kind != "Lease" else {}
    return await ctx.kube.apply(body | {"metadata": body["metadata"] | version}, ctx.owner.manager)


def _needs_recreating(body: Json, found: Json) -> bool:
    wanted = body["metadata"]["annotations"][CLAIM_TEMPLATE]
    metadata = found["metadata"]
    return "deletionTimestamp" in metadata or metadata.get("annotations", {}).get(CLAIM_TEMPLATE) != wanted
