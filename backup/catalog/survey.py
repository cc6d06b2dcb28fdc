"""What one store lacks of all that the stores hold and retention keeps."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice

from backup.catalog.kept import kept_names, mark_key
from backup.catalog.location import Catalog, Location
from backup.catalog.manifests import Manifests
from backup.catalog.retention import Kept, Policy, prunable, retained
from backup.catalog.succession import Identity, last_written
from backup.catalog.tips import ends, last_write
from backup.errors import BackupError
from backup.format.layout import Observation, Segment
from backup.format.timeline import HEADER, SEAL
from backup.store.port import Entry
from backup.store.union import Union, explained

MAX_LOG = 10_000  # objects in one survey


@dataclass(frozen=True)
class Lack:
    """Each list is in the order in which to copy it, so that nothing arrives before what it speaks of."""

    log: tuple[Entry, ...] = ()
    """Headers, marks, observations and segments. If there are MAX_LOG, more may be missing."""
    backups: tuple[Entry, ...] = ()
    """The newest timeline first: each snapshot and its manifest, from the newest to the oldest, and then the seal."""
    newest: datetime | None = None
    """When the cluster last wrote anything."""
    header: str = ""
    """The key of its timeline's header, which the store has once the log is copied."""


def survey(location: Location, name: str, identity: Identity, policy: Policy, now: datetime) -> Lack:
    """`location` has a union. It blocks, and raises BackupError unless the store of this name answers."""
    catalog = location.catalog()
    missed = set(catalog.missed)
    lack = _Survey(catalog, name, identity, policy, now).lack() if name not in missed else Lack()
    # With a store that has dropped out since, a seal could be listed without the objects before it.
    if name in missed or set(catalog.missed) != missed:
        raise BackupError(explained(catalog.missed))
    return lack


class _Survey:
    def __init__(self, catalog: Catalog, name: str, identity: Identity, policy: Policy, now: datetime) -> None:
        assert isinstance(catalog.location.store, Union)
        self._union = catalog.location.store
        self._root = catalog.location.root
        self._name = name
        self._identity = identity
        self._now = now
        self._catalog = catalog.until(now - policy.window if policy.window else None)
        self._pruned = prunable(self._catalog, identity, now)
        self._kept: Kept = retained(self._catalog, self._pruned, policy, now, kept_names(catalog.location))

    def lack(self) -> Lack:
        own = last_written(self._catalog, self._identity)
        if not own:
            return Lack()
        timelines = self._timelines(own.id)
        seals = {id: self._seal(id) for id in timelines}  # before all else, so that what they speak of is listed
        segments = list(islice(chain.from_iterable(map(self._segments, timelines)), MAX_LOG))
        # An observation is stored before the segments that it covers, so it is listed after them.
        observations = chain.from_iterable(map(self._observations, timelines))
        headers = chain.from_iterable(map(self._header_and_marks, timelines))
        marks = self._lacking(mark_key(self._catalog.location, ""))
        return Lack(
            log=tuple(islice(chain(headers, marks, observations, segments), MAX_LOG)),
            backups=tuple(entry for id in timelines for entry in (*self._backups(id), *seals[id])),
            newest=last_write(self._catalog, own),
            header=f"{self._root}{own.id}/{HEADER}" if own.stored else "",
        )

    def _timelines(self, own: str) -> list[str]:
        """The newest first. A writer copies its own, and for as long as it is the folder's, those that have ended."""
        ended = ends(self._catalog)
        in_use = {backup.timeline for backup in self._catalog.backups if backup.name in self._kept.names}
        found = []
        for id, timeline in self._catalog.timelines.items():
            is_its_duty = self._identity.wrote(timeline) or (id in ended and own not in ended)
            is_kept = id == own or id not in self._pruned or id in in_use
            if is_its_duty and is_kept:
                found.append(id)
        return found[::-1]

    def _lacking(self, prefix: str) -> Iterator[Entry]:
        return (entry for entry, holders in self._union.holdings(prefix) if self._name not in holders)

    def _seal(self, id: str) -> list[Entry]:
        return list(self._lacking(f"{self._root}{id}/{SEAL}"))

    def _header_and_marks(self, id: str) -> Iterator[Entry]:
        return (entry for entry in self._lacking(f"{self._root}{id}/timeline.") if not entry.key.endswith(SEAL))

    def _segments(self, id: str) -> Iterator[Entry]:
        lacking = self._lacking(f"{self._root}{id}/changes/")
        return (entry for entry in lacking if self._keeps(id, Segment.from_key(entry.key, entry.size)))

    def _observations(self, id: str) -> Iterator[Entry]:
        lacking = self._lacking(f"{self._root}{id}/observations/")
        return (entry for entry in lacking if self._keeps(id, Observation.from_key(entry.key)))

    def _keeps(self, id: str, item: Segment | Observation | None) -> bool:
        if not item:
            return False
        awaits_backup = self._pruned.get(id) == self._now and not self._catalog.of(id)
        return id not in self._pruned or awaits_backup or not self._kept.has_expired(id, item)

    def _backups(self, id: str) -> Iterator[Entry]:
        """Only sound ones. Of those that the catalog has not read, all are in the change log's window."""
        read = {backup.name for backup in self._catalog.backups if backup.timeline == id}
        unwanted = {*self._catalog.unreadable, *(read - self._kept.names if id in self._pruned else ())}
        lacking = {entry.key for entry in self._lacking(f"{self._root}{id}/snapshots/")}
        found = []
        for listed in Manifests(self._union, self._root).listed(id) if lacking else ():
            if listed.manifest and listed.files and listed.name not in unwanted:
                found.append([entry for entry in (*listed.files, listed.manifest) if entry.key in lacking])
        return chain.from_iterable(reversed(found))
