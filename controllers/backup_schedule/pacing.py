"""When a run is due, when a failed one is tried again, and whose turn it is."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from backup.threads import SHARE
from common.cron import Schedule
from common.lease import LeaseBusy
from controllers.runtime.context import Context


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


def share(places: int) -> int:
    """One namespace's slow stores must leave a place to the others, and threads to its own change logs."""
    return max(1, min(places - 1, SHARE // 2))


@asynccontextmanager
async def turn(ctx: Context) -> AsyncIterator[None]:
    """One of the --max-backups places. The wait is cut now and then, so that status stays true meanwhile."""
    places, namespace = ctx.settings.max_backups, ctx.cluster.namespace
    holders = f"the other backups of namespace {namespace}, which may run {share(places)} at a time"
    async with AsyncExitStack() as held:
        try:
            async with asyncio.timeout(30):
                await held.enter_async_context(ctx.slots(f"backups/{namespace}", share(places)))
                holders = "other clusters' backups"
                await held.enter_async_context(ctx.slots("backups", places))
        except TimeoutError:
            raise LeaseBusy(f"waiting for {holders}") from None
        yield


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
