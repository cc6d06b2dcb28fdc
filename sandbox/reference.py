"""Renders docs/reference.md from the CRD, and so from the models."""

import json
from collections.abc import Iterator
from typing import Any

from common.api.crd import crd
from sandbox.cache import CHECKOUT

FILE = CHECKOUT / "docs/reference.md"
HEAD = """\
# Field reference

<!-- Do not edit this page. `make generate` writes it from the CRD. -->

This page lists every field of an `EtcdCluster`, and `kubectl explain etcdcluster.spec` shows the same text. The kind
is namespaced, its API version is `etcd.aenix.io/v1alpha1`, and its short name is `ec`. An empty spec gives
[a working cluster](cluster-reference.md#defaults).

Write a size like `10Gi` or `500M`, and a duration like `30s` or `1h30m`.
"""
_REFUSALS = "It refuses unknown fields, and values outside the ranges above. It also refuses with these messages:\n"
# The controllers' notes to themselves: one row each is enough.
_CLOSED = ("status.record", "status.prepared", "status.defrag.run")


def fields(schema: Any, path: str) -> Iterator[tuple[str, Any, bool]]:
    """Every field below `schema`: its path, its own schema, and whether it is required."""
    for name, child in schema.get("properties", {}).items():
        yield f"{path}.{name}", child, name in schema.get("required", ())
        yield from fields(child.get("items", child), f"{path}.{name}{'[]' if 'items' in child else ''}")


def refusals(schema: Any) -> list[str]:
    """The messages of all CEL rules."""
    nodes = [schema, *(child for _, child, _ in fields(schema, ""))]
    return list(dict.fromkeys(rule["message"] for node in nodes for rule in node.get("x-kubernetes-validations", ())))


def render() -> str:
    schema, lines = crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"], [HEAD]
    for part in ("spec", "status"):
        lines += [f"## {part}\n", "| Field | Type | Meaning |", "|---|---|---|"]
        lines += [*_rows(schema["properties"][part], part), ""]
    lines += ["## What the API server refuses\n", _REFUSALS]
    lines += [f"- {message}" for message in refusals(schema) if not message.startswith("must be")]
    lines.append(
        "\nThe operator reports any other mistake in a condition and an Event, and the cluster keeps running.\n"
        "A mistake that only etcd can see, such as an unknown feature gate, stops the first member that restarts.\n"
        "The operator then leaves the other members alone.\n"
    )
    return "\n".join(lines)


def _rows(schema: Any, part: str) -> Iterator[str]:
    """An object that has the very fields of an earlier one points to that, so each description stands once."""
    closed, first = list(_CLOSED), dict[str, str]()
    for path, field, required in fields(schema, part):
        if path.startswith(tuple(f"{parent}." for parent in closed)):
            continue
        name = path.partition(".")[2]
        meaning = field["description"].replace("<", r"\<") + " Required." * required
        meaning += f" Default: `{json.dumps(field['default'])}`." if field.get("default") else ""
        if "properties" in field:
            shape = json.dumps([field["properties"], field.get("required")])
            if first.setdefault(shape, name) != name:
                closed.append(path)
                meaning += f" It has the fields of `{first[shape]}`."
        yield f"| `{name}` | {_type(field)} | {meaning} |"


def _type(field: Any) -> str:
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "x-kubernetes-int-or-string" in field:
        return "size"
    if "maximum" in field:
        return f"{field['minimum']} to {field['maximum']}"
    if any("duration" in rule["message"] for rule in field.get("x-kubernetes-validations", ())):
        return "duration"
    return "map" if "additionalProperties" in field else "time" if "format" in field else str(field["type"])


if __name__ == "__main__":
    FILE.write_text(render())
