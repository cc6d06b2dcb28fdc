"""When a run is due, and when a failed one is tried again."""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta

from common.cron import Schedule


def next_slot(schedule: Schedule | None, noted: datetime | None, now: datetime) -> datetime | None:
    """The slot noted in status stands, however long ago it was, unless the schedule has changed.

    So any number of missed slots makes one run.
    """
    if not schedule:
        return None
    coming = schedule.next_after(now)
    if noted and noted <= coming and schedule.next_after(noted - timedelta(seconds=1)) == noted:
        return noted
    return coming


@dataclass
class Backoff:
    """Any watch event starts a pass, so a pass cannot rely on having been delayed. Losing this only hastens a try."""

    cap: float
    subject: object = None
    failures: int = 0
    _until: float = 0

    def about(self, *subject: object) -> None:
        """A new request or an edited spec deserves a try at once."""
        if subject != self.subject:
            self.subject = subject
            self.reset()

    def reset(self) -> None:
        self.failures, self._until = 0, 0

    def fail(self) -> float:
        self.failures += 1
        self._until = time.monotonic() + min(2 ** min(self.failures, 16), self.cap)
        return self.remaining

    @property
    def remaining(self) -> float:
        return max(0, self._until - time.monotonic())
