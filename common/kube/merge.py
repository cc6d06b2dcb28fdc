"""Strategic merging of a user's template into a Pod or Service spec, as `kubectl patch` does it."""

from collections import defaultdict
from heapq import heappop, heappush
from typing import Any

from common.api.depth import check_depth
from common.api.model import Json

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
_REPLACE = {"$patch": "replace"}


def strategic_merge(base: Json, patch: Json) -> Json:
    """A null or `$patch: delete` removes; `$patch: replace` does not merge. Raises SpecError."""
    check_depth(patch, "spec")
    merged: Json = _plain(_merge(base, patch))
    return merged


class _Object(dict[str, Any]):
    """Our own copy. It is changed in place, so a template that names one entry many times copies it once."""


class _List:
    """Our own copy of a list that merges by a key, with an index."""

    def __init__(self, items: list[Json], keys: tuple[str, ...]) -> None:
        self._keys = keys
        self.items: list[Json | None] = [*items]
        self._positions: defaultdict[tuple[str, object], list[int]] = defaultdict(list)
        for position, item in enumerate(items):
            self._index(position, item)

    def merge(self, patch: Json) -> None:
        position = self._find(patch)
        if position is None:
            position = len(self.items)
            self.items.append(None)
        deleted = patch.get("$patch") == "delete"
        self.items[position] = None if deleted else _merge(self.items[position] or {}, patch)
        self._index(position, patch)

    def _find(self, patch: Json) -> int | None:
        key = next((key for key in self._keys if key in patch), "")
        positions = self._positions[key, patch[key]] if key and isinstance(patch[key], str | int) else []
        while positions and (self.items[positions[0]] or {}).get(key) != patch[key]:  # deleted or renamed since
            heappop(positions)
        return positions[0] if positions else None

    def _index(self, position: int, item: Json) -> None:
        for key in self._keys:
            if isinstance(item.get(key), str | int):
                heappush(self._positions[key, item[key]], position)


def _merge(base: Json, patch: Json) -> _Object:
    base = {} if patch.get("$patch") == "replace" else base
    merged = base if isinstance(base, _Object) else _Object(base)
    for key, value in patch.items():
        if key == "containers" and value is None:  # Go programs write this for a template that names none
            continue
        old: Any = merged.get(key)
        if key == "$patch" or value is None or (isinstance(value, dict) and value.get("$patch") == "delete"):
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = _merge(old if isinstance(old, dict) else {}, value)
        elif key in _KEYS and _holds_objects(value):
            old = [] if _REPLACE in value else old
            merged[key] = old if isinstance(old, _List) else _List(old if _holds_objects(old) else [], _KEYS[key])
            for item in (item for item in value if item != _REPLACE):
                merged[key].merge(item)
        else:
            merged[key] = value
    return merged


def _holds_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _plain(value: object) -> Any:
    if isinstance(value, _List):
        return [_plain(item) for item in value.items if item is not None]
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, _Object) else value
