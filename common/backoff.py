"""Exponential backoff."""

import time
from dataclasses import dataclass


@dataclass
class Backoff:
    """Any watch event starts a pass, so a pass that must wait keeps one of these and checks `remaining`."""

    first: float
    longest: float
    factor: float = 2
    failures: int = 0
    _subject: object = None
    _until: float = 0

    def delay(self, failures: int) -> float:
        """The seconds to wait after that many failures in a row."""
        return min(self.first * self.factor ** (min(failures, 64) - 1), self.longest)

    def fail(self) -> float:
        self.failures += 1
        self._until = time.monotonic() + (delay := self.delay(self.failures))
        return delay

    def reset(self) -> None:
        self.failures, self._until = 0, 0

    def reset_on_change(self, *subject: object) -> None:
        """A new request or an edited spec is tried at once."""
        if subject != self._subject:
            self._subject = subject
            self.reset()

    @property
    def remaining(self) -> float:
        return max(0, self._until - time.monotonic())
