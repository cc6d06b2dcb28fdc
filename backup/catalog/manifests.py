"""Finds backups in the bucket. Their names sort by time, so only the manifests that are wanted need to be read."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, islice
from typing import Any, TypeVar

from backup.catalog.format1 import Manifest1
from backup.errors import BackupError, BackupRefused
from backup.format.layout import MAX_MANIFEST, Document, Manifest, snapshot_key
from backup.format.timeline import is_id
from backup.store.port import Entry, Store

MAX_BACKUPS, READING_SECONDS = 20_000, 90  # for one query of the catalog
MAX_TIMELINES, MAX_OBJECTS = 1000, 1_000_000
D = TypeVar("D", bound=Document)
_OBJECT = re.compile(r"([^/]+)\.(json|db\.zst|db\.zst\.age)")


@dataclass(frozen=True, slots=True)
class ListedBackup:
    """The objects that have one backup's name."""

    name: str
    manifest: Entry | None
    files: tuple[Entry, ...]


class Manifests:
    """Lists and reads manifests for one query, within that query's limits. Every call blocks."""

    def __init__(self, store: Store, root: str) -> None:
        self.store, self._root = store, root
        self._objects = self._backups = 0
        self._deadline = 0.0

    def folders(self) -> list[str]:
        folders = list(islice(self.store.folders(self._root), MAX_TIMELINES + 1))
        self.limit(len(folders), MAX_TIMELINES, "folders")
        return [name for folder in folders if re.fullmatch(r"\w[\w.-]*", name := folder[len(self._root) : -1])]

    def named(self, timeline: str, start: str) -> Iterator[tuple[str, Entry]]:
        """The objects of a timeline whose names start so, with those names."""
        folder = f"{self._root}{timeline}/"
        return ((entry.key.removeprefix(folder), entry) for entry in self.store.scan(folder + start))

    def listed(self, timeline: str, after: str = "", page_size: int = 1000) -> Iterator[ListedBackup]:
        prefix = snapshot_key(self._root, timeline, "")

        def named() -> Iterator[tuple[str, Entry]]:
            for entry in self.store.scan(prefix, prefix + after, page_size=page_size):
                self._objects += 1
                self.limit(self._objects, MAX_OBJECTS, "snapshots and manifests")
                if found := _OBJECT.fullmatch(entry.key, len(prefix)):
                    yield found[1], entry

        for name, group in groupby(named(), lambda item: item[0]):
            entries = [entry for _, entry in group]
            manifest = entries.pop() if entries[-1].key.endswith(".json") else None
            yield ListedBackup(name, manifest, tuple(entries))

    def read(self, wanted: Iterable[ListedBackup]) -> dict[str, Manifest | str]:
        """By the manifest's key, each backup or what is wrong with it."""
        items = {item.manifest.key: item for item in wanted if item.manifest}
        self._backups += len(items)
        self.limit(self._backups, 2 * MAX_BACKUPS, "recent backups")
        return dict(zip(items, self.store.each(self._checked, items.values()), strict=True))

    def limit(self, count: int, most: int, what: str) -> None:
        if count > most:
            raise BackupRefused(f"{self.store.url(self._root)} holds more than the {most} {what} that it may have")

    def document(self, kind: type[D], entry: Entry, limit: int = MAX_MANIFEST) -> D | str:
        """The object's content, or what is wrong with it."""
        if not (cached := _cache(self._reader, entry)):
            try:
                cached.append(self._fetch(kind, entry, limit))
            except BackupRefused as error:
                if error.code == "NoSuchKey":
                    raise BackupError(f"{entry.key} was deleted during the listing") from None
                if error.code == "InvalidObjectState":  # a lifecycle rule has moved it to cold storage
                    return str(error)
                raise
        found: D | str = cached[0]
        return found

    @cached_property
    def _reader(self) -> bytes:
        """The cache must not keep a tenant's CA bundles alive, nor serve whoever has other credentials."""
        return hashlib.sha256(repr(vars(self.store.settings)).encode()).digest()

    def _checked(self, item: ListedBackup) -> Manifest | str:
        assert item.manifest
        kind = Manifest if is_id(item.manifest.key.removeprefix(self._root)) else Manifest1
        if isinstance(backup := self.document(kind, item.manifest), str):
            return backup
        if snapshot_key(self._root, backup.timeline, f"{backup.name}.json") != item.manifest.key:
            return f"{item.manifest.key} is the manifest of another backup"
        key = snapshot_key(self._root, backup.timeline, backup.file)
        file = next((file for file in item.files if file.key == key), None)
        if not file or file.size != backup.stored_size:
            has = f"has {file.size} bytes instead of {backup.stored_size}" if file else "is missing"
            return f"backup {item.name} is damaged: {key} {has}"
        return backup

    def _fetch(self, kind: type[D], entry: Entry, limit: int) -> D | str:
        self._deadline = self._deadline or self.store.clock.monotonic() + READING_SECONDS
        if self.store.clock.monotonic() > self._deadline:
            url = self.store.url(self._root)
            raise BackupError(f"cannot read the manifests under {url} within {READING_SECONDS} s")
        if entry.size > limit:
            return f"{entry.key} is damaged: it may have at most {limit} bytes"
        data = self.store.get(entry.key, limit)
        try:
            return kind.parse(data, entry.key)
        except BackupRefused as error:
            return str(error)[:1500]


@lru_cache(maxsize=8192)
def _cache(reader: bytes, entry: Entry) -> list[Any]:
    """Returns a list for the caller to put the result in. The entry has the ETag, so a changed object is read again."""
    return []
