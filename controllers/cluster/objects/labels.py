"""Labels and annotations on objects that the StatefulSet made, where server-side apply could not take one away."""

import json

from common.model import Json
from common.names import GROUP

_COPIED = f"{GROUP}/copied"


def copied(labels: dict[str, str], annotations: dict[str, str]) -> Json:
    """This metadata, with a note of its keys."""
    keys = json.dumps({"labels": sorted(labels), "annotations": sorted(annotations)})
    return {"labels": dict(labels), "annotations": annotations | {_COPIED: keys}}


def metadata_patch(found: Json, wanted: Json) -> Json:
    """The merge patch that leads to the `copied` metadata `wanted`, and spares what others have put there."""
    before = json.loads(found.get("annotations", {}).get(_COPIED, "{}"))
    patch = {}
    for part in ("labels", "annotations"):
        target = dict.fromkeys(before.get(part, [])) | wanted[part]
        if change := {key: value for key, value in target.items() if found.get(part, {}).get(key) != value}:
            patch[part] = change
    return patch
