"""The ports: everything through which the controllers meet the world. backup/store/port.py has the store's.

A process is handed the real ones in controllers/runtime/process.py, and the simulation hands in its own.
"""

from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from concurrent.futures import Future
from datetime import datetime
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:  # a gate starts faster without these
    from google.protobuf.message import Message

    from common.api.model import Json
    from common.etcd.endpoint import Endpoint, Metadata
    from common.gate import GateStatus

Reply = TypeVar("Reply", bound="Message")


class Clock(Protocol):
    """Waiting is left to asyncio, whose event loop runs on the same monotonic time."""

    def now(self) -> datetime: ...

    def monotonic(self) -> float: ...


class Randomness(Protocol):
    def token(self, size: int) -> str:
        """That many bytes which nobody can guess, in hexadecimal."""

    def uniform(self, low: float, high: float) -> float: ...


class KubeApi(Protocol):
    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: "Json | None",
        content_type: str,
        before_sending: Callable[[], None],
    ) -> tuple[int, bytes]:
        """The HTTP status and the body of the answer. Raises KubeError if there is none."""

    async def close(self) -> None: ...


class Watcher(Protocol):
    async def start(self) -> None:
        """The watches begin when this has returned."""

    def deliver(self, kind: str, type: str | None, body: "Json") -> None:
        """Objects that exist at the start come without a type. Events can be late, and deletions can be missed."""

    async def stop(self) -> None:
        """The process has been told to end."""


class KubeEvents(Protocol):
    async def watch(self, selectors: Mapping[str, str], watcher: Watcher) -> None:
        """Watches each kind with its label selector, until the process is told to end."""


class Channel(Protocol):
    """A connection to one etcd member. Every failure is an EtcdError."""

    async def call(self, request: "Message", reply: type[Reply], timeout: float, login: "Metadata") -> Reply: ...

    def watch(self, request: "Message", login: "Metadata") -> AsyncGenerator[bytes, None]:
        """Yields each WatchResponse as etcd sent it."""

    async def close(self) -> None: ...


class BlockingChannel(Protocol):
    """The same for a thread."""

    def start(self, request: "Message", reply: type[Reply], timeout: float, login: "Metadata") -> Future[Reply]: ...

    def snapshot(self, timeout: float, login: "Metadata") -> Generator[bytes, None, None]:
        """Yields the file in pieces. etcd has fixed its state when the first arrives."""

    def close(self) -> None:
        """Any thread may call this, and every call fails at once."""


class Dialer(Protocol):
    def dial(self, endpoint: "Endpoint", streams: bool, limit: int) -> Channel:
        """The channel refuses a reply of more than `limit` bytes before it holds it."""

    def dial_blocking(self, endpoint: "Endpoint") -> BlockingChannel: ...

    async def served_certificate(self, address: str) -> bytes | None:
        """The certificate that this port presents, as DER. None if it cannot be reached, or has no TLS."""


class Gates(Protocol):
    async def ask(self, address: str) -> "GateStatus | None":
        """None unless a gate answers there."""


class MemberMetrics(Protocol):
    async def scrape(self, address: str) -> str:
        """The page /metrics. It is empty if nobody answers there."""
