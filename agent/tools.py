"""What a gate does outside its volume's directories. Each part is imported late, to keep an ordinary start quick."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from agent.volume import Volume
from common.gate import Permit

if TYPE_CHECKING:
    from agent.routes import Routes


class Tools(Protocol):
    def monotonic(self) -> float: ...

    def in_background(self, work: Callable[[], None]) -> None: ...

    def is_busy(self) -> bool:
        """The work in the background has not ended."""

    def build(self, permit: Permit, lineage: str) -> None:
        """Stages the data directory of that permit."""

    def log_position(self) -> tuple[int, int]:
        """The last term and index of the write-ahead log, or zeros if it is damaged."""

    def route_fault(self, peers: str) -> str | None:
        """None once every route to and from these peers has worked. It is empty while it is too early to tell."""


class PodTools:
    def __init__(self, volume: Volume, name: str, seed_secret: Path) -> None:
        self._volume = volume
        self._name = name
        self._seed_secret = seed_secret
        self._worker = threading.Thread()
        self._routes: Routes | None = None

    def monotonic(self) -> float:
        return time.monotonic()

    def in_background(self, work: Callable[[], None]) -> None:
        self._worker = threading.Thread(target=work, daemon=True)
        self._worker.start()

    def is_busy(self) -> bool:
        return self._worker.is_alive()

    def build(self, permit: Permit, lineage: str) -> None:
        from agent.build import build

        build(self._volume, self._name, permit, lineage, self._seed_secret)

    def log_position(self) -> tuple[int, int]:
        from agent.wal import log_position

        return log_position(self._volume.data)

    def route_fault(self, peers: str) -> str | None:
        from agent.routes import Routes

        scheme = peers.partition("=")[2].partition(":")[0]
        self._routes = self._routes or Routes(scheme, self._volume)
        return self._routes.fault(peers)
