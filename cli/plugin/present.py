"""Reads chosen keys from a member."""

from aetcd import rpc

from backup.restore.keys.diff import Diff, Side
from cli.plugin.terminal import progress_bar
from common.api.key_request import KeyRequest
from common.etcd import ranges
from common.etcd.client import Client
from common.keys import unescape


async def value(client: Client, key: bytes) -> rpc.KeyValue | None:
    reply = await client.call(rpc.RangeRequest(key=key), rpc.RangeResponse)
    return reply.kvs[0] if reply.kvs else None


async def load(client: Client, choice: KeyRequest, keys: Diff, side: Side) -> int:
    """Returns a revision from before the first read. A key that is unchanged since then is as it was read."""
    start = await client.call(rpc.RangeRequest(key=b"\0", count_only=True), rpc.RangeResponse)
    for key in choice.keys:
        keys.apply(side, filter(None, [await value(client, unescape(key))]))
    prefixes = set(map(unescape, choice.prefixes))
    total = sum([await ranges.count(client, prefix) for prefix in prefixes])
    done = 0
    with progress_bar("Reading the present keys") as advance:
        for prefix in prefixes:
            async for page in ranges.pages(client, prefix):
                keys.apply(side, page)
                done += len(page)
                advance(done, total)
    return int(start.header.revision)
