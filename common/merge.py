"""Strategic merging of a user's template into a Pod or Service spec, as `kubectl patch` does it."""

from typing import Any

from common.model import Json

# Lists that merge by a key. Every other list is replaced. A Service's ports have `port`, a container's have not.
_KEYS = {
    "containers": ("name",),
    "initContainers": ("name",),
    "env": ("name",),
    "volumes": ("name",),
    "imagePullSecrets": ("name",),
    "resourceClaims": ("name",),
    "schedulingGates": ("name",),
    "volumeMounts": ("mountPath",),
    "volumeDevices": ("devicePath",),
    "hostAliases": ("ip",),
    "topologySpreadConstraints": ("topologyKey",),
    "ports": ("containerPort", "port", "name"),
}


def strategic_merge(base: Json, patch: Json) -> Json:
    """A null or `$patch: delete` removes; `$patch: replace` does not merge."""
    merged = {} if patch.get("$patch") == "replace" else dict(base)
    for key, value in patch.items():
        if key == "$patch" or value is None or (isinstance(value, dict) and value.get("$patch") == "delete"):
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = strategic_merge(merged[key] if isinstance(merged.get(key), dict) else {}, value)
        elif key in _KEYS and isinstance(value, list) and all(isinstance(item, dict) for item in value):
            merged[key] = _merge_list(merged.get(key, []), value, _KEYS[key])
        else:
            merged[key] = value
    return merged


def _merge_list(base: list[Any], patch: list[Json], keys: tuple[str, ...]) -> list[Json]:
    marker = {"$patch": "replace"}
    merged = [] if marker in patch else list(base)
    for item in (item for item in patch if item != marker):
        key = next((key for key in keys if key in item), None)
        index = next((i for i, old in enumerate(merged) if key and old.get(key) == item[key]), len(merged))
        old = merged[index] if index < len(merged) else {}
        merged[index : index + 1] = [] if item.get("$patch") == "delete" else [strategic_merge(old, item)]
    return merged
