"""Finds an earlier Pod template among the revisions that Kubernetes keeps of the StatefulSet."""

from common.api.model import Json
from common.api.names import TEMPLATE
from common.api.record import Record
from common.kube.errors import KubeError
from controllers.cluster.observe.inventory import Inventory
from controllers.cluster.resources.pod import with_gate_resources
from controllers.cluster.resources.stateful_set import with_template
from controllers.runtime.context import Context


def template_hash(holder: Json) -> str:
    """Of a StatefulSet, or of the data of one of its revisions."""
    return str(holder.get("spec", {}).get("template", {}).get("metadata", {}).get("annotations", {}).get(TEMPLATE, ""))


async def kept_stateful_set(ctx: Context, inventory: Inventory, record: Record, from_spec: Json | None) -> Json | None:
    """The StatefulSet with the template that the record keeps, if it keeps one and that can be found."""
    found = inventory.objects.get(("StatefulSet", ctx.cluster.name))
    if not (record.kept_template and found) or "deletionTimestamp" in found["metadata"]:
        return None
    wanted = record.kept_template.template
    for holder in [found] if template_hash(found) == wanted else await _revisions(ctx):
        if template_hash(holder) == wanted:
            template = holder["spec"]["template"]
            if from_spec:
                template = with_gate_resources(template, from_spec["spec"]["template"])
            return with_template(ctx.cluster, record, found, template)
    return None


async def _revisions(ctx: Context) -> list[Json]:
    """The newest first. One that a Pod was made from lasts as long as that Pod."""
    try:
        revisions = await ctx.kube.list("ControllerRevision", ctx.cluster.namespace, ctx.cluster.selector)
    except KubeError:
        return []
    return [found.get("data", {}) for found in sorted(revisions, key=lambda found: -found["revision"])]
