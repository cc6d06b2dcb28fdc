"""Waiting for a condition."""

import asyncio
import time
from inspect import unwrap


def eventually(check, timeout=30, pause=0.02, last_progress=lambda: 0):
    """The first true result of `check`. The timeout counts from the last progress, up to five times as long."""
    since = started = time.time()
    while not (result := check()):
        if time.time() > since + timeout:
            since = min(last_progress(), started + 4 * timeout)
            awaited = getattr(unwrap(check), "__code__", check)
            assert time.time() < since + timeout, f"{awaited} did not come true in {time.time() - started:.0f} s"
        time.sleep(pause)
    return result


async def until(check, timeout=60):
    """The first true result of the coroutine function `check`."""
    deadline = time.monotonic() + timeout
    while not (result := await check()):
        assert time.monotonic() < deadline, f"{check.__name__} did not come true in {timeout} s"
        await asyncio.sleep(0.1)
    return result
