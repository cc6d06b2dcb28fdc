"""When recurring work falls due. Clusters take turns in batches.

One at a time, each would wake the process anew, with cold caches. All at once, they would hold up urgent work.
"""

import math
from collections.abc import Iterator

from common.ports import Clock, Randomness

POLL = 10
"""Seconds between polls of the members of a settled cluster."""
RESYNC = 60
"""Seconds between reads of what no watch reports, such as Secrets."""
RELIST = 300
"""Seconds between listings of the watched kinds. A watch that has to start over misses the deletions in between."""
BATCH = 20


def offsets(randomness: Randomness) -> Iterator[float]:
    """Yields an offset for each cluster. A batch polls together, and its costlier reads fall on different polls."""
    while True:
        first = randomness.uniform(0, RELIST)
        yield from (first + POLL * place for place in range(BATCH))


def until_turn(clock: Clock, seconds: float, offset: float) -> float:
    """Turns come every so many seconds, at the same moments for all with the same offset."""
    return seconds - (clock.monotonic() + offset) % seconds


class Period:
    """Ends at its next turn, whenever it began."""

    def __init__(self, clock: Clock, seconds: float, offset: float) -> None:
        self._clock = clock
        self._seconds = seconds
        self._offset = offset
        self._end = -math.inf

    @property
    def left(self) -> float:
        return max(0, self._end - self._clock.monotonic())

    def begin(self) -> None:
        self._end = until_turn(self._clock, self._seconds, self._offset) + self._clock.monotonic()

    def end(self) -> None:
        self._end = -math.inf
