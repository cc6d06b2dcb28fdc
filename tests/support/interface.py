"""Compares the public interface of two directories of the project. Each function lists what is not an addition."""

import ast
import json
import operator
import sys
from functools import cache
from pathlib import Path

import yaml

from sandbox.shell import call

_PROSE = ("description", "title", "$schema", "definitions")
_AT_LEAST_AS_LOOSE = {
    **dict.fromkeys(("maximum", "maxLength", "maxItems", "maxProperties"), operator.ge),
    **dict.fromkeys(("minimum", "minLength", "minItems", "minProperties"), operator.le),
    **dict.fromkeys(("enum", "type"), lambda new, old: _as_set(new) >= _as_set(old)),
    "required": lambda new, old: set(new) <= set(old),
}
_MAY_GO = (*_AT_LEAST_AS_LOOSE, "pattern", "uniqueItems")
_MAY_COME = ("nullable", "x-kubernetes-preserve-unknown-fields")


def crd(old, new):
    before, after = (yaml.safe_load((files / "crds/etcdclusters.yaml").read_text())["spec"] for files in (old, new))
    found = [f"{fact} is gone" for fact in sorted(_outline(before) - _outline(after))]
    schemas = {version["name"]: version["schema"]["openAPIV3Schema"] for version in after["versions"]}
    for version in before["versions"]:
        found += _schema(version["schema"]["openAPIV3Schema"], schemas.get(version["name"]))
    return found


def chart_values(old, new):
    def read(files):
        text = (files / "deploy/chart/values.schema.json").read_text()
        shared = json.loads(text)["definitions"]
        return json.loads(text, object_hook=lambda o: shared[o["$ref"].rpartition("/")[2]] if "$ref" in o else o)

    return list(_schema(read(old), read(new)))


def commands(old, new):
    return list(_offers(_introspect(old, "commands"), _introspect(new, "commands")))


def metrics(old, new):
    return list(_offers(_introspect(old, "metrics"), _introspect(new, "metrics")))


def reasons(released, new):
    """A reason is still given if a controller spells it out, other than to test for it."""
    given = set()
    for package in ("controllers", "defrag", "common"):
        for file in (new / package).rglob("*.py"):
            given |= set(_strings(ast.parse(file.read_text())))
    return [f"{reason} is gone" for reason in released if reason not in given]


def _strings(node):
    match node:
        case ast.Constant(value):
            yield value
        # A module's constant that lists reasons is there to be tested against.
        case ast.Compare() | ast.pattern() | ast.Assign(targets=[ast.Name()], value=ast.Tuple(), col_offset=0):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _strings(child)


def _outline(spec):
    names = spec["names"]
    facts = {f"group {spec['group']}", f"scope {spec['scope']}"}
    facts |= {f"name {name}" for key in names for name in _as_set(names[key])}
    for version in (version for version in spec["versions"] if version["served"]):
        facts |= {f"version {version['name']}"}
        facts |= {f"subresource {name} {paths}" for name, paths in version["subresources"].items()}
        facts |= {f"column {column['name']}" for column in version["additionalPrinterColumns"]}
    return facts


def _schema(old, new, path=""):
    """A keyword that this does not know counts as a break when it changes."""
    if new is None:
        yield f"{path} is gone"
        return
    for key in sorted((old.keys() | new.keys()) - set(_PROSE)):
        before, after = old.get(key), new.get(key)
        if key == "properties":
            for name, child in (before or {}).items():
                yield from _schema(child, (after or {}).get(name), f"{path}.{name}".lstrip("."))
        elif key in ("items", "additionalProperties") and isinstance(before, dict) and isinstance(after, dict):
            yield from _schema(before, after, f"{path}[]")
        elif key == "x-kubernetes-validations":
            added = {rule["rule"] for rule in after or ()} - {rule["rule"] for rule in before or ()}
            yield from (f"{path}: new rule {rule}" for rule in sorted(added))
        elif before is None and key not in _MAY_COME:
            yield f"{path}: new {key} {after}"
        elif after is None and key not in _MAY_GO:
            yield f"{path}: {key} is gone"
        elif None not in (before, after) and not _AT_LEAST_AS_LOOSE.get(key, operator.eq)(after, before):
            yield f"{path}: {key} was {before} and is {after}"


def _as_set(value):
    return set(value) if isinstance(value, list) else {value}


def _offers(old, new):
    assert old, "the release shows nothing to compare with"
    for name, before in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        yield from (f"{name}: {fact} is gone" for fact in before["offers"] if fact not in new[name]["offers"])
        yield from (f"{name}: {it} is now needed" for it in new[name].get("demands", ()) if it not in before["demands"])


@cache
def _introspect(files, what):
    return json.loads(call(sys.executable, "-B", "-P", Path(__file__).with_name("introspect.py"), what, cwd=files))
