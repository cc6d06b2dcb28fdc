"""The etcd calls of one member's turn."""

from collections.abc import Callable
from contextlib import suppress

from aetcd import rpc

from common.etcd.client import Client
from common.etcd.errors import Compacted

LONGEST_CALL = 900
_SLOW_DISK = 10e6  # bytes a second


async def defragment(client: Client, compact_to: int, transferee: Client | None, check: Callable[[], None]) -> int:
    """Returns the bytes given back. `check` raises when the caller may no longer disturb the member."""
    before = (await client.state()).db_size
    timeout = min(60 + before / _SLOW_DISK, LONGEST_CALL)
    if compact_to:
        check()
        await _compact(client, compact_to, timeout)
    if transferee:
        transferee_id = (await transferee.state()).id
        check()
        await client.move_leader(transferee_id)
    check()
    await client.send(rpc.DefragmentRequest(), timeout)
    return max(0, before - (await client.state()).db_size)


async def compact(client: Client, revision: int) -> None:
    """Returns when the member's size in use shows it. Freed pages count only two commits later; a repeat makes one."""
    for _ in range(3):
        await _compact(client, revision, LONGEST_CALL / 3)


async def _compact(client: Client, revision: int, timeout: float) -> None:
    """Each member compacts in the background. Even a refused repeat returns only when this member has finished."""
    with suppress(Compacted):
        await client.send(rpc.CompactionRequest(revision=revision, physical=True), timeout)


async def disarm(client: Client) -> None:
    """Clears every member's NOSPACE alarm, also that of a member that has since been removed."""
    for alarm in sorted((await client.state()).alarms, key=lambda alarm: alarm.member_id):
        if alarm.kind == "NOSPACE":
            await client.disarm(alarm)
