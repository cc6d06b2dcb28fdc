"""The change log's writer: one watch in, segments out, and a small buffer between them.

While S3 is down the buffer fills and the watch is no longer read, so etcd's own history holds the backlog.
If a compaction takes that away, the log goes on from the present and asks for a snapshot. A restore only
follows revisions that have no hole, and changes from a backlog are marked as late, because their times are unknown.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

from backup.capture.feed import HistoryGap, follow
from backup.capture.observer import POLL, Observer
from backup.capture.position import MAX_SEGMENTS, Position
from backup.capture.proof import Source, prove
from backup.capture.ttls import TTLs
from backup.catalog.location import Location
from backup.catalog.succession import Proof
from backup.errors import BackupError
from backup.format import segments
from backup.format.layout import Manifest, Segment, microseconds, moment, segment_key
from backup.format.segments import MAX_STORED, TARGET_SIZE, Batch
from common.backoff import Backoff
from common.errors import OperatorError
from common.etcd.client import Client

BUFFER = 4 * TARGET_SIZE
MAX_REVISIONS, MAX_BYTES = 1_000_000, 256 * 2**20  # beyond these a replay would be slow
_NEWS_PAUSE = 3  # seconds
_BATCH_OVERHEAD = 400  # what Python spends on one, beside its data
_STALL = 1  # seconds for which the watch may go unread before what waits in it counts as a backlog
_RECONNECTS, _UPLOADS = Backoff(0.1, 10), Backoff(0.5, 10)

Members = Callable[[], Awaitable[Sequence[Source]]]


class Archiver:
    """`members` finds the members to follow, the best first. `location` and `interval` may be changed at any time."""

    def __init__(self, location: Location, position: Position, interval: float, members: Members) -> None:
        self.location, self.interval, self._members = location, interval, members
        self.timeline = position.head.timeline
        self.gap = self._read_error = self._write_error = ""
        self.unproven: Proof | None = None
        """Once this is set, nothing more is archived: the data needs a new timeline, with a new archiver."""
        self.observer = Observer(self.timeline.id)
        self.following = False
        """The watch is open, on data that is known to continue the timeline."""
        self.stored = self._seen = position.stored
        self.stored_time = position.head.segment.end if position.head.segment else None
        self._head = position.head
        self._base = position.base
        self._since = position.since
        self._segments = position.segments
        self._bytes = position.bytes
        self._last_base: Manifest | None = None
        self._quiet_until = microseconds(position.quiet_until)
        """What has not been seen yet is known to have been written after this microsecond."""
        self._backlog = 0
        """The revisions up to this one were written while the watch was not being read."""
        self._pending: list[Batch] = []
        self._pending_size = self._cluster_id = 0
        self._ttls = TTLs(lambda: self._followed)
        self._followed: Client
        self._caught_up_at = self._watched_since = self._time()
        self._wanted = 0
        self._closing = False
        self._changed = asyncio.Condition()
        self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]

    @property
    def needs_snapshot(self) -> bool:
        many = max(self._segments, self.observer.count) >= MAX_SEGMENTS
        return self.broken or many or self._bytes >= MAX_BYTES or self.stored - self._base >= MAX_REVISIONS

    @property
    def broken(self) -> bool:
        """What is being archived follows no snapshot, so it cannot be restored yet."""
        return self._base < self._since or not self._base or bool(self.unproven)

    @property
    def lag(self) -> float:
        """Writes of at most this age may be missing from S3."""
        return self._time() - min([self._caught_up_at, *(batch.time / 1e6 for batch in self._pending[:1])])

    @property
    def error(self) -> str:
        return self._write_error or self._read_error

    @property
    def running(self) -> bool:
        return not any(task.done() for task in self._tasks)

    def based_on(self, backup: Manifest) -> None:
        if not backup.continuous or backup.lagging or backup.timeline != self.timeline.id or backup == self._last_base:
            return
        backups = sorted({*self._head.backups, backup}, key=lambda known: (known.revision, known.time))
        self._head = replace(self._head, backups=tuple(backups[-3:]))
        if backup.revision > self._base:
            self._base, self._segments, self._bytes = backup.revision, 0, 0
        self._last_base, self.observer.count = backup, 0
        self.observer.unsure |= backup.leases != 0

    def announce_news(self, event: asyncio.Event) -> None:
        """Sets the event whenever there is something new to report or to act on."""

        def news() -> object:
            return self.stored, self.error, self.gap, self.needs_snapshot, self.observer.auth, self.lag > self.interval

        async def keep_looking() -> None:
            while True:
                known = news()
                while news() == known:
                    await asyncio.sleep(_NEWS_PAUSE)
                event.set()

        self._tasks.append(asyncio.create_task(keep_looking()))

    async def observe(self) -> bool:
        """Returns whether the present users, roles and leases have been recorded in S3."""
        with suppress(OperatorError):
            if self.following:
                await self.observer.poll(self._followed, self.location, 0)
                return self.following
        return False

    async def flush(self, revision: int, timeout: float) -> bool:
        """Uploads without waiting for the interval. Returns whether this revision and the buffer reached S3 in time."""
        revision = max(revision, self._seen)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout), self._changed:
                self._wanted = max(self._wanted, revision)
                self._changed.notify_all()
                await self._changed.wait_for(lambda: self.unproven or self._has_stored(revision))
                return self._has_stored(revision)
        return False

    async def close(self) -> None:
        self._closing = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(2):
                    await self.observe()
            self._tasks[0].cancel()
            if self._ttls.asked and not await self.flush(0, 3):  # the members may be gone, and the writes matter more
                self._ttls.give_up()
            await self.flush(0, 3)
            await self._store_last_answer()
        finally:
            self._ttls.give_up()
            for task in self._tasks:
                task.cancel()
        await asyncio.wait(self._tasks)
        for task in self._tasks:
            if not task.cancelled():
                task.result()  # only a bug ends a task in another way, so raise it

    def _time(self) -> float:
        return self.location.clock.now().timestamp()

    def _has_stored(self, revision: int) -> bool:
        return self._seen >= revision and not self._holds(revision)

    def _holds(self, revision: int) -> bool:
        return bool(self._pending) and self._pending[0].first <= revision

    async def _read(self) -> None:
        failures = 0
        while True:
            caught_up_at = self._caught_up_at
            try:
                if not (members := await self._members()):
                    raise BackupError("no member answers")
                async with asyncio.TaskGroup() as group:
                    # Connect anew, as the last connection may have died silently. The checks share it, to notice that.
                    source = members[failures % len(members)]
                    client = self._followed = Client(source.client.endpoint, source.client.dialer, streams=True)
                    state = await client.state()
                    await self._resume(replace(source, client=client))
                    self._cluster_id = state.cluster_id
                    group.create_task(self._check_liveness(client))
                    if state.leader_id:  # without a leader no answer comes, and the last writes must not wait
                        await self._observe(client)
                    group.create_task(self._keep_observing(client))
                    await self._follow(client)
            except* OperatorError as errors:
                self._read_error = str(errors.exceptions[0])
            self.following = False
            if self._closing:  # a call that fails just then raises its error instead of the cancellation
                raise asyncio.CancelledError
            await self._store_last_answer()
            failures = failures + 1 if caught_up_at == self._caught_up_at else 0
            await asyncio.sleep(min(_RECONNECTS.delay(failures + 1), max(1, self.interval / 2)))

    async def _resume(self, source: Source) -> None:
        """While there was no connection, the volumes may have been put back to an earlier state."""
        async with self._changed:
            self._wanted = max(self._wanted, self._seen)
            self._changed.notify_all()
            await self._changed.wait_for(lambda: not self._pending)
        proof = await prove(source, self.location, self._head)
        if proof.lagging:
            raise BackupError(f"{source.client.endpoint.address} has no quorum, and is behind the backups")
        if not proof.continues:
            async with self._changed:
                self.unproven, self._read_error = proof, "the data is not known to continue its timeline"
                self._changed.notify_all()
            await asyncio.Future()
        if not 0 < self._seen <= proof.present:  # the log has not begun, or had skipped to a revision that is gone
            async with self._changed:
                self._seen = self._since = self._head.revision if self._base else proof.present
                self._changed.notify_all()

    async def _observe(self, client: Client) -> None:
        with suppress(OperatorError):  # the writes are still archived, and their users are marked as unknown
            await self.observer.poll(client, self.location, 0.8 * self.interval)

    async def _store_last_answer(self) -> None:
        with suppress(BackupError, TimeoutError):
            async with asyncio.timeout(3):
                await self.observer.store_last_answer(self.location)

    async def _keep_observing(self, client: Client) -> None:
        while True:
            await asyncio.sleep(POLL)
            if self.observer.is_due(self.location.clock.now(), self._seen):
                await self._observe(client)

    async def _follow(self, client: Client) -> None:
        await self._note_backlog(client)
        self.following = True
        while True:
            try:
                feed = follow(client, self._cluster_id, self._seen, self.location)
                async with aclosing(feed) as batches:
                    async for batch in batches:
                        await self._add(self._dated(batch))
                        if self._time() - batch.time / 1e6 > _STALL:
                            await self._note_backlog(client)
            except HistoryGap as gap:
                # A snapshot may have been taken since. If that is out of reach too, the next round goes to the present.
                present = await client.state()
                if present.cluster_id != self._cluster_id or present.revision <= self._seen:
                    raise BackupError(f"{gap}, and {client.endpoint.address} has no later revision") from None
                async with self._changed:
                    self._seen = self._since = self._base if self._base > self._seen else present.revision
                    self.gap = str(gap)
                    self._changed.notify_all()

    async def _note_backlog(self, client: Client) -> None:
        asked = self._time()
        self._backlog, self._watched_since = (await client.state()).revision, asked

    def _dated(self, batch: Batch) -> Batch:
        """Marks a batch that may have waited: in a backlog, or while this process could not keep up."""
        unchecked = batch.time / 1e6 - max(self._caught_up_at, self._watched_since)
        if batch.first <= self._backlog or unchecked > 2 * self._pause + 2 * _STALL:
            return replace(batch, written_after=min(self._quiet_until, batch.time))
        self._quiet_until = batch.time
        return batch

    @property
    def _pause(self) -> float:
        return min(max(0.5, self.interval / 4), 10)

    async def _add(self, batch: Batch) -> None:
        async with self._changed:
            self._ttls.ask(batch.leases)
            self.observer.expected |= batch.leases
            self._pending.append(batch)
            self._seen = batch.last
            self._pending_size += _memory_size(batch)
            if len(self._pending) == 1 or self._is_urgent():
                self._changed.notify_all()
            await self._changed.wait_for(lambda: self._pending_size < BUFFER)

    async def _check_liveness(self, client: Client) -> None:
        """A watch on a frozen or cut-off member is silent, just like one on an idle cluster."""
        while True:
            asked, pause = self._time(), self._pause
            state = await client.state(max(pause, 2))
            await asyncio.sleep(pause)
            if not state.leader_id:
                raise BackupError("the member that is followed has no leader")
            if self._seen >= state.revision:
                self._caught_up_at, self._read_error = asked, ""
                self._quiet_until = max(self._quiet_until, int(asked * 1e6))

    def _is_urgent(self) -> bool:
        return self._pending_size >= TARGET_SIZE or self._holds(self._wanted)

    async def _write(self) -> None:
        failures = 0
        while True:
            async with self._changed:
                await self._changed.wait_for(lambda: self._pending)
                # The rest of the interval is for the upload.
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._pending[0].time / 1e6 + 0.8 * self.interval - self._time()):
                        await self._changed.wait_for(self._is_urgent)
            try:
                await self._store(_next_segment(self._pending))
                failures, self._write_error = 0, ""
            except BackupError as error:
                failures, self._write_error = failures + 1, str(error)
                await asyncio.sleep(min(_UPLOADS.delay(failures), self.interval))

    async def _store(self, batches: list[Batch]) -> None:
        location, first, last = self.location, batches[0], batches[-1]
        leases = await self._ttls.of(_leases(batches))
        start, suffix, late = first.written_after or first.time, location.keys.suffix, bool(first.written_after)
        key = segment_key(location.root, self.timeline.id, first.first, last.last, start, last.time, suffix, late)
        data = await location.run(segments.pack, batches, leases, location.keys)
        await self.observer.admit(location, first.time, first.first)
        if fits := len(data) <= MAX_STORED:
            await location.run(location.store.put, key, data)
        async with self._changed:
            if fits:
                self._head = replace(self._head, segment=Segment.from_key(key, len(data)))
            else:
                self._since = max(self._since, last.last)
                self.gap = f"revision {last.last} is too large for the change log"
            del self._pending[: len(batches)]
            self._pending_size -= sum(map(_memory_size, batches))
            self._ttls.keep(_leases(self._pending))
            self.stored, self.stored_time = last.last, moment(last.time)
            self._segments, self._bytes = self._segments + 1, self._bytes + len(data)
            self._changed.notify_all()


def _leases(batches: list[Batch]) -> set[int]:
    return {lease for batch in batches for lease in batch.leases}


def _memory_size(batch: Batch) -> int:
    return sum(map(len, batch.parts)) + _BATCH_OVERHEAD * (1 + len(batch.leases))


def _next_segment(pending: list[Batch]) -> list[Batch]:
    batches, size = pending[:1], _memory_size(pending[0])
    for batch in pending[1:]:
        if (
            size >= TARGET_SIZE
            or batch.first != batches[-1].last + 1
            or batch.written_after != batches[-1].written_after
        ):
            break
        batches.append(batch)
        size += _memory_size(batch)
    return batches
