"""Which keys were put or deleted. To a transaction, a key that is missing again looks like one that was never put."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from aetcd import rpc

from backup.errors import BackupError
from common.etcd.client import Client
from common.etcd.errors import Compacted

_TIMEOUT = 60


async def touched_between(
    client: Client, after: int, until: int, is_chosen: Callable[[bytes], bool]
) -> set[bytes] | None:
    """None if etcd has compacted that part of its history."""
    try:
        touched = await _watch(client, after, until, is_chosen) if after < until else set()
        await client.check_revision(after)  # a compaction drops deletions, also under a watch
    except Compacted:
        return None
    except TimeoutError:
        raise BackupError(f"etcd does not send its changes after revision {after}") from None
    return touched


async def _watch(client: Client, after: int, until: int, is_chosen: Callable[[bytes], bool]) -> set[bytes]:
    touched = set[bytes]()
    everything = rpc.WatchCreateRequest(key=b"\0", range_end=b"\0", start_revision=after + 1)
    messages = client.channel.watch(rpc.WatchRequest(create_request=everything), await client.root_metadata())
    async with aclosing(messages):
        while after < until:
            async with asyncio.timeout(_TIMEOUT):
                message = await anext(messages, None)
            reply = rpc.WatchResponse.FromString(message or b"")
            if reply.compact_revision:
                raise Compacted("Watch: the revision has been compacted")
            if message is None or reply.canceled:
                raise BackupError(f"etcd ended the watch: {reply.cancel_reason}")
            for event in reply.events:
                after = event.kv.mod_revision
                if is_chosen(event.kv.key):
                    touched.add(event.kv.key)
    return touched
