"""When a run is due, and how many may run at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime, timedelta

from backup.store.threads import SHARE
from common.cron import Schedule
from common.kube.lease import LeaseBusy
from controllers.runtime.context import Context


def next_slot(schedule: Schedule | None, noted: datetime | None, now: datetime) -> datetime | None:
    """The slot in status stays due, however long ago it was, unless the schedule has changed.

    So any number of missed slots makes one run.
    """
    if not schedule:
        return None
    coming = schedule.next_after(now)
    if noted and noted <= coming and schedule.next_after(noted - timedelta(seconds=1)) == noted:
        return noted
    return coming


def namespace_share(slots: int) -> int:
    """One namespace's slow stores must leave a slot to the others, and threads to its own change logs."""
    return max(1, min(slots - 1, SHARE // 2))


@asynccontextmanager
async def backup_slot(ctx: Context) -> AsyncIterator[None]:
    """Holds one of the --max-backups slots. The wait ends after 30 s, so that the pass can keep status current."""
    slots, namespace = ctx.settings.max_backups, ctx.cluster.namespace
    holders = f"the other backups of namespace {namespace}, which may run {namespace_share(slots)} at a time"
    async with AsyncExitStack() as held:
        try:
            async with asyncio.timeout(30):
                await held.enter_async_context(ctx.slots(f"backups/{namespace}", namespace_share(slots)))
                holders = "other clusters' backups"
                await held.enter_async_context(ctx.slots("backups", slots))
        except TimeoutError:
            raise LeaseBusy(f"waiting for {holders}") from None
        yield
