"""Waiting for a condition in an async test."""

import asyncio
import time


async def until(check, timeout=60):
    """The first true result of the coroutine function `check`."""
    deadline = time.monotonic() + timeout
    while not (result := await check()):
        assert time.monotonic() < deadline, f"{check.__name__} did not come true in {timeout} s"
        await asyncio.sleep(0.1)
    return result
