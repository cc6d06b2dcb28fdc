"""Brings the writes of each key together, with a 256th of the keys in memory at a time."""

import pickle
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import IO

Write = tuple[bytes, int, int]
"""The key, the place of its record among all, and its lease."""

_BUFFER = 16_384  # writes


def shares(writes: Iterable[Write], scratch: Path) -> Iterator[Iterator[Write]]:
    """All writes of a key are in one share, in their order. Read each share before asking for the next.

    A hash stands for the key, so that a write takes about as much of the disk here as in the stored log.
    """
    waiting = defaultdict[int, list[Write]](list)
    offsets = defaultdict[int, "array[int]"](lambda: array("q"))
    with tempfile.TemporaryFile(dir=scratch) as file:
        for count, (key, place, lease) in enumerate(writes, 1):
            hashed = blake2b(key, digest_size=16).digest()
            waiting[hashed[0]].append((hashed, place, lease))
            if count % _BUFFER == 0:
                for share, batch in waiting.items():
                    offsets[share].append(file.tell())
                    pickle.dump(batch, file)
                waiting.clear()
        for share in waiting.keys() | offsets.keys():
            yield _read(file, offsets[share], waiting[share])


def _read(file: IO[bytes], offsets: Iterable[int], rest: list[Write]) -> Iterator[Write]:
    for offset in offsets:
        file.seek(offset)
        yield from pickle.load(file)
    yield from rest
