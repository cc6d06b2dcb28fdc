"""The CustomResourceDefinition, generated from the models."""

from typing import Any

import yaml

from common.api.model import Json, Model, rules
from common.api.names import GROUP
from common.api.spec import Spec
from common.api.status import UNSEEN_STATUS, Status

# The API server checks a default against the CEL rules before it fills in the defaults below it.
_BARE_SPEC = {"replicas": Spec().replicas, "storage": {}}
_COLUMNS = (
    ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status'),
    ("Members", "integer", ".status.readyReplicas"),
    ("Wanted", "integer", ".spec.replicas"),
    ("Version", "string", ".status.version"),
    ("Health", "string", ".status.health.state"),
    ("Reason", "string", ".status.health.reason"),
    ("Backup", "date", ".status.backup.lastSuccessTime"),
    ("Age", "date", ".metadata.creationTimestamp"),
)
_WIDE_COLUMNS = (("State", "string", '.status.conditions[?(@.type=="Synchronized")].reason'),)


def structural_schema(model: type[Model], defaults: bool) -> Json:
    """The model's JSON schema as Kubernetes wants it: no references, no unions, no titles."""
    root = model.model_json_schema()
    definitions = root.pop("$defs")

    def convert(node: Json) -> Json:
        node = dict(node)
        choices = [choice for choice in node.pop("anyOf", []) if choice.get("type") != "null"]
        if choices:
            return convert(choices[0] | node)
        if "$ref" in node:
            return convert(definitions[node.pop("$ref").rpartition("/")[2]] | node)
        node.pop("title", None)
        if node.get("additionalProperties") is True:
            node["x-kubernetes-preserve-unknown-fields"] = node.pop("additionalProperties")
        # A section that is absent stays absent, unless its field asks for an empty one.
        default: Any = node.get("default")
        if not defaults or default in (None, "", 0) or (isinstance(default, dict) and default):
            node.pop("default", None)
        if "properties" in node:
            node["properties"] = {name: convert(child) for name, child in node["properties"].items()}
        for key in ("items", "additionalProperties"):
            if key in node:
                node[key] = convert(node[key])
        if "description" in node:
            node["description"] = " ".join(node["description"].split())
        return node

    return convert(root)


def crd() -> Json:
    status = structural_schema(Status, defaults=False)
    status |= {"description": "What does run.", "default": UNSEEN_STATUS}
    status["properties"]["observedGeneration"]["default"] = UNSEEN_STATUS["observedGeneration"]
    columns: list[Json] = [{"name": name, "type": type, "jsonPath": path} for name, type, path in _COLUMNS]
    columns += [{"name": name, "type": type, "jsonPath": path, "priority": 1} for name, type, path in _WIDE_COLUMNS]
    schema = {
        "type": "object",
        "description": "An etcd cluster, with its backups and defragmentation.",
        "properties": {
            "apiVersion": {"type": "string", "description": "The version of this schema."},
            "kind": {"type": "string", "description": "EtcdCluster."},
            "metadata": {"type": "object"},
            "spec": structural_schema(Spec, defaults=True) | {"description": "What should run.", "default": _BARE_SPEC},
            "status": status,
        },
    } | rules(
        # Kubernetes adds 11 characters to a StatefulSet's name for a label of at most 63.
        ("size(self.metadata.name) <= 52", "metadata.name is too long for its StatefulSet: 52 characters at most"),
        (
            "self.metadata.name.matches('^[a-z][-a-z0-9]*$')",
            "metadata.name also names a Service: it must start with a letter and have no dots",
        ),
    )
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.labelSelector",
    }
    version = {
        "name": "v1alpha1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}, "scale": scale},
        "additionalPrinterColumns": columns,
    }
    names = {"kind": "EtcdCluster", "plural": "etcdclusters", "singular": "etcdcluster", "shortNames": ["ec"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"etcdclusters.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def crd_yaml() -> str:
    return yaml.dump(crd(), Dumper=_Dumper, sort_keys=False, width=120)
