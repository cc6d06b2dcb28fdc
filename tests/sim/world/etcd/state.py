"""What etcd replicates, and what a member has of it on its disk."""

import zlib
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from aetcd import rpc

from common.etcd.members import Peer

_WAL_FILE = 64 * 10**6


class Rejected(Exception):
    """etcd's own error, in its own words."""

    def __init__(self, text, code="FAILED_PRECONDITION"):
        super().__init__(f"etcdserver: {text}")
        self.code = code


class Change(NamedTuple):
    revision: int
    kv: rpc.KeyValue
    deleted: bool = False


class User(NamedTuple):
    password: bytes
    """Empty for a user without one."""
    roles: tuple[str, ...] = ()


@dataclass
class State:
    """Members that have applied the same entries share one. So an entry changes only a copy, and no part of that."""

    cluster_id: int = 0
    index: int = 1
    term: int = 1
    peers: dict[int, Peer] = field(default_factory=dict)
    removed: frozenset[int] = frozenset()
    minor: int = 0
    downgrading: bool = False
    revision: int = 1
    compacted: int = 0
    keys: dict[bytes, rpc.KeyValue] = field(default_factory=dict)
    history: tuple[Change, ...] = ()
    leases: dict[int, int] = field(default_factory=dict)
    alarms: tuple = ()
    only_enforced: str | None = None
    """3.5 enforces only the kind of alarm that began last, and none once a kind has ended, until it restarts."""
    auth: bool = False
    auth_revision: int = 1
    users: dict[str, User] = field(default_factory=dict)
    roles: dict[str, tuple] = field(default_factory=dict)
    bulk: tuple[tuple[int, int], ...] = ()
    """The revisions that stand for many large writes, each with the bytes of their history."""
    ballast: int = 0
    """The bytes of live data beside the keys, which no compaction frees."""
    logged: int = 0
    """The bytes of all entries so far."""

    def copy(self):
        other = object.__new__(State)
        other.__dict__.update(self.__dict__)
        return other

    @property
    def voters(self):
        return [id for id, peer in self.peers.items() if not peer.learner]

    @property
    def contents(self):
        return {key: kv.value for key, kv in self.keys.items()}

    @property
    def in_use(self):
        return 20_480 + 128 * len(self.history) + sum(size for _, size in self.bulk) + self.ballast

    def has_alarm(self, kind):
        return any(alarm.kind == kind for alarm in self.alarms)

    def enforces(self, kind):
        return self.has_alarm(kind) and self.only_enforced in (None, kind)

    def put(self, key, value, lease, revision):
        if lease and lease not in self.leases:
            raise Rejected("requested lease not found", "NOT_FOUND")
        old = self.keys.get(key) or rpc.KeyValue(create_revision=revision)
        kv = rpc.KeyValue(key=key, value=value, lease=lease, mod_revision=revision, version=old.version + 1)
        kv.create_revision = old.create_revision
        self.keys = self.keys | {key: kv}
        self._record(Change(revision, kv))

    def delete(self, key, revision):
        if key in self.keys:
            self.keys = {other: kv for other, kv in self.keys.items() if other != key}
            self._record(Change(revision, rpc.KeyValue(key=key, mod_revision=revision), deleted=True))

    def _record(self, change):
        self.history += (change,)
        self.revision = change.revision

    def revoke(self, lease):
        if lease not in self.leases:
            raise Rejected("requested lease not found", "NOT_FOUND")
        revision = self.revision + 1
        for key in sorted(key for key, kv in self.keys.items() if kv.lease == lease):
            self.delete(key, revision)
        self.leases = {id: ttl for id, ttl in self.leases.items() if id != lease}

    def check_readable(self, revision):
        if revision > self.revision:
            raise Rejected("mvcc: required revision is a future revision", "OUT_OF_RANGE")
        if 0 < revision < self.compacted:
            raise Rejected("mvcc: required revision has been compacted", "OUT_OF_RANGE")

    def at(self, revision):
        self.check_readable(revision)
        last = {change.kv.key: change for change in self.history if change.revision <= revision}
        return {key: change.kv for key, change in last.items() if not change.deleted}

    def compact(self, revision):
        if revision <= self.compacted:
            raise Rejected("mvcc: required revision has been compacted", "OUT_OF_RANGE")
        live = self.at(revision)
        self.history = tuple(c for c in self.history if c.revision >= revision or live.get(c.kv.key) is c.kv)
        self.bulk = tuple((at, size) for at, size in self.bulk if at > revision)
        self.compacted = revision

    def hash(self, revision):
        self.check_readable(revision)
        changes = (change for change in self.history if change.revision <= (revision or self.revision))
        kept = (change for change in changes if change.revision > self.compacted or not change.deleted)
        return zlib.crc32(b"".join(change.kv.SerializeToString() for change in kept))

    def founded(self, members, token, minor):
        """The same data for a new cluster. Its IDs follow from the peer URLs and the token, as etcd's do."""
        peers = [Peer(_id(url, token), "", url, learner=False) for url in members.values()]
        fresh = State(_id(*sorted(members.values()), token), peers={peer.id: peer for peer in peers})
        names = ("cluster_id", "index", "term", "peers", "removed", "downgrading", "logged")
        return replace(self, minor=self.minor or minor, **{name: getattr(fresh, name) for name in names})


def _id(*words):
    return 2**40 + zlib.crc32(" ".join(words).encode())


@dataclass(eq=False)
class Data:
    """One member's data directory."""

    member_id: int
    state: State
    file_size: int = 0
    """Of the database. Only a defragmentation makes it smaller."""
    trimmed: tuple[int, int] = (0, 0)
    """The index of the last Raft snapshot, and how many bytes of entries were dropped by then."""
    is_self_signed: bool = False
    corrupt: bool = False
    """etcd cannot load it."""
    diverged: bool = False
    """etcd loads it, but it is not what the others have."""
    checksum: str = ""
    """Of the backup that it was built from."""

    @property
    def size(self):
        return max(self.file_size, self.state.in_use)

    @property
    def bytes(self):
        return self.size + 2 * _WAL_FILE + self.state.logged - self.trimmed[1]

    def advance(self, state, snapshot_count, wal_files):
        """etcd trims its log only at a Raft snapshot, and those come by the count of entries, whatever their size."""
        self.file_size = self.size
        self.state = state
        if state.index >= self.trimmed[0] + snapshot_count:
            self.trimmed = (state.index, max(self.trimmed[1], state.logged - (wal_files - 1) * _WAL_FILE))
