"""The TTLs of the leases in the change log, which etcd has to be asked for while they live."""

import asyncio
from collections.abc import Callable, Set
from contextlib import suppress

from aetcd import rpc

from backup.format.segments import UNANSWERED
from common.errors import OperatorError
from common.etcd.client import Client

ANSWER_TIMEOUT = 8.0  # seconds with no answer, after which writes are stored without their leases' TTLs


class TTLs:
    def __init__(self, followed: Callable[[], Client]) -> None:
        self.asked: dict[int, asyncio.Task[int]] = {}
        self._followed, self._asking = followed, asyncio.Semaphore(16)

    def ask(self, leases: Set[int]) -> None:
        for lease in leases - self.asked.keys():
            self.asked[lease] = asyncio.create_task(self._ask(lease))

    async def of(self, leases: Set[int]) -> dict[int, int]:
        """Waits while answers come. A cluster that is gone must not keep its last writes out of S3."""
        tasks = {lease: self.asked[lease] for lease in leases}
        waiting = set(tasks.values())
        while waiting:
            answered, waiting = await asyncio.wait(waiting, timeout=ANSWER_TIMEOUT)
            if not answered:
                break
        return {lease: t.result() if t.done() and not t.cancelled() else UNANSWERED for lease, t in tasks.items()}

    def keep(self, leases: Set[int]) -> None:
        for lease in self.asked.keys() - leases:
            self.asked.pop(lease).cancel()

    def give_up(self) -> None:
        for task in self.asked.values():
            task.cancel()

    async def _ask(self, lease: int) -> int:
        async with self._asking:
            while True:
                with suppress(OperatorError):
                    return await granted_ttl(self._followed(), lease)
                await asyncio.sleep(0.25)


async def granted_ttl(client: Client, lease: int) -> int:
    """Asks for a lease's TTL, which events do not carry. 0 means that the lease has ended."""
    reply = await client.call(rpc.LeaseTimeToLiveRequest(ID=lease), rpc.LeaseTimeToLiveResponse)
    return max(0, reply.grantedTTL)
