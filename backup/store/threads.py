"""Blocking calls, off the event loop, with a bounded share of the threads for each namespace.

asyncio's own pool has a handful of threads and also resolves host names, so a few buckets that hang would stop
every cluster's work.
"""

import asyncio
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any
from weakref import WeakValueDictionary

from backup.errors import BackupError
from backup.store.deadline import cancellation
from backup.store.port import Item, T

SHARE = 32
_WAIT = 30
_AT_ONCE = 8


class Pool(ThreadPoolExecutor):
    """Its calls to a store are cancelled along with those of the thread that submits them."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(copy_context().run, function, *args, **kwargs)


_pool = Pool(16 * SHARE, "backup")
_shares = WeakValueDictionary[tuple[object, str], asyncio.Semaphore]()


def side_by_side(function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    with Pool(_AT_ONCE) as pool:
        return list(pool.map(function, items))


async def in_thread(tenant: str, function: Callable[[], T]) -> T:
    """Cancelling this ends the function's call to a store. Its thread counts for the tenant until it is really free."""
    share = _shares.setdefault((asyncio.get_running_loop(), tenant), asyncio.Semaphore(SHARE))
    try:
        async with asyncio.timeout(_WAIT):
            await share.acquire()
    except TimeoutError:
        raise BackupError(
            f"no call to the store could start for {_WAIT} s, because namespace {tenant} has {SHARE} under way,"
            " which is its limit; look for a slow store among its clusters"
        ) from None
    cancelled = threading.Event()

    def run() -> T:
        cancellation.set(cancelled)
        return function()

    def ended(future: asyncio.Future[T]) -> None:
        share.release()
        future.exception()  # or asyncio would log the failure of a call that was cancelled

    running = asyncio.wrap_future(_pool.submit(run))
    running.add_done_callback(ended)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancelled.set()
        raise
