"""An event loop on virtual time, which knows whose task it runs and so can freeze a process."""

import asyncio
import selectors
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

START = datetime(2030, 1, 7, 11, 59, 45, tzinfo=UTC)  # so that a schedule soon fires


class _Jumping(selectors.SelectSelector):
    """Jumps to the next timer instead of waiting for it."""

    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise RuntimeError("every task waits, and no timer is set")
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _Jumping()
        super().__init__(self._jumping)
        self.owners = {}
        """The process of each task that has one. A task inherits it from the task that makes it."""
        self.caller = None
        """The process whose callback runs."""
        self._held = {}
        self.skipped = timedelta()
        self.set_task_factory(_inherit_owner)

    def time(self):
        return self._jumping.now

    def call_soon(self, callback, *arguments, context=None):
        task = getattr(callback, "__self__", None) if self._held else None
        if isinstance(task, asyncio.Task) and self.owners.get(task) in self._held:
            self._held[self.owners[task]].append((callback, arguments, context))
            return None
        return super().call_soon(callback, *arguments, context=context)

    def run_in_executor(self, *_):
        raise RuntimeError("a thread would make the run differ from its replay")

    def spawn(self, owner, coroutine):
        task = self.create_task(coroutine)
        self.adopt(owner, task)
        return task

    def adopt(self, owner, task):
        if task not in self.owners:
            task.add_done_callback(self.owners.pop)
        self.owners[task] = owner

    @contextmanager
    def owned_by(self, owner):
        self.caller = owner
        try:
            yield
        finally:
            self.caller = None

    def freeze(self, owner):
        self._held.setdefault(owner, [])

    def thaw(self, owner):
        for callback, arguments, context in self._held.pop(owner, ()):
            self.call_soon(callback, *arguments, context=context)

    def cancel(self, owner):
        self.thaw(owner)
        for task in [task for task, own in self.owners.items() if own is owner]:
            task.cancel()


def _inherit_owner(loop, coroutine, **options):
    task = asyncio.Task(coroutine, loop=loop, **options)
    owner = loop.caller or loop.owners.get(asyncio.current_task(loop))
    if owner:
        loop.adopt(owner, task)
    return task


class VirtualClock:
    """Each process has its own, and its wall clock may be off."""

    def __init__(self, loop, skew=0.0):
        self._loop = loop
        self._skew = skew

    def now(self):
        return START + self._loop.skipped + timedelta(seconds=self._loop.time() + self._skew)

    def monotonic(self):
        return self._loop.time()


class SeededRandomness:
    def __init__(self, random):
        self._random = random

    def token(self, size):
        return self._random.randbytes(size).hex()

    def uniform(self, low, high):
        return self._random.uniform(low, high)


async def until_set(event, seconds):
    """Waits for the event, but no longer than that, and clears it."""
    timer = asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()
    event.clear()
