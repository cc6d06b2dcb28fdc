"""How a stored value is shown. A Secret keeps its secrets unless asked, and no byte can steer a terminal."""

import base64
import re
import sys
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import yaml
from yaml.emitter import ScalarAnalysis

from cli.plugin.arguments import Style
from cli.plugin.kubernetes import objects
from common.api.model import Json
from common.keys import as_hex

MASK = "***"
_OPEN_IN_A_SECRET = ("apiVersion", "kind", "metadata", "type", "immutable")
_SECRET_KEY = re.compile(rb"/secrets/[^/]+/[^/]+\Z")
_PROVIDER = re.compile(rb"k8s:enc:(\w+):v\d+:([-.\w]+):")


class Shown(NamedTuple):
    format: Literal["object", "text", "bytes", "encrypted", "masked"]
    text: str
    data: Json
    """What `-o json` has of it."""


def shown(key: bytes, value: bytes, style: Style, other: bytes | None = None, side: str = "") -> Shown:
    """In a comparison with `other`, a masked value that differs gets the name of its `side`."""
    if value.startswith(objects.ENCRYPTED):
        return _described("encrypted", f"encrypted by the API server{_provider(value)}, {len(value)} bytes")
    body = objects.decode(value)
    if body is not None:
        with suppress(RecursionError):
            return _object(body, style, other, side)
    if is_secret(key, value) and not style.secrets:
        return _described("masked", f"{len(value)} bytes that may be a Secret; --show-secrets shows them")
    with suppress(UnicodeDecodeError):
        text = value.decode()
        return Shown("text", text if _is_harmless(text) else _escaped(value), {"value": text})
    return Shown("bytes", _escaped(value), {"base64": base64.b64encode(value).decode()})


def is_secret(key: bytes, value: bytes) -> bool:
    """What cannot be decoded may be a Secret too, if it is protobuf or lies where Kubernetes keeps them."""
    body = objects.decode(value)
    if body is None:
        return value.startswith(objects.PROTOBUF) or bool(_SECRET_KEY.search(key))
    return bool(body["kind"] == "Secret")


def _described(format: Literal["encrypted", "masked"], description: str) -> Shown:
    return Shown(format, f"({description})", {"description": description})


def _provider(value: bytes) -> str:
    found = _PROVIDER.match(value)
    return f" with the {found[1].decode()} key {found[2].decode()}" if found else ""


def _object(body: Json, style: Style, other: bytes | None, side: str) -> Shown:
    if body["kind"] == "Secret" and not style.secrets:
        body = _masked_secret(body, body if other is None else objects.decode(other), side)
    if isinstance(body.get("metadata"), dict) and not style.managed_fields:
        body["metadata"].pop("managedFields", None)
    return Shown("object", _as_yaml(body), {"object": body})


def _masked_secret(body: Json, other: Json | None, side: str) -> Json:
    """Its annotations too, since kubectl and other tools keep a copy of the whole Secret in one."""
    masked = {
        name: part if name in _OPEN_IN_A_SECRET else _masked(part, _part(other, name), side)
        for name, part in body.items()
    }
    annotations = _part(body, "metadata", "annotations")
    if annotations:
        hidden = _masked(annotations, _part(other, "metadata", "annotations"), side)
        masked["metadata"] = body["metadata"] | {"annotations": hidden}
    return masked


def _masked(part: Any, other: Any, side: str) -> Any:
    def mask(value: Any, counterpart: Any) -> str:
        return MASK if counterpart in (None, value) else f"{MASK} ({side})"

    if isinstance(part, dict):
        return {name: mask(value, _part(other, name)) for name, value in part.items()}
    return mask(part, other)


def _part(body: Any, *path: str) -> Any:
    for name in path:
        body = body.get(name) if isinstance(body, dict) else None
    return body


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """A file in a ConfigMap keeps its lines, so that a diff shows the one that changed."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)

    def analyze_scalar(self, scalar: str) -> ScalarAnalysis:
        """PyYAML would put a file on one line for a tab or a trailing space. Only a tab at its start needs that."""
        analysis: ScalarAnalysis = super().analyze_scalar(scalar)
        analysis.allow_block = _is_harmless(scalar) and not scalar.startswith("\t")
        return analysis


_Dumper.add_representer(str, _Dumper.represent_text)


def _as_yaml(body: Json) -> str:
    text = yaml.dump(body, Dumper=_Dumper, allow_unicode=True, width=sys.maxsize)
    if not _is_harmless(text):  # YAML lets through what reverses the direction of text, among others
        text = yaml.dump(body, Dumper=_Dumper, width=sys.maxsize)
    return text.removesuffix("\n")


def _is_harmless(text: str) -> bool:
    return text.replace("\n", "").replace("\t", "").isprintable()


def _escaped(value: bytes) -> str:
    text = value.decode(errors="surrogateescape").replace("\\", "\\\\")
    return "".join(c if _is_harmless(c) else as_hex(c) for c in text)
