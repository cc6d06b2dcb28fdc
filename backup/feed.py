"""Every change to one member's key space, in order and in whole revisions."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

import grpc
from aetcd import rpc

from backup.errors import BackupError
from backup.segments import MAX_BATCH, Batch
from common.etcd import Client, EtcdError, Metadata

FLOOD_RATE = 1000  # messages a second
_FLOOD = 20


class Gap(Exception):
    """The next revision cannot be had, from any member."""


async def follow(client: Client, cluster_id: int, after: int) -> AsyncGenerator[Batch, None]:
    """A message for each write costs both sides dearly, so a flooded watch is opened anew.

    etcd then counts it as behind, and within 100 ms sends all that it has missed in one message.
    """
    login = await client.root_metadata()
    while True:
        arrivals = deque[float](maxlen=_FLOOD)
        async with aclosing(_watch(client, login, cluster_id, after)) as batches:
            async for batch in batches:
                yield batch
                after = batch.last
                arrivals.append(time.monotonic())
                if len(arrivals) == _FLOOD and arrivals[-1] - arrivals[0] < _FLOOD / FLOOD_RATE:
                    break


async def _watch(client: Client, login: Metadata, cluster_id: int, after: int) -> AsyncGenerator[Batch, None]:
    # Starting one early proves that the next revision is whole: a compaction thins out the one that it stops at.
    watch = rpc.WatchCreateRequest(key=b"\0", range_end=b"\0", start_revision=after, fragment=True)
    call = rpc.WatchStub(client.channel).Watch(metadata=login)
    held, held_size = list[Any](), 0
    try:
        with suppress(asyncio.InvalidStateError):  # the call has failed already, and reading says why
            await call.write(rpc.WatchRequest(create_request=watch))
        async for reply in call:
            if reply.header.cluster_id not in (0, cluster_id):
                raise BackupError(f"another etcd answers at {client.endpoint.address}")
            if reply.compact_revision:
                raise Gap(f"revision {after + 1} was compacted before it was archived")
            if reply.canceled:
                raise BackupError(f"etcd ended the watch: {reply.cancel_reason}")
            events = held + [event for event in reply.events if event.kv.mod_revision > after]
            held, held_size = [], held_size if reply.fragment else 0
            if reply.fragment and events:
                # The last revision may go on in the next fragment.
                cut = next(i for i, event in enumerate(events) if event.kv.mod_revision == events[-1].kv.mod_revision)
                events, held, held_size = events[:cut], events[cut:], (0 if cut else held_size) + reply.ByteSize()
                if held_size > MAX_BATCH:
                    raise Gap(f"revision {held[0].kv.mod_revision} is too large for the change log")
            if events:
                yield (batch := _batch(events, after))
                after = batch.last
        raise BackupError("etcd ended the watch")
    except grpc.RpcError as error:
        raise EtcdError(f"Watch: {error.details()}") from None
    finally:
        call.cancel()


def _batch(events: list[Any], after: int) -> Batch:
    revisions = {event.kv.mod_revision for event in events}
    if max(revisions) != after + len(revisions):
        raise Gap(f"etcd skipped a revision after {after}")
    leases = frozenset(event.kv.lease for event in events) - {0}
    data = rpc.WatchResponse(events=events).SerializeToString()
    return Batch(time.time_ns() // 1000, after + 1, max(revisions), data, leases)


async def granted_ttl(client: Client, lease: int) -> int:
    """Events do not carry it. 0 when etcd says that the lease has ended."""
    reply = await client.call("Lease", "LeaseTimeToLive", rpc.LeaseTimeToLiveRequest(ID=lease))
    return max(0, int(reply.grantedTTL))
