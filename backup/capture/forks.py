"""Whether a cluster's data continues what the bucket holds.

Volumes that are put back to an earlier state keep their epoch and cluster ID, and etcd then gives out revisions that
it has given out before. So only the data can tell: its revisions, the log's last events, and a snapshot's hash.
"""

import asyncio
import hashlib
import re
from collections import deque
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from aetcd import rpc

from backup.capture.feed import HistoryGap, follow
from backup.capture.snapshot import HASH_TIMEOUT
from backup.catalog.location import Catalog, Location
from backup.errors import BackupRefused
from backup.format.layout import Fingerprint, Fork, Manifest, Segment
from backup.format.segments import Batch, responses
from common.etcd.client import Client
from common.etcd.errors import EtcdError
from common.gate import epoch_number
from common.units import now

_REVISIONS, _SEGMENTS, _BYTES = 200, 16, 2**22  # of the log's end, compared event by event
_EVENTS = 4_000_000
_HASHES = 3  # snapshots whose hash is asked for, to find what two histories share
_TIMEOUT, _TIMEOUT_IF_THINNED = 60, 2


@dataclass(frozen=True)
class BranchHead:
    """The end of the branch that an epoch writes to."""

    branch: str
    backups: tuple[Manifest, ...]
    """Sorted by revision, the highest last."""
    segments: tuple[Segment, ...]
    superseded_by: str
    """A later epoch of the same cluster, if the bucket has one."""

    @classmethod
    def of(cls, catalog: Catalog, lineage: str, epoch: str) -> "BranchHead":
        branch = catalog.branch_of(epoch)
        backups = [b for b in catalog.backups if b.branch == branch and not b.lagging]
        backups.sort(key=lambda backup: (backup.revision, backup.time))
        last = catalog.log.newest(branch, backups[-1].revision if backups else 0)[-1:]
        recent = deque(catalog.log.since(branch, max(0, last[0].last - _REVISIONS)) if last else (), _SEGMENTS)
        segments = sorted({*recent, *last}, key=lambda segment: segment.last)
        while sum(segment.size for segment in segments[:-1]) > _BYTES:
            del segments[0]
        newest = next((b.epoch for b in reversed(catalog.backups) if b.lineage == lineage), epoch)
        superseded = newest != epoch and epoch_number(newest) >= epoch_number(epoch)
        return cls(branch, tuple(backups), tuple(segments), newest if superseded else "")

    @property
    def logged(self) -> int:
        return self.segments[-1].last if self.segments else 0

    @property
    def revision(self) -> int:
        return max(self.logged, self.backups[-1].revision if self.backups else 0)


@dataclass(frozen=True)
class Comparison:
    """How a member's data compares with the head of a branch."""

    present: int
    fork: Fork | None = None
    lagging: bool = False
    """The member is behind the bucket, and has no quorum that could tell whether it will catch up."""
    resume: int = 0
    """The revision from which the log may continue. 0 unless the histories are known to be the same."""


async def compare(client: Client, location: Location, head: BranchHead, restarted: bool = True) -> Comparison:
    """Read `head` before this call. Members that have not `restarted` since the last one have the same volumes."""
    present, cluster_id, has_quorum = await _present(client)
    cause, shared = "", 0
    if present < head.revision:
        if not has_quorum:
            return Comparison(present, lagging=True)
        cause = f"etcd is at revision {present}, and the bucket has {head.revision}"
    elif has_quorum and head.backups and await _has_older_users(client, head.backups[-1]):
        cause = f"etcd's users and roles are older than those of {head.backups[-1].name}"
    if head.superseded_by:
        cause = f"etcd has the data of an earlier epoch than {head.superseded_by}, which the bucket has"
    if not (cause or restarted):
        return Comparison(present)

    same, different = await _compare_log(client, cluster_id, location, head, present)
    if different:
        cause = cause or f"etcd's revision {different} is not the one in the change log"
    resume, shared = same if same == head.logged else 0, same
    # Equal writes can follow different ones, so a short stretch of the log is weaker evidence than a hash.
    for backup in [b for b in reversed(head.backups) if shared - _REVISIONS < b.revision <= present][:_HASHES]:
        if (equal := await _compare_hash(client, backup)) is False:
            cause, shared = cause or f"etcd's history up to revision {backup.revision} is not that of {backup.name}", 0
        elif equal:
            resume, shared = resume or backup.revision, max(shared, backup.revision)
        if equal or not cause:
            break
    if cause:
        return Comparison(present, Fork(time=now(), cause=cause[:300], shared=shared))
    return Comparison(present, resume=resume if shared >= head.revision else 0)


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
    client: Client, cluster_id: int, location: Location, head: BranchHead, present: int
) -> tuple[int, int]:
    """The last revision that is the same in both, and the first that differs. 0 for none."""
    last, same = min(head.logged, present), 0
    try:
        events = (event for _, event in location.changes(head.segments))
        stored = await location.run(_digests, events, head.logged - _REVISIONS)
    except BackupRefused:  # its key is gone, or it is damaged
        return 0, 0
    after, thinned = min(stored, default=last + 1) - 1, 0
    while after < last:
        try:
            async with (
                asyncio.timeout(_TIMEOUT_IF_THINNED if thinned else _TIMEOUT),
                aclosing(follow(client, cluster_id, after, not thinned, location.tenant)) as batches,
            ):
                async for batch in batches:
                    for revision, digest in (await location.run(_digests, _events(batch), 0)).items():
                        if revision <= last and revision in stored:
                            if digest != stored[revision]:
                                return same, 0 if thinned else revision
                            same = revision
                    if (after := batch.last) >= last:
                        break
        except HistoryGap as gap:
            if thinned or not after < gap.compacted <= last:
                break
            # A compaction drops events of the revision that it stops at, so a difference there shows no fork.
            after, thinned = (last - 1, last) if gap.compacted == last else (gap.compacted, 0)
        except (TimeoutError, BackupRefused):
            break
    return same, 0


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
