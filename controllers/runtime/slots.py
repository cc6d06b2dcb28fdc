"""Limits on how many clusters do one kind of work at once. Safety depends on none, so they are kept in memory."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from controllers.runtime.context import Context


@dataclass(frozen=True)
class Limit:
    work: str
    total: int
    per_namespace: float = math.inf
    lapses_after: float = math.inf
    """The seconds after which a slot is free again, unless its holder has taken it anew."""


class _Holder(NamedTuple):
    namespace: str
    uid: str
    loop: str


@dataclass
class _Pool:
    taken: dict[_Holder, float] = field(default_factory=dict)
    """When each slot lapses."""
    waiting: dict[_Holder, asyncio.Event] = field(default_factory=dict)
    """In order of arrival."""


@dataclass
class _Pools:
    by_limit: defaultdict[Limit, _Pool] = field(default_factory=lambda: defaultdict(_Pool))


class Slot:
    """One loop's place under a limit. Work that spans passes uses `take` and `release`, and other work `hold`."""

    def __init__(self, ctx: Context, limit: Limit) -> None:
        self._clock = ctx.clock
        self._limit = limit
        self._pool = ctx.shared_state(_Pools).by_limit[limit]
        self._holder = _Holder(ctx.cluster.namespace, ctx.cluster.uid, ctx.owner.name)

    @property
    def is_available(self) -> bool:
        """This loop has a slot, or could take one now."""
        return self._admits(self._holder)

    @property
    def namespace_is_full(self) -> bool:
        return self._is_full(self._holder.namespace, self._holders())

    def take(self) -> bool:
        if not self.is_available:
            return False
        self._give(self._holder)
        return True

    def release(self) -> None:
        if self._pool.taken.pop(self._holder, None) is None:
            return
        successor = next(filter(self._admits, self._pool.waiting), None)
        if successor:
            self._give(successor)
            self._pool.waiting.pop(successor).set()

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        """Waits for its turn."""
        try:
            if not self.take():
                turn = self._pool.waiting[self._holder] = asyncio.Event()
                await turn.wait()
            yield
        finally:
            self._pool.waiting.pop(self._holder, None)
            self.release()

    def _give(self, holder: _Holder) -> None:
        self._pool.taken[holder] = self._clock.monotonic() + self._limit.lapses_after

    def _holders(self) -> list[_Holder]:
        now = self._clock.monotonic()
        return [holder for holder, until in self._pool.taken.items() if now < until]

    def _admits(self, holder: _Holder) -> bool:
        holders = self._holders()
        if holder in holders:
            return True
        return len(holders) < self._limit.total and not self._is_full(holder.namespace, holders)

    def _is_full(self, namespace: str, holders: list[_Holder]) -> bool:
        return sum(holder.namespace == namespace for holder in holders) >= self._limit.per_namespace
