"""Two versions of one key, side by side."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, TextIO

from aetcd import rpc

from cli.plugin.arguments import Style
from cli.plugin.terminal import Colour, paint
from cli.plugin.values import Shown, shown
from common.api.model import Json
from common.keys import escape

_COLOURS: dict[str, Colour] = {"-": "red", "+": "green"}


@dataclass(frozen=True)
class Comparison:
    key: bytes
    before: rpc.KeyValue | None
    after: rpc.KeyValue | None
    """None where the key does not exist."""
    style: Style

    @property
    def type(self) -> str:
        if not self.before:
            return "created"
        return "changed" if self.after else "deleted"

    @cached_property
    def old(self) -> Shown | None:
        return self._shown(self.before, self.after, "before")

    @cached_property
    def new(self) -> Shown | None:
        return self._shown(self.after, self.before, "after")

    def _shown(self, kv: rpc.KeyValue | None, other: rpc.KeyValue | None, side: str) -> Shown | None:
        return shown(self.key, kv.value, self.style, other.value if other else None, side) if kv else None

    @cached_property
    def lines(self) -> list[str]:
        """A unified diff without its heading, and remarks on what that cannot show."""
        old = self.old.text.split("\n") if self.old else []
        new = self.new.text.split("\n") if self.new else []
        lines = list(islice(difflib.unified_diff(old, new, lineterm=""), 2, None))
        if not (self.before and self.after and self.old):
            return lines
        if self.before.value != self.after.value and not lines:
            why = "only in managedFields, or in how it is stored" if self.old.format == "object" else self.old.text
            lines.append(f"\\ The value differs: {why}")
        if self.before.lease != self.after.lease:
            lines.append(f"\\ The lease was {_lease(self.before)}, and is {_lease(self.after)}")
        return lines

    def painted(self, stream: TextIO | None = None) -> list[str]:
        return [paint(line, _COLOURS[line[0]], stream) if line[0] in _COLOURS else line for line in self.lines]

    @property
    def fields(self) -> list[str]:
        """The paths at which two objects differ."""
        if not (self.old and self.new):
            return []
        return list(_differing(self.old.data.get("object", {}), self.new.data.get("object", {}), ()))

    def text(self, before: str, after: str, stream: TextIO | None = None) -> str:
        """`before` and `after` name the two sides."""
        heading = [
            f"--- {escape(self.key)}\t{before}{'' if self.before else ' (absent)'}",
            f"+++ {escape(self.key)}\t{after}{'' if self.after else ' (absent)'}",
        ]
        return "\n".join(heading + self.painted(stream))

    def dump(self) -> Json:
        return {
            "key": escape(self.key),
            "type": self.type,
            "before": dump_version(self.before, self.old) if self.before and self.old else None,
            "after": dump_version(self.after, self.new) if self.after and self.new else None,
            "diff": "\n".join(self.lines),
        }


def dump_version(kv: rpc.KeyValue, value: Shown) -> Json:
    facts = {"revision": kv.mod_revision, "lease": kv.lease, "valueBytes": len(kv.value), "format": value.format}
    return facts | value.data


def _lease(kv: rpc.KeyValue) -> str:
    return f"{kv.lease:x}" if kv.lease else "none"


def _differing(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in sorted(old.keys() | new.keys()):
            yield from _differing(old.get(name), new.get(name), (*path, name))
    elif old != new:
        yield ".".join(path)
