"""A deadline for every exchange with a store, whatever the store does.

A socket's timeout is for one read, so a byte now and then would hold a thread for ever. HTTP libraries offer no
total deadline, and no way to stop a call from outside, so both are kept on the socket.
"""

import io
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from backup.errors import BackupError

MIN_RATE = 64 * 2**10  # bytes in a second
_POLL, _BLOCK = 0.25, 2**17
_current: ContextVar["Deadline"] = ContextVar("deadline")
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)
"""It is set when nobody waits for this thread's result any more."""


class DeadlineExceeded(BackupError):
    """The exchange was ended from this side."""


class Deadline:
    """An exchange may fall `grace` seconds behind MIN_RATE. So it lasts at most that, plus its bytes at that rate."""

    def __init__(self, grace: float, max_answer: float) -> None:
        self._grace, self._max_answer = grace, max_answer
        self._end, self._received = time.monotonic() + grace, 0
        self.failure: DeadlineExceeded | None = None

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Applies the deadline to whatever this thread does on any PacedSocket."""
        token = _current.set(self)
        try:
            self.check()
            yield
        finally:
            _current.reset(token)

    def check(self) -> None:
        if (cancelled := cancellation.get()) and cancelled.is_set():
            self.failure = DeadlineExceeded("the call was cancelled")
        elif self._received > self._max_answer:
            self.failure = DeadlineExceeded(f"the answer is larger than the {self._max_answer} bytes that it may have")
        elif time.monotonic() > self._end:
            pace = f"no answer, or less than {MIN_RATE // 2**10} KiB/s, for {self._grace:g} s"
            self.failure = DeadlineExceeded(f"the store is too slow: {pace}")
        if self.failure:
            raise self.failure

    def moved(self, size: int, received: bool) -> None:
        self._end = min(self._end + size / MIN_RATE, time.monotonic() + self._grace)
        self._received = self._received + size if received else 0  # a retry gets an answer of its own


def current() -> Deadline:
    return _current.get(None) or Deadline(math.inf, math.inf)


class PacedSocket:
    """A connected socket, plain or TLS, that obeys the deadline of whichever thread uses it."""

    def __init__(self, sock: Any) -> None:
        self._sock, self._timeout = sock, sock.gettimeout()
        sock.settimeout(_POLL)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sock, name)

    def settimeout(self, timeout: float | None) -> None:
        self._timeout = timeout

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._move(self._sock.send, rest[:_BLOCK], received=False) :]

    def recv_into(self, buffer: Any) -> int:
        return self._move(self._sock.recv_into, buffer, received=True)

    def makefile(self, mode: str, buffering: int = -1) -> io.IOBase:
        reader = _Reader(self, self._sock.makefile(mode, 0), may_end=bool(buffering))
        return io.BufferedReader(reader) if buffering else reader

    def _move(self, operation: Callable[[Any], int], buffer: Any, received: bool) -> int:
        deadline, until = current(), time.monotonic() + (self._timeout or math.inf)
        while time.monotonic() < until:
            deadline.check()
            with suppress(TimeoutError):
                deadline.moved(size := operation(buffer), received)
                return size
        raise TimeoutError("timed out")


class PacedConnection:
    """A mixin for subclasses of http.client's connection."""

    sock: Any

    def connect(self) -> None:
        super().connect()  # type: ignore[misc]
        self.sock = PacedSocket(self.sock)


class _Reader(io.RawIOBase):
    def __init__(self, sock: PacedSocket, handle: io.IOBase, may_end: bool) -> None:
        """`handle` keeps the socket open: http.client closes a connection before it has read the last answer."""
        self._sock, self._handle, self._may_end = sock, handle, may_end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._sock.recv_into(buffer)
        # botocore reads a "100 Continue" unbuffered, and spins for ever if the stream ends within it.
        if not size and not self._may_end:
            raise ConnectionAbortedError("the store closed the connection")
        return size

    def close(self) -> None:
        self._handle.close()
        super().close()
