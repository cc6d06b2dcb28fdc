"""Applies the change log to a snapshot by appending to etcd's own table of revisions.

An event is the very record that etcd stored, so keys, values, versions and revisions come out exactly as
they were, and so does etcd's hash of them. History is compacted on the way, as a restore would do anyway:
the result is no larger than its live data, whatever the length of the log. Only a `short_tail` is added as it is.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from aetcd import rpc

from backup.errors import BackupRefused
from backup.format.bolt import Database, Record
from backup.format.leases import LiveLeases
from backup.format.segments import UNANSWERED, Content
from backup.restore.by_key import Write, shares
from common.api.requests import ACCEPT_LOSS
from common.etcd.messages_pb2 import StoredLease

UNKNOWN_TTL = 10  # seconds, for a lease that had ended before the archiver could ask about it
UNANSWERED_TTL = 3600  # for a lease of unknown length: a key that expires early is lost, a late one is not

_TAIL_SHARE = 64  # so that the result hardly comes nearer to the quota than its source was
_LONGEST_TAIL = 16 * 2**20  # bytes of memory
_RECORD_COST = 160
_REVISION = struct.Struct(">qcq")  # revision, "_", position in the revision; a deletion adds "t"
_COMPACTED = (b"scheduledCompactRev", b"finishedCompactRev")


def revision_of(database: Database) -> int:
    return max(1, int.from_bytes(database.last_key(b"key")[:8]), compacted_at(database))


def compacted_at(database: Database) -> int:
    return max((int.from_bytes(value[:8]) for key, value in database.records(b"meta") if key in _COMPACTED), default=0)


def replay(
    database: Database,
    log: Callable[[], Iterator[Content]],
    until: int,
    compact: int,
    alive: LiveLeases | None = None,
    may_guess: bool = True,
) -> dict[bytes, Iterable[Record]]:
    """The buckets that differ once the log, which is read twice, is applied and history is compacted."""
    start = revision_of(database)
    if start > until:
        raise BackupRefused(f"the snapshot is at revision {start}, after the wanted {until}")
    compact = max(compact, compacted_at(database))
    leases, guessed = dict(database.records(b"lease")), set[int]()

    def records() -> Iterator[Record]:
        return chain(database.records(b"key"), _appended(log(), start, until, leases, guessed))

    edge = compact.to_bytes(8)
    survey = _Survey(edge, alive.revision if alive else until)
    survey.read(records(), database.directory)
    if not may_guess and (unknown := guessed & survey.attached):
        why = f"etcd never told the change log the TTL of {len(unknown)} of the leases that keys have at this point"
        raise BackupRefused(f"{why}. To give those leases an hour, add {ACCEPT_LOSS} after the point")
    if alive:
        # A lease that still has a key ended after the point, and one that was used later may be a new one.
        staying = alive.leases | survey.newer | survey.attached
        leases = {id: lease for id, lease in leases.items() if int.from_bytes(id, signed=True) in staying}

    def survives(place: int, revision: bytes) -> bool:
        if revision[:8] > edge:
            return True
        if len(revision) > _REVISION.size:
            # A deletion on the edge stays, as in etcd: etcdutl bumps the revision from the last record that it finds.
            return revision[:8] == edge
        return survey.is_latest(place)

    meta = dict(database.records(b"meta"))
    if compact:
        meta |= dict.fromkeys(_COMPACTED, _REVISION.pack(compact, b"_", 0))
    return {
        b"key": (record for place, record in enumerate(records()) if survives(place, record[0])),
        b"lease": sorted(leases.items()),
        b"meta": sorted(meta.items()),
    }


class _Survey:
    """What one pass over the records finds. It keeps a bit for each."""

    def __init__(self, edge: bytes, observed: int) -> None:
        self._edge = edge
        self._observed = observed
        self._compacted = 0
        """How many records there are up to the edge."""
        self._latest = bytearray()
        self.attached = set[int]()
        """The leases that keys have in the end."""
        self.newer = set[int]()
        """The leases that were used after the observed revision."""

    def read(self, records: Iterator[Record], scratch: Path) -> None:
        for share in shares(self._writes(records), scratch):
            self._latest = self._latest or bytearray(self._compacted // 8 + 1)
            places = {}
            leases = {}
            for key, place, lease in share:
                leases[key] = lease
                if place < self._compacted:
                    places[key] = place
            self.attached.update(filter(None, leases.values()))
            for place in places.values():
                self._latest[place // 8] |= 1 << place % 8

    def is_latest(self, place: int) -> bool:
        """It is its key's last record up to the edge."""
        return bool(self._latest[place // 8] >> place % 8 & 1)

    def _writes(self, records: Iterator[Record]) -> Iterator[Write]:
        for place, (revision, value) in enumerate(records):
            kv = rpc.KeyValue.FromString(value)
            lease = kv.lease
            if revision[:8] <= self._edge:
                self._compacted = place + 1
            if lease and int.from_bytes(revision[:8]) > self._observed:
                self.newer.add(lease)
            yield kv.key, place, lease


class Tail(NamedTuple):
    revisions: list[Record]
    leases: list[Record]
    """All of them."""


def short_tail(database: Database, log: Iterator[Content], until: int, alive: LiveLeases | None) -> Tail | None:
    """What a log adds that is too short to be worth compacting. None if only `replay` will do.

    It takes no pass over the snapshot, which in a handover would be most of the outage.
    """
    start = revision_of(database)
    if start > until or not database.right_edge(b"key"):
        return None
    leases = dict(database.records(b"lease"))
    guessed: set[int] = set()
    room = min(database.size // _TAIL_SHARE, _LONGEST_TAIL)
    revisions = []
    for key, value in _appended(log, start, until, leases, guessed):
        revisions.append((key, value))
        room -= len(value) + _RECORD_COST
        if room < 0:
            return None
    # What becomes of such a lease depends on whether any key has it.
    if guessed or (alive and any(int.from_bytes(id, signed=True) not in alive.leases for id in leases)):
        return None
    return Tail(revisions, sorted(leases.items()))


def changes(
    database: Database, log: Iterator[Content], until: int, needles: Sequence[bytes] = ()
) -> Iterator[rpc.KeyValue]:
    """Every record of the snapshot and then of the log, oldest first. A deletion has only its key.

    With `needles`, records whose keys contain none of them may be left out.
    """
    for _, value in chain(database.records(b"key", needles), records_between(log, revision_of(database), until)):
        yield rpc.KeyValue.FromString(value)


def records_between(log: Iterator[Content], after: int, until: int) -> Iterator[Record]:
    return _appended(log, after, until, None, set())


def _appended(
    log: Iterator[Content], revision: int, until: int, leases: dict[bytes, bytes] | None, guessed: set[int]
) -> Iterator[Record]:
    """The records after `revision`. Adds the leases that they need to `leases`, and notes whose TTLs it `guessed`."""
    for content in log:
        done, position = revision, 0
        for _, event in content.events():
            kv = event.kv
            if not done < kv.mod_revision <= until:
                continue
            if kv.mod_revision > revision + 1:
                raise BackupRefused(f"the change log lacks revision {revision + 1}")
            revision, position = kv.mod_revision, position + 1 if kv.mod_revision == revision else 0
            key = _REVISION.pack(revision, b"_", position)
            if event.type == rpc.Event.DELETE:
                yield key + b"t", rpc.KeyValue(key=kv.key).SerializeToString()
                continue
            if kv.lease and leases is not None:
                lease = kv.lease.to_bytes(8, signed=True)
                ttl = content.leases.get(kv.lease, 0)
                if ttl > 0 or lease not in leases:
                    guess = UNANSWERED_TTL if ttl == UNANSWERED else UNKNOWN_TTL
                    stored = StoredLease(id=kv.lease, ttl=ttl if ttl > 0 else guess)
                    leases[lease] = stored.SerializeToString()
                    if ttl == UNANSWERED:
                        guessed.add(kv.lease)
                    else:
                        guessed.discard(kv.lease)
            yield key, kv.SerializeToString()
    if revision < until:
        raise BackupRefused(f"the change log ends at revision {revision}, before the wanted {until}")
