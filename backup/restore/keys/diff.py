"""The difference between two states of the chosen keys. It is kept in SQLite, so memory does not grow with it."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from aetcd import rpc

from backup.errors import BackupRefused
from backup.format.bolt import Database, Record
from backup.restore.download import fetch_snapshot
from backup.restore.plan import RestorePlan
from backup.restore.replay import compacted_at, revision_of
from backup.restore.seed import history, later_history
from backup.store.port import Downloads
from common.api.key_request import KeyRequest

Side = Literal["wanted", "found"]
_OVERHEAD = 100  # what etcd stores with each write, beside its key and value
_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA page_size = 32768;
CREATE TABLE wanted (key BLOB PRIMARY KEY, created, revision, lease, value);
CREATE TABLE found (key BLOB PRIMARY KEY, created, revision, lease, value);
CREATE TABLE changed (key BLOB PRIMARY KEY);
CREATE INDEX creation ON wanted (created);
"""
# Every key that differs is in one of these two views. `spared` says why it is not to be written.
_VIEWS = """
CREATE VIEW puts AS
SELECT key, w.value, w.lease, coalesce(f.revision, 0) AS found, w.created, CASE
    WHEN NOT {leased} AND (w.lease OR f.lease) THEN 'leased'
    WHEN key IN changed THEN 'changed'
    ELSE '' END AS spared
FROM wanted w LEFT JOIN found f USING (key)
WHERE f.key IS NULL OR (NOT {only_missing} AND (w.value, w.lease) != (f.value, f.lease));

CREATE VIEW deletes AS
SELECT key, NULL AS value, 0 AS lease, revision AS found, CASE
    WHEN NOT {leased} AND found.lease THEN 'leased'
    WHEN key IN changed THEN 'changed'
    ELSE '' END AS spared
FROM found
WHERE NOT {only_missing} AND key NOT IN (SELECT key FROM wanted);
"""
_WRITE = "SELECT key, value, lease, found, spared"


class Write(NamedTuple):
    key: bytes
    value: bytes | None
    """None deletes the key."""
    lease: int
    found: int
    """The revision at which the key was last changed, or 0 if it does not exist."""
    spared: Literal["", "leased", "changed"] = ""
    """Why it is only counted: the key has or had a lease, or was written after `unchangedSince`."""


class Size(NamedTuple):
    puts: int
    deletes: int
    unchanged: int
    leased: int
    bytes: int


class Diff:
    def __init__(
        self, database: sqlite3.Connection, request: KeyRequest, directory: Path, downloads: Downloads
    ) -> None:
        self._database = database
        self._chosen = request.chooser()
        self._needles = request.needles
        self._since = request.unchanged_since
        self._directory = directory
        self._downloads = downloads
        database.executescript(_SCHEMA + _VIEWS.format(leased=request.leased, only_missing=request.only_missing))

    def load_point(self, plan: RestorePlan) -> int:
        """Downloads the wanted state, and returns its revision."""
        with history(plan, self._directory, self._downloads, self._needles) as (revision, changes):
            self.apply("wanted", changes)
        return revision

    def load_later_log(self, plan: RestorePlan, point: int) -> int:
        """The state that was found is the point with this plan's log. Returns its revision."""
        self._database.execute("INSERT INTO found SELECT * FROM wanted")
        with later_history(plan, point, self._directory, self._downloads) as records:
            self.apply("found", self._noting_changes(records))
        return plan.revision

    def load_safety_backup(self, plan: RestorePlan) -> int:
        """Downloads the state that was found, and returns its revision. Call it after `load_point`."""
        path = self._directory / "safety.db"
        fetch_snapshot(plan, path, self._downloads)
        with path.open("rb") as file:
            snapshot = Database(file)
            self.apply("found", self._noting_changes(snapshot.records(b"key", self._needles)))
            revision = revision_of(snapshot)
            compacted = compacted_at(snapshot)
        path.unlink()
        # A compaction keeps the revision of every key that exists, but no trace of a deletion.
        if self._since and compacted > self._since and self._count("puts WHERE NOT found AND spared = ''"):
            raise BackupRefused(
                f"etcd has compacted its history past revision {self._since}, so it cannot tell which keys were "
                "deleted after that; run the command again, or give a later unchangedSince"
            )
        return revision

    def _noting_changes(self, records: Iterator[Record]) -> Iterator[rpc.KeyValue]:
        """Only a record's position has the revision of a deletion."""
        for position, record in records:
            kv = rpc.KeyValue.FromString(record)
            if self._since and int.from_bytes(position[:8]) > self._since and self._chosen(kv.key):
                self._database.execute("REPLACE INTO changed VALUES (?)", (kv.key,))
            yield kv

    def apply(self, side: Side, changes: Iterable[rpc.KeyValue]) -> None:
        """A change without a version is a deletion, as in etcd's own records."""
        self._write(f"REPLACE INTO {side} VALUES (?, ?, ?, ?, ?)", changes)
        self._drop_deleted(side)

    def apply_rewritten(self, found: Iterable[rpc.KeyValue], changes: Iterable[rpc.KeyValue]) -> None:
        """The wanted state is the one found with these changes. No other key can differ, so the rest is left out."""
        self._write("REPLACE INTO wanted VALUES (?, ?, ?, ?, ?)", changes)
        if self._count("wanted"):
            self._write("REPLACE INTO found SELECT key, ?2, ?3, ?4, ?5 FROM wanted WHERE key = ?1", found)
        self._drop_deleted("wanted")
        self._drop_deleted("found")

    def _write(self, statement: str, changes: Iterable[rpc.KeyValue]) -> None:
        rows = (
            (kv.key, kv.create_revision, kv.mod_revision, kv.lease, kv.value if kv.version else None)
            for kv in changes
            if self._chosen(kv.key)
        )
        self._database.executemany(statement, rows)

    def _drop_deleted(self, side: Side) -> None:
        self._database.execute(f"DELETE FROM {side} WHERE value IS NULL")

    def size(self) -> Size:
        puts, stored = self._one("SELECT count(*), total(length(key) + length(value)) FROM puts WHERE spared = ''")
        deletes, tombstones = self._one("SELECT count(*), total(length(key)) FROM deletes WHERE spared = ''")
        return Size(
            puts=puts,
            deletes=deletes,
            unchanged=self._count("wanted") - self._count("puts"),
            leased=self._count("puts WHERE spared = 'leased'") + self._count("deletes WHERE spared = 'leased'"),
            bytes=int(stored + tombstones) + _OVERHEAD * (puts + deletes),
        )

    def writes(self) -> Iterator[Write]:
        """Also those that are spared. What destroys something comes first, where a preview shows it.

        Keys come back in the order of their creation, because Kubernetes deletes an object whose owner is missing.
        """
        for source in ("deletes", "puts WHERE found ORDER BY created", "puts WHERE NOT found ORDER BY created"):
            yield from map(Write._make, self._database.execute(f"{_WRITE} FROM {source}"))

    def differences(self) -> Iterator[tuple[bytes, rpc.KeyValue | None, rpc.KeyValue | None]]:
        """Each key that is to be written, in order, as it was found and as it is wanted."""
        keys = "SELECT key FROM puts WHERE spared = '' UNION SELECT key FROM deletes WHERE spared = '' ORDER BY key"
        for (key,) in self._database.execute(keys):
            yield key, self.record("found", key), self.record("wanted", key)

    def record(self, side: Side, key: bytes) -> rpc.KeyValue | None:
        for revision, lease, value in self._database.execute(
            f"SELECT revision, lease, value FROM {side} WHERE key = ?", (key,)
        ):
            return rpc.KeyValue(key=key, mod_revision=revision, lease=lease, value=value)
        return None

    def _count(self, source: str) -> int:
        return self._one(f"SELECT count(*) FROM {source}")[0]

    def _one(self, query: str) -> tuple[int, ...]:
        return tuple(self._database.execute(query).fetchone())


@contextmanager
def diff(request: KeyRequest, directory: Path, downloads: Downloads) -> Iterator[Diff]:
    try:
        with closing(sqlite3.connect(directory / "keys.sqlite")) as database:
            yield Diff(database, request, directory, downloads)
    except sqlite3.OperationalError as error:
        raise BackupRefused(f"cannot keep the chosen keys in {directory}: {error}") from None
