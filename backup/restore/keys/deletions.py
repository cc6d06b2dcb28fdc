"""Which keys clients have deleted. etcd cannot compare a key that is missing again with one that was never put back."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from aetcd import rpc

from backup.errors import BackupError, BackupRefused
from common.etcd.client import Client
from common.etcd.errors import Compacted

_TIMEOUT = 60


async def deleted_between(client: Client, after: int, until: int, is_chosen: Callable[[bytes], bool]) -> set[bytes]:
    try:
        deleted = await _watch(client, after, until, is_chosen) if after < until else set()
        await client.check_revision(after)  # a compaction drops deletions, also under a watch
    except Compacted:
        raise BackupRefused(
            f"an attempt was cut short, and etcd has compacted its history past revision {after}. So it cannot tell "
            "whether clients have deleted keys that were put back. To put them all, request it again with another id"
        ) from None
    except TimeoutError:
        raise BackupError(f"etcd does not send its changes after revision {after}") from None
    return deleted


async def _watch(client: Client, after: int, until: int, is_chosen: Callable[[bytes], bool]) -> set[bytes]:
    deleted = set[bytes]()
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
                if event.type == rpc.Event.DELETE and is_chosen(event.kv.key):
                    deleted.add(event.kv.key)
    return deleted
