"""Exponential backoff."""

from dataclasses import dataclass

from common.ports import Clock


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

    def fail(self, clock: Clock) -> float:
        self.failures += 1
        delay = self.delay(self.failures)
        self._until = clock.monotonic() + delay
        return delay

    def reset(self) -> None:
        self.failures = 0
        self._until = 0

    def reset_on_change(self, *subject: object) -> None:
        """A new request or an edited spec is tried at once."""
        if subject != self._subject:
            self._subject = subject
            self.reset()

    def remaining(self, clock: Clock) -> float:
        return max(0, self._until - clock.monotonic())
