"""How long a call to a store may take. A timeout is for one read, so a byte now and then would pass it for ever."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from backup.errors import BackupError

MIN_RATE = 64 * 2**10  # bytes in a second
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)
"""It is set when nobody waits for this thread's result any more."""
_longest_grace = ContextVar("longest_grace", default=math.inf)


def is_cancelled() -> bool:
    cancelled = cancellation.get()
    return bool(cancelled and cancelled.is_set())


@contextmanager
def hurried(grace: float) -> Iterator[None]:
    """The calls in this block get at most this grace, because another store can take their place."""
    token = _longest_grace.set(grace)
    try:
        yield
    finally:
        _longest_grace.reset(token)


class Deadline:
    """A call may fall `grace` seconds behind MIN_RATE. So it lasts at most that, plus its bytes at that rate."""

    def __init__(self, grace: float) -> None:
        self._grace = min(grace, _longest_grace.get())
        self._end = time.monotonic() + self._grace

    def moved(self, size: int) -> None:
        self._end = min(self._end + size / MIN_RATE, time.monotonic() + self._grace)

    def check(self) -> None:
        if is_cancelled():
            raise BackupError("the call was cancelled")
        if time.monotonic() > self._end:
            pace = f"no answer, or less than {MIN_RATE // 2**10} KiB/s, for {self._grace:g} s"
            raise BackupError(f"the store is too slow: {pace}")
