"""Labels and annotations on objects that the StatefulSet made, where server-side apply could not take one away."""

import json

from pydantic import TypeAdapter, ValidationError

from common.api.metadata import RESERVED
from common.api.model import Json
from common.api.names import GROUP

_COPIED = f"{GROUP}/copied"
_KEYS = TypeAdapter(dict[str, list[str]])


def copied(labels: dict[str, str], annotations: dict[str, str]) -> Json:
    """This metadata, with a note of its keys."""
    keys = json.dumps({"labels": sorted(labels), "annotations": sorted(annotations)})
    return {"labels": dict(labels), "annotations": annotations | {_COPIED: keys}}


def metadata_patch(found: Json, wanted: Json) -> Json:
    """The merge patch that leads to the `copied` metadata `wanted`, and spares what others have put there."""
    try:
        before = _KEYS.validate_json(found.get("annotations", {}).get(_COPIED, "{}"))
    except ValidationError:  # edited by hand
        before = {}
    patch = {}
    for part in ("labels", "annotations"):
        target = dict.fromkeys(set(before.get(part, [])) - RESERVED) | wanted[part]
        if change := {key: value for key, value in target.items() if found.get(part, {}).get(key) != value}:
            patch[part] = change
    return patch
