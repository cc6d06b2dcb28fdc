"""Derives cli/plugin/kubernetes/fields.json from the Go modules k8s.io/api and k8s.io/apimachinery.

Their generated.proto files have each field's number and type. Only the tags in the Go source say what it is called in
JSON, whether it is left out when empty, and whether its own fields stand in its place.
"""

import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorSet

from cli.plugin.kubernetes.objects import FIELDS, METADATA, SPELLED_OUT, Field
from sandbox import tools
from sandbox.shell import call

RELEASES = ("v0.30.14", "v0.34.3", "v0.37.4")
"""The oldest first. A database can hold kinds and fields that a later Kubernetes has dropped."""
_MODULES = ("k8s.io/api", "k8s.io/apimachinery")
_CREDIT = (
    f"Derived by `make generate` from {' and '.join(_MODULES)} {', '.join(RELEASES)}. "
    "Copyright The Kubernetes Authors, under the Apache License 2.0 (https://www.apache.org/licenses/LICENSE-2.0)."
)
_STRUCT = re.compile(r"^type (\w+) struct \{$(.*?)^\}", re.MULTILINE | re.DOTALL)
_MEMBER = re.compile(r"^\t(?!//)([^`\n]+)`(.*)`", re.MULTILINE)

Messages = dict[str, dict[int, Field]]


class Package:
    """One version of one API group."""

    def __init__(self, directory: Path) -> None:
        source = "\n".join(file.read_text() for file in sorted(directory.glob("*.go")))
        group = re.search(r'GroupName = "(.*)"', source)
        self.version = f"{group[1]}/{directory.name}".lstrip("/") if group else directory.name
        self.lists = set(re.findall(r"^type (\w+) \[\]string$", source, re.MULTILINE))
        """Protobuf has no map of lists, so Kubernetes wraps each of these in a message."""
        self._structs = dict(_STRUCT.findall(source))

    def field(self, message: str, described: FieldDescriptorProto, type: str, shape: str) -> Field:
        for declaration, tags in _MEMBER.findall(self._structs.get(message, "")):
            if re.search(rf'protobuf:"\w+,{described.number}[,"]', tags):
                name, *options = "".join(re.findall(r'json:"(.*?)"', tags)).split(",")
                drops_zero = shape == "one" and "omitempty" in options and "*" not in declaration
                return Field(name, type, shape, drops_zero)
        return Field(described.name, type, shape)  # the Go type is another package's under a new name


def downloaded(module: str, release: str) -> Path:
    return Path(json.loads(call(tools.go(), "mod", "download", "-json", f"{module}@{release}"))["Dir"])


def messages_of(release: str) -> Messages:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "k8s.io").mkdir()
        for module in _MODULES:
            (root / module).symlink_to(downloaded(module, release))
        sources = sorted(file.relative_to(root) for file in (root / _MODULES[0]).glob("*/*/generated.proto"))
        options = ("--proto_path=.", "--include_imports", "--descriptor_set_out=descriptors")
        call(sys.executable, "-m", "grpc_tools.protoc", *options, *sources, cwd=root)
        files = FileDescriptorSet.FromString((root / "descriptors").read_bytes()).file
        packages = {file.package: Package((root / file.name).parent) for file in files}
    messages: Messages = {}
    for file in files:
        package = packages[file.package]
        for message in file.message_type:
            messages[f"{package.version} {message.name}"] = dict(_fields(message, package, packages))
    return messages


def _fields(message: DescriptorProto, package: Package, packages: dict[str, Package]) -> Iterator[tuple[int, Field]]:
    maps = {entry.name: entry.field[1] for entry in message.nested_type}
    for described in message.field:
        entry = maps.get(described.type_name.rpartition(".")[2])
        shape = "list" if described.label == FieldDescriptorProto.LABEL_REPEATED else "one"
        type = _type(entry or described, packages)
        field = package.field(message.name, described, type, "map" if entry else shape)
        yield described.number, field


def _type(field: FieldDescriptorProto, packages: dict[str, Package]) -> str:
    package, _, name = field.type_name.lstrip(".").rpartition(".")
    if name:
        return "strings" if name in packages[package].lists else f"{packages[package].version} {name}"
    return FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()


def stored(messages: Messages) -> Messages:
    """The messages with metadata, and all that those use."""
    waiting = [name for name, fields in messages.items() if any(field.type == METADATA for field in fields.values())]
    found: Messages = {}
    while waiting:
        name = waiting.pop()
        if name not in found:
            found[name] = messages[name]
            waiting += (
                field.type for field in found[name].values() if " " in field.type and field.type not in SPELLED_OUT
            )
    return found


def render() -> str:
    messages: Messages = {}
    for release in RELEASES:
        for name, fields in messages_of(release).items():
            messages[name] = messages.get(name, {}) | fields
    lines = [
        f"{json.dumps(name)}: {json.dumps(fields, sort_keys=True, separators=(',', ':'))}"
        for name, fields in sorted(stored(messages).items())
    ]
    return f'{{"source": {json.dumps(_CREDIT)},\n"messages": {{\n' + ",\n".join(lines) + "\n}}\n"


if __name__ == "__main__":
    FIELDS.write_text(render())
