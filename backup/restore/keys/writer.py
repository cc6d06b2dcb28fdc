"""Writes a difference to a serving cluster. Each write holds only if its key is still as it was found.

That makes it safe to repeat from the start, also beside an earlier attempt that has not ended.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from aetcd import rpc

from backup.errors import BackupError, BackupRefused
from backup.restore.keys.diff import Write
from backup.restore.keys.touched import touched_between
from backup.restore.plan import KeyCounts
from common.etcd.client import Client
from common.etcd.errors import EtcdError, LeaseNotFound, MessageTooLarge, NoSpace, RequestTooLarge
from common.keys import escape
from common.ports import Clock

# Other clients' writes queue behind each batch.
_BATCH_KEYS, _BATCH_BYTES = 60, 256 * 2**10
_TIMEOUT, _PATIENCE = 15, 60
_TRUSTED_SECONDS = 1  # no restore replaces a cluster between two answers that are this close
_EXAMPLES, _LEASES = 10, 10_000
_NO_REVISION = -1
_CANNOT_TELL = (
    "an attempt was cut short, and etcd has compacted its history since. So it cannot tell whether clients have "
    "deleted keys that were put back. To put them all, request it again with another id"
)


@dataclass
class Writer:
    clients: list[Client]
    cluster_id: int
    counts: KeyCounts
    clock: Clock
    is_chosen: Callable[[bytes], bool]
    revision: int
    """No write whose outcome is unknown was made before this."""
    is_in_doubt: bool = False
    """There is known to be such a write. A client may then have deleted its key again."""
    _knows_touched: bool = False
    too_large: str = ""
    """The first key that etcd has refused for its size."""
    _answered: float = 0
    _touched: set[bytes] = field(default_factory=set)
    _alive: dict[int, bool] = field(default_factory=dict)

    async def write(self, batch: list[Write]) -> None:
        deadline = self.clock.monotonic() + _PATIENCE
        while True:
            try:
                return await self._attempt(self.clients[0], batch)
            except (RequestTooLarge, MessageTooLarge):
                if len(batch) == 1:
                    self.counts.too_large += 1
                    self.too_large = self.too_large or _shown(batch[0])
                    return None
                await self.write(batch[: len(batch) // 2])
                return await self.write(batch[len(batch) // 2 :])
            except NoSpace:
                raise
            except EtcdError as error:
                if self.clock.monotonic() > deadline:  # also a refused login may work again, with the next plan
                    raise BackupError(str(error)) from None
                self._answered = 0
                self._alive = {}
                if any(not write.found for write in batch):
                    self.is_in_doubt = True
                    self._knows_touched = False
                if not isinstance(error, LeaseNotFound):
                    self.clients.append(self.clients.pop(0))
                    await asyncio.sleep(0.3)

    async def _attempt(self, client: Client, batch: list[Write]) -> None:
        if len(self._alive) > _LEASES:
            self._alive.clear()
        for lease in sorted({write.lease for write in batch} - self._alive.keys()):
            request = rpc.LeaseTimeToLiveRequest(ID=lease)
            self._alive[lease] = not lease or (await client.call(request, rpc.LeaseTimeToLiveResponse)).TTL >= 0
        due = [write for write in batch if self._alive[write.lease] and not write.spared]
        due = await self._without_repeats(client, due)
        conflicts = set[bytes]()
        if due and not (await self._send(client, _together(rpc.TxnRequest(), due))).succeeded:
            replies = (reply.response_txn for reply in (await self._send(client, _each_alone(due))).responses)
            conflicts = {write.key for write, reply in zip(due, replies, strict=True) if not _is_written(write, reply)}
        for write in batch:
            self._count(write, write.spared == "changed" or write.key in conflicts)

    async def _without_repeats(self, client: Client, due: list[Write]) -> list[Write]:
        """A missing key that anyone has written since gets a comparison that fails, so it is only read."""
        if not self._knows_touched and (not self.is_in_doubt or any(not write.found for write in due)):
            present = await self._present(client)
            touched = await touched_between(client, self.revision, present, self.is_chosen)
            if touched is None and self.is_in_doubt:
                raise BackupRefused(_CANNOT_TELL)
            self._touched |= touched or set()
            self._knows_touched = True
            self.is_in_doubt = False
            self.revision = present
        return [w._replace(found=_NO_REVISION) if not w.found and w.key in self._touched else w for w in due]

    async def _present(self, client: Client) -> int:
        header = (await client.call(rpc.RangeRequest(key=b"\0", count_only=True), rpc.RangeResponse)).header
        self._check(header)
        return header.revision

    def _count(self, write: Write, has_conflict: bool) -> None:
        counts = self.counts
        has_ended = not self._alive[write.lease]
        if has_conflict:
            counts.conflicts += 1
            counts.examples = [*counts.examples, _shown(write)][:_EXAMPLES]
        elif write.spared == "leased" and (write.found or not has_ended):  # a key that went with its lease has expired
            counts.leased += 1
        elif has_ended:
            counts.expired += 1
        elif write.value is None:
            counts.deleted += 1
        else:
            counts.put += 1

    async def _send(self, client: Client, request: rpc.TxnRequest) -> rpc.TxnResponse:
        if self.clock.monotonic() > self._answered + _TRUSTED_SECONDS:
            await self._present(client)
        reply = await client.call(request, rpc.TxnResponse, _TIMEOUT)
        self._check(reply.header)
        if self._knows_touched:
            self.revision = reply.header.revision
        return reply

    def _check(self, header: rpc.ResponseHeader) -> None:
        if header.cluster_id != self.cluster_id:
            raise BackupRefused("the cluster's data has been replaced meanwhile")
        self._answered = self.clock.monotonic()


def batches(writes: Iterable[Write]) -> Iterator[list[Write]]:
    batch, size = list[Write](), 0
    for write in writes:
        need = 3 * len(write.key) + len(write.value or b"")
        if batch and (len(batch) == _BATCH_KEYS or size + need > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(write)
        size += need
    if batch:
        yield batch


def _together(request: rpc.TxnRequest, writes: list[Write]) -> rpc.TxnRequest:
    for key, value, lease, found, _ in writes:
        request.compare.add(key=key, target=rpc.Compare.MOD, mod_revision=found)
        if value is None:
            request.success.add().request_delete_range.key = key
        else:
            put = request.success.add().request_put
            put.key, put.value, put.lease = key, value, lease
    return request


def _each_alone(writes: list[Write]) -> rpc.TxnRequest:
    """A nested transaction for each key, so that a conflict stops no other. This costs etcd more."""
    request = rpc.TxnRequest()
    for write in writes:
        _together(request.success.add().request_txn, [write]).failure.add().request_range.key = write.key
    return request


def _is_written(write: Write, reply: rpc.TxnResponse) -> bool:
    """Now, or by an earlier attempt whose answer was lost."""
    wanted = [] if write.value is None else [(write.value, write.lease)]
    return reply.succeeded or [(kv.value, kv.lease) for kv in reply.responses[0].response_range.kvs] == wanted


def _shown(write: Write) -> str:
    """Cut by bytes, because Kubernetes keeps only 4096 of the Job's result."""
    return escape(write.key).encode()[:100].decode(errors="ignore")
