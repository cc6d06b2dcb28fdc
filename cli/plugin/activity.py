"""Makes an accident visible in the change log: writes and deletes over time, and the bursts of deletes."""

import glob
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from heapq import nlargest

from cli.plugin.history import Change
from common.api.model import Json
from common.keys import escape, shared_prefix
from common.units import exact, timestamp

_PAUSE = timedelta(seconds=5)
_PLAIN = (b"", b"")
_NAMESPACE = re.compile(rb"(.*/)namespaces/([a-z0-9-]+)", re.DOTALL)
_WIDTH, _LEVELS, _BURSTS = 60, " ▁▂▃▄▅▆▇█", 3


@dataclass
class Burst:
    first: Change
    """The first change to undo."""
    prefix: bytes
    end: datetime
    deletes: int = 0
    namespace: str = ""

    @property
    def point(self) -> str:
        return f"rev:{self.first.revision - 1}"

    @property
    def globs(self) -> list[str]:
        root = glob.escape(escape(self.prefix))
        return [f"{root}*/{self.namespace}/*", f"{root}namespaces/{self.namespace}"] if self.namespace else []

    def dump(self) -> Json:
        choice = {"point": self.point, "prefix": escape(self.prefix), "match": self.globs}
        return {"time": exact(self.first.time), "deletes": self.deletes, "namespace": self.namespace} | choice

    def __str__(self) -> str:
        keys = "1 key was" if self.deletes == 1 else f"{self.deletes} keys were"
        where = f" under {escape(self.prefix)}" if self.prefix else ""
        where = f" from the Kubernetes namespace {self.namespace}{where}" if self.namespace else where
        return f"From {timestamp(self.first.time)} on, {keys} deleted{where}. The point before is {self.point}."


@dataclass
class Activity:
    prefix: bytes = b""
    """Of the keys that are listed."""
    seconds: dict[str, Counter[int]] = field(default_factory=lambda: {"PUT": Counter(), "DELETE": Counter()})
    _ended: list[Burst] = field(default_factory=list)
    _open: dict[tuple[bytes, bytes], Burst] = field(default_factory=dict)
    """By the root and the name of a namespace, or `_PLAIN` for all other deletes."""

    def add(self, change: Change) -> None:
        """Kubernetes marks a namespace first and deletes its key last. Those two count also if they are not listed."""
        found = _NAMESPACE.fullmatch(change.key)
        if found and change.terminating:
            self._open.setdefault((found[1], found[2]), Burst(change, found[1], change.time, 0, found[2].decode()))
        if change.key.startswith(self.prefix):
            self.seconds[change.type][int(change.time.timestamp())] += 1
            if change.type == "DELETE":
                burst = self._namespace_of(change) or self._plain_burst(change)
                burst.deletes, burst.end = burst.deletes + 1, change.time
        if found and change.type == "DELETE":
            self._end((found[1], found[2]))

    def _namespace_of(self, change: Change) -> Burst | None:
        """Its own key ends with its name. That of an object in it has a kind before the name, and a name after it."""
        if found := _NAMESPACE.fullmatch(change.key):
            return self._open.get((found[1], found[2]))
        parts = change.key.split(b"/", 12)
        roots = (b"/".join(parts[:length]) + b"/" for length in range(1, len(parts) - 2))
        return next(filter(None, (self._open.get((root, parts[-2])) for root in roots)), None)

    def _plain_burst(self, change: Change) -> Burst:
        if _PLAIN in self._open and change.time - self._open[_PLAIN].end > _PAUSE:
            self._end(_PLAIN)
        burst = self._open.setdefault(_PLAIN, Burst(change, change.key, change.time))
        shared = shared_prefix(burst.prefix, change.key)
        burst.prefix = shared if shared == change.key else max(shared[: shared.rfind(b"/") + 1], self.prefix, key=len)
        return burst

    def _end(self, key: tuple[bytes, bytes]) -> None:
        if key in self._open:
            self._ended = _largest([*self._ended, self._open.pop(key)])

    @property
    def bursts(self) -> list[Burst]:
        return _largest([*self._ended, *self._open.values()])

    def chart(self) -> list[str]:
        if not (times := [second for counts in self.seconds.values() for second in counts]):
            return []
        start, step, lines = min(times), (max(times) - min(times)) // _WIDTH + 1, []
        for label, counts in zip(("Writes ", "Deletes"), self.seconds.values(), strict=True):
            columns = [0] * ((max(times) - start) // step + 1)
            for second, count in counts.items():
                columns[(second - start) // step] += count
            bars = "".join(_LEVELS[-(-8 * count // max(*columns, 1))] for count in columns)
            lines.append(f"{label} |{bars}| {sum(columns)} in all, at most {max(columns)} in a column")
        return [*lines, f"The columns are {step} s each, from {timestamp(datetime.fromtimestamp(start, UTC))}."]


def _largest(bursts: list[Burst]) -> list[Burst]:
    """A namespace goes first, because routine deletes can add up to more."""
    return nlargest(_BURSTS, (b for b in bursts if b.deletes), key=lambda b: (bool(b.namespace), b.deletes))
