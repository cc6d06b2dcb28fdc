"""When a run is due, and how many may run at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime, timedelta

from backup.store.threads import SHARE
from common.cron import Schedule
from common.kube.lease import LeaseBusy
from controllers.runtime.context import Context
from controllers.runtime.slots import Limit, Slot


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


def drill_slot(ctx: Context) -> Slot:
    return Slot(ctx, _limit(ctx, "drills"))


def copy_slot(ctx: Context, position: int) -> Slot:
    """For copying a snapshot. The first copies of all clusters share one limit, the second ones another."""
    return Slot(ctx, _limit(ctx, f"copies to store {position}"))


@asynccontextmanager
async def backup_slot(ctx: Context) -> AsyncIterator[None]:
    """Holds one of the --max-backups slots. The wait ends after 30 s, so that the pass can keep status current."""
    limit = _limit(ctx, "backups")
    slot = Slot(ctx, limit)
    async with AsyncExitStack() as held:
        try:
            async with asyncio.timeout(30):
                await held.enter_async_context(slot.hold())
        except TimeoutError:
            holders = "other clusters' backups"
            if slot.namespace_is_full:
                share = f"which may run {limit.per_namespace} at a time"
                holders = f"the other backups of namespace {ctx.cluster.namespace}, {share}"
            raise LeaseBusy(f"waiting for {holders}") from None
        yield


def _limit(ctx: Context, work: str) -> Limit:
    """One namespace's slow stores must leave a slot to the others, and threads to its own change logs."""
    total = ctx.settings.max_backups
    return Limit(work, total, per_namespace=max(1, min(total - 1, SHARE // 2)))
