"""Brings the writes of each key together, with a 256th of the keys in memory at a time."""

import pickle
import tempfile
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

Write = tuple[bytes, int, int]
"""The key, the place of its record among all, and its lease."""

_SHARES = 256
_BUFFER = 2 * 2**20  # bytes
_WRITE_COST = 150


def shares(writes: Iterable[Write], scratch: Path) -> Iterator[Iterator[Write]]:
    """All writes of a key are in one share, in their order. Read each share before asking for the next."""
    waiting = defaultdict[int, list[Write]](list)
    offsets = defaultdict[int, "array[int]"](lambda: array("q"))
    size = 0
    with tempfile.TemporaryFile(dir=scratch) as file:
        for write in writes:
            waiting[zlib.crc32(write[0]) % _SHARES].append(write)
            size += len(write[0]) + _WRITE_COST
            if size > _BUFFER:
                for share, batch in waiting.items():
                    offsets[share].append(file.tell())
                    pickle.dump(batch, file)
                waiting.clear()
                size = 0
        for share in waiting.keys() | offsets.keys():
            yield _read(file, offsets[share], waiting[share])


def _read(file: IO[bytes], offsets: Iterable[int], rest: list[Write]) -> Iterator[Write]:
    for offset in offsets:
        file.seek(offset)
        yield from pickle.load(file)
    yield from rest
