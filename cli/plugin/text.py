"""Plain text, the same on a terminal and in a pipe. Control characters in stored data are escaped."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from common.keys import as_hex
from common.system import CLOCK
from common.units import timestamp


def say(message: str) -> None:
    """Progress and remarks go to stderr, so stdout holds only the result."""
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else as_hex(c) for c in text.replace("\n", " "))


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def age(moment: datetime) -> str:
    """The distance from now, rounded as kubectl does."""
    seconds = int(abs((CLOCK.now() - moment).total_seconds()))
    unit, size = next(((u, n) for u, n in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= 2 * n), ("s", 1))
    return f"{seconds // size}{unit}"


def when(moment: datetime) -> str:
    return f"{timestamp(moment)} ({f'in {age(moment)}' if moment > CLOCK.now() else f'{age(moment)} ago'})"
