"""Blocking calls, off the event loop.

asyncio's own pool has a handful of threads and also resolves host names, so a few buckets that hang would stop
every cluster's work.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
_pool = ThreadPoolExecutor(128, "backup")


async def in_thread(tenant: str, function: Callable[[], T]) -> T:
    return await asyncio.wrap_future(_pool.submit(function))
