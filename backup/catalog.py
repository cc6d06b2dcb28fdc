"""What one cluster's place in a bucket holds. The bucket alone is the catalog."""

import re
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache, partial
from itertools import accumulate, islice
from typing import Any, ParamSpec, TypeVar

from backup import segments
from backup.envelope import Keys
from backup.errors import BackupError, Refusal
from backup.format import MAX_MANIFEST, Manifest, Segment, moment, snapshot_key
from backup.store import Entry, Store
from backup.threads import in_thread

MAX_BACKUPS, READING_SECONDS = 20_000, 90
_AT_ONCE = 8
P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Catalog:
    backups: tuple[Manifest, ...] = ()
    """Oldest first."""
    segments: tuple[Segment, ...] = ()
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why, by the backup's name."""
    strays: tuple[Entry, ...] = ()
    """Snapshots that have no manifest."""

    def family(self, lineage: str, parent: str = "") -> set[str]:
        """A lineage and those that it descends from."""
        family = {lineage, parent} - {""}
        while more := {b.parent for b in self.backups if b.lineage in family} - family - {""}:
            family |= more
        return family

    def log(self, epoch: str) -> list[Segment]:
        return self._logs.get(epoch, [])

    def chain(self, backup: Manifest) -> list[Segment]:
        """The segments that follow a backup with no revision missing. They may overlap."""
        log, chain, reached = self.log(backup.epoch), [], backup.revision
        for segment in log[bisect_left(self._reaches.get(backup.epoch, []), reached + 1) :]:
            if segment.first > reached + 1:
                break
            if segment.last > reached:
                chain.append(segment)
                reached = segment.last
        return chain

    @cached_property
    def _logs(self) -> dict[str, list[Segment]]:
        logs: dict[str, list[Segment]] = {}
        for segment in sorted(self.segments, key=lambda segment: (segment.first, segment.last)):
            logs.setdefault(segment.epoch, []).append(segment)
        return logs

    @cached_property
    def _reaches(self) -> dict[str, list[int]]:
        return {epoch: list(accumulate((segment.last for segment in log), max)) for epoch, log in self._logs.items()}


@dataclass(frozen=True)
class Location:
    """A cluster's place in a bucket, and the keys to what lies there."""

    store: Store
    root: str
    keys: Keys = Keys()  # noqa: RUF009 (it is frozen)
    tenant: str = ""
    """The namespace whose share of the threads this place's calls use."""

    async def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a blocking call off the event loop."""
        return await in_thread(self.tenant, partial(function, *args, **kwargs))

    def key(self, backup: Manifest) -> str:
        return snapshot_key(self.root, backup.epoch, backup.file)

    def manifest_key(self, backup: Manifest) -> str:
        return snapshot_key(self.root, backup.epoch, f"{backup.name}.json")

    def catalog(self) -> Catalog:
        manifests, files, log = dict[str, Entry](), dict[str, Entry](), list[Segment]()
        for entry in self.store.entries(self.root):
            # The depth matters: another cluster's prefix may lie inside this root.
            path = entry.key.removeprefix(self.root)
            if found := re.fullmatch(r"[^/]+/snapshots/([^/]+)\.json", path):
                manifests[found[1]] = entry
            elif re.fullmatch(r"[^/]+/snapshots/[^/]+\.db\.zst(\.age)?", path):
                files[entry.key] = entry
            elif path.count("/") == 2 and (segment := Segment.from_key(entry.key, entry.size)):
                log.append(segment)
        if len(manifests) > MAX_BACKUPS:
            raise Refusal(f"{self.store.url(self.root)} holds more than the {MAX_BACKUPS} backups that it may have")
        fetch = partial(self._manifest, time.monotonic() + READING_SECONDS)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            read = dict(zip(manifests, pool.map(fetch, manifests.values()), strict=True))
        unreadable = {name: why for name, why in read.items() if isinstance(why, str)}
        backups = []
        for name, backup in read.items():
            if isinstance(backup, str):
                continue
            file = files.get(self.key(backup))
            if self.manifest_key(backup) != manifests[name].key:
                unreadable[name] = f"{manifests[name].key} is the manifest of another backup"
            elif not file or file.size != backup.stored_size:
                has = f"has {file.size} bytes instead of {backup.stored_size}" if file else "is missing"
                unreadable[name] = f"backup {name} is damaged: {self.key(backup)} {has}"
            else:
                backups.append(backup)
        strays = (entry for key, entry in files.items() if key.rpartition("/")[2].partition(".db.")[0] not in manifests)
        return Catalog(
            tuple(sorted(backups, key=lambda b: (b.time, b.revision))), tuple(log), unreadable, tuple(strays)
        )

    def changes(self, log: Iterable[Segment]) -> Iterator[tuple[datetime, Any]]:
        """The time and the etcd Event of every change in these segments: once each, although they may overlap."""
        reached, waiting = dict[str, int](), iter(log)
        with ThreadPoolExecutor(_AT_ONCE) as pool:  # a day has thousands
            while batch := list(islice(waiting, _AT_ONCE)):
                for segment, content in zip(batch, pool.map(self._content, batch), strict=True):
                    done = reached.get(segment.epoch, 0)
                    yield from ((moment(at), event) for at, event in content.events() if event.kv.mod_revision > done)
                    reached[segment.epoch] = max(done, segment.last)

    def _content(self, segment: Segment) -> segments.Content:
        return segments.Content(segment, self.store.get(segment.key, segments.MAX_SIZE), self.keys)

    def _manifest(self, deadline: float, entry: Entry) -> Manifest | str:
        if time.monotonic() > deadline:
            raise BackupError(f"cannot read the manifests under {self.store.url(self.root)} within {READING_SECONDS} s")
        try:
            return _read_manifest(self.store, entry)
        except Refusal as error:
            if error.code == "NoSuchKey":
                raise BackupError(f"{entry.key} was deleted during the listing") from None
            if error.code == "InvalidObjectState":  # a lifecycle rule has moved it to cold storage
                return str(error)
            raise


@lru_cache(maxsize=8192)
def _read_manifest(store: Store, entry: Entry) -> Manifest | str:
    """The manifest, or what is wrong with it. The entry has the ETag, so a changed object is read again."""
    if entry.size > MAX_MANIFEST:
        return f"{entry.key} is damaged: a manifest has at most {MAX_MANIFEST} bytes"
    data = store.get(entry.key, MAX_MANIFEST)
    try:
        return Manifest.parse(data, entry.key)
    except Refusal as error:
        return str(error)
