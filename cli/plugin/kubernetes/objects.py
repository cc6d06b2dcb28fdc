"""Turns a stored value into the object that Kubernetes' API would give.

A built-in kind is `k8s\\0` and a protobuf message, whose fields have only numbers. fields.json has their names, which
`make generate` derives from Kubernetes' own schemas. A field that it lacks is kept under its number.
"""

import base64
import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from common.api.model import Json
from common.units import exact, timestamp

FIELDS = Path(__file__).with_name("fields.json")
METADATA = "meta.k8s.io/v1 ObjectMeta"
PROTOBUF = b"k8s\0"
ENCRYPTED = b"k8s:enc:"
MALFORMED = (DecodeError, LookupError, TypeError, ValueError, OverflowError, OSError, RecursionError)
"""Any client can write a value that only looks like an object."""
_YEAR_1970 = datetime(1970, 1, 1, tzinfo=UTC)

Raw = Any
"""A field as the wire has it, which is bytes or a number."""


class Field(NamedTuple):
    name: str
    """Empty if its own fields stand in its place."""
    type: str
    shape: str = "one"
    """Or else `list` or `map`."""
    drops_zero: bool = False
    """Protobuf stores it even when it is not set, and JSON then leaves it out."""


def decode(value: bytes) -> Json | None:
    """None if the value is no Kubernetes object that can be read."""
    with suppress(*MALFORMED):
        if value.startswith(PROTOBUF):
            return _from_protobuf(value.removeprefix(PROTOBUF))
        if value.lstrip().startswith(b"{"):
            body: Json = json.loads(value)
            if isinstance(body["apiVersion"], str) and isinstance(body["kind"], str):
                return body
    return None


def _from_protobuf(envelope: bytes) -> Json:
    """The envelope is a runtime.Unknown, with the type in its first field and the object in its second."""
    parts = _last_of_each(envelope)
    type = _last_of_each(parts[1])
    version = _text(type[1])
    kind = _text(type[2])
    fields = _messages().get(f"{version} {kind}", {1: Field("metadata", METADATA)})
    return {"apiVersion": version, "kind": kind} | _message(parts[2], fields)


def _message(data: bytes, fields: dict[int, Field]) -> Json:
    body: Json = {}
    for number, raws in _all_of_each(data).items():
        field = fields.get(number)
        if not field:
            body |= _unknown(number, raws)
        elif field.shape == "list":
            body[field.name] = [_value(raw, field.type) for raw in raws]
        elif field.shape == "map":
            entries = map(_last_of_each, raws)
            body[field.name] = {_text(entry[1]): _value(entry.get(2, b""), field.type) for entry in entries}
        elif not field.name:
            body |= _value(raws[-1], field.type)
        else:
            value = _value(raws[-1], field.type)
            if value is not None and not (field.drops_zero and field.type in _SCALARS and not value):
                body[field.name] = value
    return body


def _unknown(number: int, raws: list[Raw]) -> Json:
    values = [raw if isinstance(raw, int) else _base64(raw) for raw in raws]
    return {f"field {number}": values} if any(values) else {}


def _value(raw: Raw, type: str) -> Any:
    convert = _SCALARS.get(type) or SPELLED_OUT.get(type)
    return convert(raw) if convert else _message(raw, _messages()[type])


@cache
def _messages() -> dict[str, dict[int, Field]]:
    table = json.loads(FIELDS.read_bytes())["messages"]
    return {name: {int(number): Field(*row) for number, row in fields.items()} for name, fields in table.items()}


def _all_of_each(message: bytes) -> dict[int, list[Raw]]:
    found = defaultdict[int, list[Raw]](list)
    fields = UnknownFieldSet(Empty.FromString(message))
    for index in range(len(fields)):
        found[fields[index].field_number].append(fields[index].data)
    return found


def _last_of_each(message: bytes) -> dict[int, Raw]:
    return {number: raws[-1] for number, raws in _all_of_each(message).items()}


def _text(raw: Raw) -> str:
    return str(raw, errors="backslashreplace")


def _base64(raw: Raw) -> str:
    return base64.b64encode(raw).decode()


def _integer(raw: Raw) -> int:
    return int(raw - 2**64 if raw >= 2**63 else raw)


def _time(raw: Raw, spell: Callable[[datetime], str]) -> str | None:
    parts = _last_of_each(raw)
    if not parts:
        return None
    return spell(_YEAR_1970 + timedelta(seconds=_integer(parts.get(1, 0)), microseconds=parts.get(2, 0) // 1000))


def _integer_or_text(raw: Raw) -> int | str:
    parts = _last_of_each(raw)
    return _text(parts.get(3, b"")) if parts.get(1) else _integer(parts.get(2, 0))


def _embedded(raw: Raw) -> Any:
    data = _last_of_each(raw).get(1) or b"null"
    try:
        return json.loads(data)
    except ValueError:
        return decode(data) or _base64(data)


_SCALARS: dict[str, Callable[[Raw], Any]] = {
    "string": _text,
    "bytes": _base64,
    "bool": bool,
    "int32": _integer,
    "int64": _integer,
    "strings": lambda raw: [_text(item) for item in _all_of_each(raw)[1]],
}
SPELLED_OUT: dict[str, Callable[[Raw], Any]] = {
    "meta.k8s.io/v1 Time": lambda raw: _time(raw, timestamp),
    "meta.k8s.io/v1 MicroTime": lambda raw: _time(raw, exact),
    "meta.k8s.io/v1 FieldsV1": _embedded,
    "runtime RawExtension": _embedded,
    "resource Quantity": lambda raw: _text(_last_of_each(raw)[1]),
    "intstr IntOrString": _integer_or_text,
}
"""The messages that JSON spells in a way of their own."""
