"""The machine's own clock and randomness."""

import random
import secrets
import time
from datetime import UTC, datetime


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()


class SystemRandomness:
    def token(self, size: int) -> str:
        return secrets.token_hex(size)

    def uniform(self, low: float, high: float) -> float:
        return random.uniform(low, high)


CLOCK = SystemClock()
RANDOMNESS = SystemRandomness()
