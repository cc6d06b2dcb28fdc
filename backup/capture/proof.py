"""Proves that a member's data continues a timeline. What cannot be proven begins another, so no fork is missed.

Volumes that are put back keep their epoch and cluster ID, and etcd then gives out revisions again. A member that has
been running all along rules that out. Without such a witness, only a snapshot's hash and the log's last events can.
"""

import asyncio
import hashlib
import re
from collections import deque
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from aetcd import rpc

from backup.capture.feed import HistoryGap, follow
from backup.capture.position import Head
from backup.capture.snapshot import HASH_TIMEOUT
from backup.catalog.location import Location
from backup.catalog.log import Log
from backup.catalog.succession import Proof
from backup.errors import BackupRefused
from backup.format.layout import Fingerprint, Manifest, Segment
from backup.format.segments import Batch, responses
from common.etcd.client import Client
from common.etcd.errors import EtcdError

_REVISIONS, _SEGMENTS, _BYTES = 1000, 64, 2**23  # of the log's end, compared event by event
_CONVINCING = 50  # equal revisions in a row; a few equal writes can well follow different ones
_EVENTS = 4_000_000
_HASHES = 3  # snapshots whose hash is asked for, to find what two histories share
_TIMEOUT = 60


@dataclass(frozen=True)
class Source:
    """A member to read from."""

    client: Client
    witnessed: bool = False
    """It, or a member that shares a quorum with it, has been running since the timeline was last proven."""


@dataclass
class _Run:
    """The revisions after `after`, up to `last`, are the same in the member and in the log."""

    after: int = 0
    last: int = 0
    differs_at: int = 0


async def prove(source: Source, location: Location, head: Head) -> Proof:
    """Read `head` before this call."""
    client = source.client
    present, cluster_id, has_quorum = await _present(client)
    newest = head.backups[-1] if head.backups else None
    contradiction = ""
    if newest and newest.cluster_id not in ("", f"{cluster_id:x}"):
        return Proof(present, contradiction=f"etcd has another cluster ID than backup {newest.name}")
    if present < head.revision:
        if not has_quorum:
            return Proof(present, lagging=True)
        contradiction = f"etcd is at revision {present}, and the bucket has {head.revision}"
    elif has_quorum and newest and await _has_older_users(client, newest):
        contradiction = f"etcd's users and roles are older than those of {newest.name}"

    # A Pod's status can lag behind a restart, so even a witness is held against the last revision.
    trusted = source.witnessed and not contradiction
    run = await _compare_log(client, cluster_id, location, head, present, 1 if trusted else _REVISIONS)
    if run.differs_at:
        contradiction = contradiction or f"etcd's revision {run.differs_at} is not the one in the change log"
    if not contradiction and (trusted or not head.revision):
        return Proof(present, continues=True, shared=head.revision)

    shared = run.last if run.last - run.after >= _CONVINCING else 0
    for backup in [b for b in reversed(head.backups) if shared < b.revision <= present][:_HASHES]:
        equal = await _compare_hash(client, backup)
        if equal is False:
            contradiction = contradiction or f"etcd's history up to {backup.revision} is not that of {backup.name}"
        elif equal:
            shared = max(backup.revision, run.last if run.after <= backup.revision else 0)
            break
    return Proof(present, shared >= head.revision and not contradiction, shared, contradiction)


async def _present(client: Client) -> tuple[int, int, bool]:
    """The revision, the cluster's ID, and whether a quorum confirms that no member has a later revision."""
    state = await client.state()
    if state.leader_id:
        with suppress(EtcdError):
            reply = await client.call(rpc.RangeRequest(key=b"\0", count_only=True), rpc.RangeResponse)
            return reply.header.revision, state.cluster_id, True
    return state.revision, state.cluster_id, False


async def _has_older_users(client: Client, backup: Manifest) -> bool:
    if known := re.match("[0-9]+", backup.auth):
        with suppress(EtcdError):
            return (await client.auth_status()).authRevision < int(known[0])
    return False


async def _compare_hash(client: Client, backup: Manifest) -> bool | None:
    """None when they cannot be compared, as after any compaction."""
    if known := backup.fingerprint:
        with suppress(EtcdError):
            found = Fingerprint.of(await client.hash_kv(known.revision, HASH_TIMEOUT), known.revision)
            if found == known:
                return True
            if found.compacted == known.compacted:
                # After a compaction at this very revision, etcd answers with a hash that it has made another way.
                await client.check_revision(known.revision - 1)
                return False
    return None


async def _compare_log(
    client: Client, cluster_id: int, location: Location, head: Head, present: int, revisions: int
) -> _Run:
    if not head.segment:
        return _Run()
    last = min(head.logged, present)
    try:
        segments = await location.run(_segments_before, location, head.segment, last, revisions)
        events = (event for _, event in location.changes(segments))
        stored = await location.run(_digests, events, last - revisions)
    except BackupRefused:  # its key is gone, or it is damaged
        return _Run()
    after = last
    while after in stored:
        after -= 1
    run = _Run(after, after)
    while run.last < last and not run.differs_at:
        try:
            await _extend(run, client, cluster_id, location, stored, last)
        except HistoryGap as gap:
            if not run.last < gap.compacted < last:
                break
            run = _Run(gap.compacted, gap.compacted)
        except (TimeoutError, BackupRefused):
            break
    return run if run.last > run.after else _Run(differs_at=run.differs_at)


async def _extend(
    run: _Run, client: Client, cluster_id: int, location: Location, stored: dict[int, bytes], last: int
) -> None:
    changes = follow(client, cluster_id, run.last, location)
    async with asyncio.timeout(_TIMEOUT), aclosing(changes) as batches:
        async for batch in batches:
            for revision, digest in (await location.run(_digests, _events(batch), 0)).items():
                if digest != stored[revision]:
                    run.differs_at = revision
                    return
                run.last = revision
                if revision == last:
                    return


def _segments_before(location: Location, newest: Segment, last: int, revisions: int) -> list[Segment]:
    """Those that have the last few revisions up to `last`. The list is empty rather than large."""
    if revisions == 1:
        return [newest] if newest.size <= _BYTES else []
    listed = Log(location.store, location.root).since(newest.timeline, max(0, last - revisions))
    segments = deque(takewhile(lambda segment: segment.first <= last, listed), _SEGMENTS)
    while sum(segment.size for segment in segments) > _BYTES:
        segments.popleft()
    return list(segments)


def _events(batch: Batch) -> Iterable[Any]:
    return (event for data in batch.parts for response, _, _ in responses(data) for event in response.events)


def _digests(events: Iterable[Any], after: int) -> dict[int, bytes]:
    hashes: dict[int, Any] = {}
    for count, event in enumerate(events):
        if count > _EVENTS:
            raise BackupRefused("there are too many events to compare")
        if (revision := event.kv.mod_revision) > after:
            if revision not in hashes:
                hashes[revision] = hashlib.sha256()
            hashes[revision].update(event.SerializeToString())
    return {revision: found.digest() for revision, found in hashes.items()}
