"""A world with the operator, a user and a client in it, and the means to let its time pass."""

import asyncio
import logging
import shutil
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path

from tests.sim.client import Client
from tests.sim.faults import Faults
from tests.sim.promises import Promises
from tests.sim.promises.violation import Violation
from tests.sim.user import User
from tests.sim.world import World
from tests.sim.world.loop import VirtualLoop

_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


class Simulation:
    def __init__(self, world):
        self.world = world
        self.user = User(world)
        self.client = Client(world, self.user)
        self.promises = world.promises = Promises(world, self.user, self.client)
        self.faults = Faults(world, self.user, self.client)
        for deployment in world.operator.values():
            deployment.start()

    @property
    def time(self):
        return self.world.loop.time()

    def run(self, seconds):
        """Raises Violation as soon as a promise is broken."""
        timer = self.world.loop.call_later(seconds, self.world.loop.stop)
        if not self.promises.violation:
            self.world.loop.run_forever()
        timer.cancel()
        if self.promises.violation:
            raise self.promises.violation

    def happens(self, condition, within):
        deadline = self.time + within
        while not condition():
            if self.time >= deadline:
                return False
            self.run(0.25)
        return True

    def until(self, condition, within=300):
        if not self.happens(condition, within):
            raise Violation("liveness", f"what was awaited did not happen in {within} s. {self.user.summary()}")
        return self

    def reaches(self, type, reason, within=300):
        """Waits until that condition has this reason for the present spec, and returns its message."""
        self.until(lambda: self.user.condition(type).reason == reason, within)
        return self.user.condition(type).message

    def settle(self, within=600):
        self.run(1)  # for the operator to take a request
        return self.until(lambda: self.user.is_content, within)


class _Log(logging.Handler):
    """Puts the operator's log into the trace. An error that it did not foresee is a fault."""

    def __init__(self, worlds):
        super().__init__()
        self._worlds = worlds

    def emit(self, record):
        loop = self._worlds[0].loop
        process = loop.caller or loop.owners.get(asyncio.current_task(loop))
        world = getattr(process, "world", self._worlds[0])
        label = f"{getattr(record, 'controller', '')} {getattr(record, 'reason', '')}".strip()
        world.note(f"[{label}] {record.getMessage()} {getattr(record, 'observed', '')}".rstrip())
        if record.exc_info:
            world.promises.broken("crash", "".join(traceback.format_exception(record.exc_info[1])))


@contextmanager
def simulation(seed=0, verbose=False):
    """A Violation that leaves the block has the trace."""
    with worlds(seed, verbose) as (world,):
        yield Simulation(world)


@contextmanager
def worlds(seed=0, verbose=False, names=("",)):
    """One for each name. They share the time, the stores and the trace."""
    loop = VirtualLoop()
    directory = Path(tempfile.mkdtemp(prefix="etcd-operator-sim-", dir=_IN_MEMORY))
    first = World(loop, seed, directory)
    made = [first, *(first.sibling() for _ in names[1:])]
    for world, name in zip(made, names, strict=True):
        world.name = name
    log = logging.getLogger("etcd-operator")
    before = (log.handlers, log.level, log.propagate)
    log.handlers = [_Log(made)]
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    log.propagate = False
    loop.set_exception_handler(lambda _, context: _on_crash(first, context.get("exception")))
    try:
        yield made
    except Violation as violation:
        violation.trace = first.trace
        raise
    finally:
        _end(made)
        log.handlers, level, log.propagate = before
        log.setLevel(level)
        shutil.rmtree(directory)


def _on_crash(world, error):
    if error:
        world.promises.broken("crash", "".join(traceback.format_exception(error)))


def _end(worlds):
    loop = worlds[0].loop
    loop.set_exception_handler(lambda *_: None)
    for world in worlds:
        world.trace = []
        for deployment in world.operator.values():
            deployment.stop()
    while tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.call_later(1, loop.stop)
        loop.run_forever()
    loop.close()
