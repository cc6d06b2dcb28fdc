"""Waiting for a condition."""

import asyncio
import time
from inspect import unwrap


def eventually(check, timeout=30, pause=0.02):
    """The first true result of `check`."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        awaited = getattr(unwrap(check), "__code__", check)
        assert time.monotonic() < deadline, f"{awaited} did not come true in {timeout} s"
        time.sleep(pause)
    return result


async def until(check, timeout=60):
    """The first true result of the coroutine function `check`."""
    deadline = time.monotonic() + timeout
    while not (result := await check()):
        assert time.monotonic() < deadline, f"{check.__name__} did not come true in {timeout} s"
        await asyncio.sleep(0.1)
    return result
