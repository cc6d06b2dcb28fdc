"""Plain text, the same on a terminal and in a pipe. Control characters in stored data are escaped."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from common.units import now, timestamp


def say(message: str) -> None:
    """Progress and remarks go to stderr, so stdout holds only the result."""
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else _hex(c) for c in text.replace("\n", " "))


def escape(key: bytes) -> str:
    """One word that `unescape` turns back into the key."""
    text = key.decode(errors="surrogateescape").replace("\\", "\\\\")
    return "".join(c if c.isprintable() and c != " " else _hex(c) for c in text)


def unescape(text: str) -> bytes:
    def byte(found: re.Match[bytes]) -> bytes:
        return bytes([int(found[1], 16)]) if found[1] else b"\\"

    return re.sub(rb"\\x([0-9a-fA-F]{2})|\\\\", byte, os.fsencode(text))


def _hex(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def age(moment: datetime) -> str:
    """The distance from now, rounded as kubectl does."""
    seconds = int(abs((now() - moment).total_seconds()))
    unit, size = next(((u, n) for u, n in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= 2 * n), ("s", 1))
    return f"{seconds // size}{unit}"


def when(moment: datetime) -> str:
    return f"{timestamp(moment)} ({f'in {age(moment)}' if moment > now() else f'{age(moment)} ago'})"
