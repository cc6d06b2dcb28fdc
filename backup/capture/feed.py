"""Every change to one member's key space, in order and in whole revisions."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any
from weakref import WeakValueDictionary

from aetcd import rpc
from google.protobuf.message import DecodeError

from backup.catalog.location import Location
from backup.errors import BackupError
from backup.format.layout import microseconds
from backup.format.segments import Batch, responses
from common.etcd.client import Client
from common.etcd.endpoint import Metadata
from common.etcd.errors import Compacted, MessageTooLarge
from common.ports import Clock

FLOOD_RATE = 1000  # messages a second
MAX_MESSAGE = 160 * 2**20  # a million deleted keys of 150 bytes
MAX_FRAGMENTED = 32 * 2**20  # of one revision
LARGE_TIMEOUT = 15  # seconds to wait for a turn to receive a large message, and for each fragment
_FLOOD = 20
# A large message is held until its store has taken it. So the process holds two, and a tenant one of them.
_large_messages = asyncio.Semaphore(2)
_shares = WeakValueDictionary[str, asyncio.Lock]()


class HistoryGap(Exception):
    """No member can supply the next revision."""

    def __init__(self, message: str, compacted: int = 0) -> None:
        super().__init__(message)
        self.compacted = compacted


async def follow(client: Client, cluster_id: int, after: int, location: Location) -> AsyncGenerator[Batch, None]:
    """Yields the changes after a revision. One message for each write is costly, so a flooded watch is reopened.

    etcd then counts it as behind, and within 100 ms sends all that it has missed in one message.
    """
    watch = _Watch(cluster_id, after, await client.root_metadata(), location.clock)
    while True:
        arrivals = deque[float](maxlen=_FLOOD)
        try:
            async with aclosing(watch.batches(client)) as batches:
                async for batch in batches:
                    yield batch
                    arrivals.append(location.clock.monotonic())
                    if len(arrivals) == _FLOOD and arrivals[-1] - arrivals[0] < _FLOOD / FLOOD_RATE:
                        break
        except MessageTooLarge:
            async with aclosing(_large(watch, client, location.tenant)) as batches:
                async for batch in batches:
                    yield batch


async def _large(watch: "_Watch", client: Client, tenant: str) -> AsyncGenerator[Batch, None]:
    """Receives one large message. Fragments are the last resort: etcd splits many small events in quadratic time."""
    with suppress(TimeoutError, MessageTooLarge):
        async with AsyncExitStack() as held:
            async with asyncio.timeout(LARGE_TIMEOUT):
                await held.enter_async_context(_shares.setdefault(tenant, asyncio.Lock()))
                await held.enter_async_context(_large_messages)
            large_client = Client(client.endpoint, client.dialer, streams=True, limit=MAX_MESSAGE)
            async for batch in await held.enter_async_context(aclosing(watch.batches(large_client, once=True))):
                yield batch
            return
    try:
        async with aclosing(watch.batches(client, once=True, fragment=True)) as batches:
            async for batch in batches:
                yield batch
    except (TimeoutError, MessageTooLarge):
        raise HistoryGap(f"revision {watch.after + 1} is too large for the change log") from None


class _Watch:
    """A watch that remembers its last revision, so that the next call continues from there."""

    def __init__(self, cluster_id: int, after: int, login: Metadata, clock: Clock) -> None:
        self.after = after
        self._cluster_id = cluster_id
        self._login = login
        self._clock = clock

    async def batches(self, client: Client, once: bool = False, fragment: bool = False) -> AsyncGenerator[Batch, None]:
        request = rpc.WatchCreateRequest(key=b"\0", range_end=b"\0", start_revision=self.after + 1, fragment=fragment)
        messages = client.channel.watch(rpc.WatchRequest(create_request=request), self._login)
        batcher = _Batcher(self.after)
        behind = False
        try:
            while True:
                async with asyncio.timeout(LARGE_TIMEOUT if fragment else None):
                    message = await anext(messages, None)
                if message is None:
                    raise BackupError("etcd ended the watch")
                arrived = microseconds(self._clock.now())
                continues = False
                for reply, data, more in responses(message):
                    self._check(reply, client)
                    behind |= reply.created and reply.header.revision > self.after
                    if behind and reply.events:
                        await self._check_whole(client)
                        behind = False
                    continues |= reply.fragment
                    for batch in batcher.add(arrived, reply.events, data, more or continues):
                        self.after = batch.last
                        yield batch
                    if more:
                        await asyncio.sleep(0)
                if continues and batcher.size > MAX_FRAGMENTED:
                    raise MessageTooLarge("Watch: the fragments of one revision are too large")
                if once and reply.events and not continues:
                    return
        except DecodeError:
            raise BackupError("etcd's watch sent what cannot be read") from None
        finally:
            await messages.aclose()

    def _check(self, reply: Any, client: Client) -> None:
        if reply.header.cluster_id not in (0, self._cluster_id):
            raise BackupError(f"another etcd answers at {client.endpoint.address}")
        if reply.compact_revision:
            raise self._compacted(reply.compact_revision)
        if reply.canceled:
            raise BackupError(f"etcd ended the watch: {reply.cancel_reason}")

    async def _check_whole(self, client: Client) -> None:
        """A compaction drops some events of the revision that it stops at, yet a watch may still start there."""
        try:
            await client.check_revision(self.after)
        except Compacted:
            raise self._compacted(self.after + 1) from None

    def _compacted(self, revision: int) -> HistoryGap:
        return HistoryGap(f"revision {self.after + 1} was compacted before it was archived", revision)


class _Batcher:
    """Makes whole revisions out of pieces that may end inside one."""

    def __init__(self, after: int) -> None:
        self._after = self._last = after
        self._parts, self._leases, self.size = list[bytes](), set[int](), 0

    def add(self, time: int, events: Any, data: bytes, more: bool) -> Iterator[Batch]:
        pairs = [((kv := event.kv).mod_revision, kv.lease) for event in events]
        if not pairs:
            return
        revisions, last = [revision for revision, _ in pairs], pairs[-1][0]
        new = set(revisions) - ({self._last} if self._parts else set())
        if new != set(range(self._last + 1, last + 1)[: len(pairs)]):
            raise HistoryGap(f"etcd skipped a revision after {self._last}")
        cut = revisions.index(last) if more else 0
        if cut:
            self._hold(rpc.WatchResponse(events=events[:cut]).SerializeToString(), pairs[:cut])
            data = rpc.WatchResponse(events=events[cut:]).SerializeToString()
        if self._parts and revisions[cut] > self._last:
            yield self._take(time)
        self._hold(data, pairs[cut:])
        if not more:
            yield self._take(time)

    def _hold(self, data: bytes, pairs: list[tuple[int, int]]) -> None:
        self._parts.append(data)
        self._leases.update(lease for _, lease in pairs if lease)
        self._last, self.size = pairs[-1][0], self.size + len(data)

    def _take(self, time: int) -> Batch:
        first, *rest = self._parts
        batch = Batch(time, self._after + 1, self._last, first, frozenset(self._leases), tuple(rest))
        self._after, self._parts, self._leases, self.size = self._last, [], set(), 0
        return batch
