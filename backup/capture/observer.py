"""Asks etcd for what it sends no events about, and stores an observation when that has changed."""

import asyncio
from collections.abc import Set
from datetime import datetime

from aetcd.rpc import rpc_pb2

from backup.catalog.location import Location
from backup.format import leases
from backup.format.layout import UNKNOWN, Manifest, auth_state, is_known, microseconds, moment, observation_key
from common.etcd.client import Client

POLL = 2  # seconds
_IDLE_POLL = 9 * 10**6  # microseconds; each question is an entry in the Raft log
_SILENCE = 30 * 10**6  # microseconds; for a write that is later than this after the last answer, users are unknown


class Observer:
    def __init__(self, timeline: str) -> None:
        self.auth, self.asked, self.count = "", 0, 0
        """The last answer, the microsecond at which it was asked for, and how many observations are stored."""
        self.expected = set[int]()
        """The leases that a restore would bring back, as far as they are known."""
        self.unsure = True
        """A snapshot or an earlier log may have leases that are not among those."""
        self._timeline, self._stored = timeline, 0
        self._listed = 0
        self._revision = 0
        self._lock = asyncio.Lock()

    def is_due(self, now: datetime, revision: int) -> bool:
        """While no key is written, it asks more rarely."""
        return revision != self._revision or not 0 <= microseconds(now) - self.asked < _IDLE_POLL

    async def poll(self, client: Client, location: Location, pace: float) -> None:
        """Leases that keep ending are stored every `pace` seconds, and a change to authentication at once."""
        async with self._lock:
            asked = microseconds(location.clock.now())
            expected = set(self.expected)
            unsure = self.unsure
            # This call goes through the Raft log, so the member has also applied every lease granted before it.
            status = await client.auth_status()
            changed = auth_state(status) != self.auth
            if changed or asked - self._listed >= pace * 1e6:
                reply = await client.call(rpc_pb2.LeaseLeasesRequest(), rpc_pb2.LeaseLeasesResponse)
                alive = await location.run(_ids, reply) if reply.leases else set()
                if changed or unsure or not expected <= alive:
                    await self._store(location, asked, status.header.revision, auth_state(status), alive)
                self.expected, self.unsure = (self.expected - expected) | alive, self.unsure and not unsure
                self._listed = asked
            self.asked, self._revision = asked, status.header.revision

    async def store_last_answer(self, location: Location) -> None:
        """An idle log stores nothing, so only this shows later that nobody had written by then."""
        async with self._lock:
            if self.asked > self._stored and is_known(self.auth):
                await self._store(location, self.asked, self._revision, self.auth, self.expected)

    def differs_from(self, backup: Manifest) -> bool:
        """Whether users or roles have changed since that backup, or authentication was turned on or off."""
        return is_known(self.auth) and self.auth != backup.auth and moment(self.asked) > backup.time

    async def admit(self, location: Location, arrived: int, revision: int) -> None:
        """Call this before storing writes. If etcd has not answered for long, it records the users as unknown."""
        if arrived - self.asked > _SILENCE and self.auth != UNKNOWN:
            await self._store(location, arrived, revision, UNKNOWN, set())

    async def _store(self, location: Location, at: int, revision: int, auth: str, alive: Set[int]) -> None:
        key = observation_key(location.root, self._timeline, at, self.asked, revision, auth, location.keys.suffix)
        await location.run(lambda: location.store.put(key, leases.pack(alive, location.keys)))
        self.auth, self._stored, self.count = auth, at, self.count + 1


def _ids(reply: rpc_pb2.LeaseLeasesResponse) -> set[int]:
    return {lease.ID for lease in reply.leases}
