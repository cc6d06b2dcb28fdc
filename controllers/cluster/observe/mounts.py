"""Checks that the Secrets which the Pods have mounted still exist."""

from common.api.model import Json
from common.api.names import TEMPLATE
from common.api.record import Record
from common.errors import SpecError
from controllers.runtime.context import Context


async def missing_secrets(ctx: Context, record: Record, pods: list[Json]) -> dict[str, str]:
    """One for each Pod template that lacks any. Only a restore asks, because it stops every member at once."""
    if not (record.restore and record.restore.phase == "Preparing"):
        return {}
    templates = {pod["metadata"].get("annotations", {}).get(TEMPLATE, ""): pod["spec"] for pod in pods}
    missing = {}
    for template, spec in templates.items():
        for name in _required_secrets(spec):
            try:
                await ctx.kube.secret(ctx.cluster.namespace, name, "spec")
            except SpecError:
                missing[template] = name
    return missing


def _required_secrets(pod_spec: Json) -> list[str]:
    sources = [volume["secret"] for volume in pod_spec.get("volumes", []) if "secret" in volume]
    return list(dict.fromkeys(source["secretName"] for source in sources if not source.get("optional")))
