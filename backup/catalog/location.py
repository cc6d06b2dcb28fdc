"""What one cluster's location in a bucket holds. The bucket is the only catalog."""

from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import islice
from typing import Any, ParamSpec, Self, TypeVar

from backup.catalog.log import Log
from backup.catalog.manifests import MAX_BACKUPS, ListedBackup, Manifests
from backup.catalog.timelines import Timeline, read_timelines
from backup.errors import BackupError, BackupRefused
from backup.format import segments
from backup.format.envelope import Keys
from backup.format.layout import Manifest, Segment, backup_name, microseconds, moment, snapshot_key, time_of
from backup.store.paths import is_within
from backup.store.port import Entry, Link, Store, links
from backup.store.union import Union, explained
from common.ports import Clock

RECENT, NEAR = 200, 32
_MAX_ORPHANS = 1000
_SEGMENTS_AT_ONCE = 8  # a day has thousands, which would not fit in memory
P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Catalog:
    """A long window has many thousands of backups. So a catalog begins with the oldest and the recent ones of each
    timeline, and a question adds those that it needs. Its methods and its log call the store, and block.
    """

    location: "Location"
    backups: tuple[Manifest, ...] = ()
    """Oldest first."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why each backup is unreadable, by its name."""
    orphans: tuple[Entry, ...] = ()
    """Snapshots that have no manifest."""
    unread: Mapping[str, "array[int]"] = field(default_factory=dict)
    """By timeline, the times of the other backups, in microseconds."""
    timelines: Mapping[str, Timeline] = field(default_factory=dict)
    """By ID, the oldest first."""

    @property
    def has_backups(self) -> bool:
        return bool(self.backups or self.unreadable)

    @property
    def is_empty(self) -> bool:
        """Raises BackupError if it only looks so, because a store that did not answer may hold backups."""
        if self.missed and not self.has_backups:
            raise BackupError(f"not every store answers, and the others hold no backup: {explained(self.missed)}")
        return not self.has_backups

    @property
    def missed(self) -> Mapping[str, str]:
        return self.location.missed

    @cached_property
    def log(self) -> Log:
        return Log(self.location.store, self.location.root)

    def of(self, timeline: str) -> list[Manifest]:
        """The backups that are known to belong to a timeline, oldest first."""
        return self._by_timeline.get(timeline, [])

    def around(self, point: datetime | int) -> Self:
        """Returns a catalog that also has the backups on either side of a time or a revision."""
        manifests, ranges = self._manifests(), {}
        for timeline, times in self.unread.items():
            if isinstance(point, int):
                index = bisect_right(times, point, key=partial(self._revision, manifests, timeline))
            else:
                index = bisect_right(times, microseconds(point))
            ranges[timeline] = (max(0, index - NEAR), index + NEAR)
        return self._with(manifests, ranges)

    def until(self, time: datetime | None, most: int = MAX_BACKUPS, only: Container[str] | None = None) -> Self:
        """Returns a catalog that also has the backups up to a time and a few more: `most` of each timeline."""
        ranges, room = {}, MAX_BACKUPS
        for timeline in (id for id in self.unread if only is None or id in only):
            times = self.unread[timeline]
            count = min(most, room, bisect_left(times, microseconds(time)) + NEAR if time else len(times))
            ranges[timeline], room = (0, count), room - count
        return self._with(self._manifests(), ranges)

    def _manifests(self) -> Manifests:
        return Manifests(self.location.store, self.location.root)

    @cached_property
    def _by_timeline(self) -> dict[str, list[Manifest]]:
        found = dict[str, list[Manifest]]()
        for backup in self.backups:
            if not backup.lagging:
                found.setdefault(backup.timeline, []).append(backup)
        return found

    @staticmethod
    def _revision(manifests: Manifests, timeline: str, time: int) -> int:
        found = manifests.read(islice(manifests.listed(timeline, backup_name(moment(time)), page_size=4), 1))
        return next((backup.revision for backup in found.values() if isinstance(backup, Manifest)), 0)

    def _with(self, manifests: Manifests, ranges: Mapping[str, tuple[int, int]]) -> Self:
        wanted, unread = list[ListedBackup](), dict(self.unread)
        for timeline, (start, end) in ranges.items():
            if times := unread[timeline][start:end]:
                for item in manifests.listed(timeline, backup_name(moment(times[0])), min(1000, 2 * len(times) + 4)):
                    if item.name > backup_name(moment(times[-1])):
                        break
                    wanted.append(item)
                    manifests.limit(len(wanted), 2 * MAX_BACKUPS, "backups near one point")
                unread[timeline] = unread[timeline][:start] + unread[timeline][end:]
        return replace(self, unread=unread).adding(manifests, wanted) if wanted else self

    def adding(self, manifests: Manifests, wanted: Iterable[ListedBackup]) -> Self:
        backups, unreadable = {self.location.manifest_key(b): b for b in self.backups}, dict(self.unreadable)
        for key, found in manifests.read(wanted).items():
            if isinstance(found, str):
                unreadable[key.rpartition("/")[2].removesuffix(".json")] = found
            else:
                backups[key] = found
        ordered = sorted(backups.values(), key=lambda backup: (backup.time, backup.revision))
        return replace(self, backups=tuple(ordered), unreadable=unreadable)


@dataclass(frozen=True)
class Location:
    """A cluster's folder in a bucket, and the keys that decrypt its objects."""

    store: Store
    root: str
    keys: Keys = Keys()  # noqa: RUF009 (it is frozen)
    folder: str = ""
    """Its address, unless it is where the cluster's own backups go."""
    source: "Location | None" = field(default=None, compare=False)
    """The other folder that spec.bootstrap.restore names."""
    reach: str = ""
    """The part of the bucket in which these settings may open other folders."""
    apart: Mapping[str, "Location"] = field(default_factory=dict, compare=False)
    """If `store` is the union of several: the folder in each by itself, by the store's name."""

    @property
    def url(self) -> str:
        return self.store.url(self.root)

    @property
    def tenant(self) -> str:
        return self.store.settings.tenant

    @property
    def clock(self) -> Clock:
        return self.store.clock

    def at(self, folder: str) -> "Location":
        """The folder that a timeline or a plan names, with the settings that the spec has for its bucket."""
        known = [location for location in (self, self.source, *self.apart.values()) if location]
        for location in known:
            if location.folder == folder:
                return location
        keys = Keys(tuple(dict.fromkeys(identity for location in known for identity in location.keys.identities)))
        for location in known:
            root = folder.removeprefix(location.store.url(""))
            if root != folder and root.endswith("/") and is_within(root, location.reach):
                store = location.store.confined_to(root)
                return replace(location, store=store, root=root, keys=keys, folder=folder, apart={})
        raise BackupRefused(f"the spec has no keys for {folder[:300]}; name that folder in spec.bootstrap.restore")

    @property
    def unopened(self) -> dict[str, str]:
        """What is wrong with the settings of a copy, by its name."""
        return dict(self.store.unopened) if isinstance(self.store, Union) else {}

    @property
    def missed(self) -> Mapping[str, str]:
        """For a catalog's location: the stores that it had to do without so far, and why."""
        return self.store.missed if isinstance(self.store, Union) else {}

    def each_store(self) -> Mapping[str, "Location"]:
        """The folder in each store by itself, by the store's name."""
        return {name: replace(alone, source=self.source) for name, alone in self.apart.items()} or {"": self}

    def writers(self) -> dict[str, "Location"]:
        """For each store a location that writes only there, for objects that belong together. The best is first."""
        union = self.store
        if not isinstance(union, Union):
            return {"": self}
        return {part.name: replace(self, store=union.writing_to(part.name)) for part in union.writers}

    def links(self, keys: Iterable[str]) -> dict[str, Link]:
        return self.store.links(keys) if isinstance(self.store, Union) else links(self.store, keys)

    async def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a blocking call off the event loop."""
        return await self.store.run(partial(function, *args, **kwargs))

    def key(self, backup: Manifest) -> str:
        return snapshot_key(self.root, backup.timeline, backup.file)

    def manifest_key(self, backup: Manifest) -> str:
        return snapshot_key(self.root, backup.timeline, f"{backup.name}.json")

    def opens(self, backup: Manifest) -> bool:
        return not backup.recipient or backup.recipient in self._recipients

    def catalog(self) -> Catalog:
        return (replace(self, store=self.store.anew()) if isinstance(self.store, Union) else self)._catalog()

    def _catalog(self) -> Catalog:
        manifests, wanted = Manifests(self.store, self.root), list[ListedBackup]()
        orphans, unread = deque[Entry](maxlen=_MAX_ORPHANS), dict[str, "array[int]"]()
        folders = manifests.folders()
        for timeline in folders:
            recent, times, oldest = deque[ListedBackup](), array("q"), len(wanted)
            for item in manifests.listed(timeline):
                if not item.manifest:
                    orphans += item.files
                    continue
                recent.append(item)
                if len(recent) > RECENT:
                    if (time := time_of((older := recent.popleft()).name)) and len(wanted) > oldest:
                        times.append(microseconds(time))
                    else:
                        wanted.append(older)
                manifests.limit(len(wanted) + len(recent), 2 * MAX_BACKUPS, "recent backups")
            wanted += recent
            if times:
                unread[timeline] = times
        catalog = Catalog(self, orphans=tuple(orphans), unread=unread).adding(manifests, wanted)
        return replace(catalog, timelines=read_timelines(manifests, folders, catalog.backups))

    def put(self, timeline: str, name: str, data: bytes = b"") -> None:
        """Stores a timeline's header, its seal or a mark."""
        self.store.put(f"{self.root}{timeline}/{name}", data)

    def lists(self, backup: Manifest) -> bool:
        manifests = Manifests(self.store, self.root)
        found = manifests.read(islice(manifests.listed(backup.timeline, backup.name, page_size=4), 1))
        return backup in found.values() and backup.timeline in manifests.folders()

    def changes(self, log: Iterable[Segment], needles: Sequence[bytes] = (b"",)) -> Iterator[tuple[datetime, Any]]:
        """The time and the etcd Event of every change in these segments: once each, although they may overlap.

        A change in which none of the `needles` occurs may be left out.
        """
        reached, waiting = dict[str, int](), iter(log)
        while batch := list(islice(waiting, _SEGMENTS_AT_ONCE)):
            for segment, content in zip(batch, self.store.each(self._content, batch), strict=True):
                done = reached.get(segment.timeline, 0)
                events = content.search(needles) if all(needles) else content.events()
                yield from ((moment(at), event) for at, event in events if event.kv.mod_revision > done)
                reached[segment.timeline] = max(done, segment.last)

    def _content(self, segment: Segment) -> segments.Content:
        return segments.Content(segment, self.store.get(segment.key, segments.MAX_STORED), self.keys)

    @cached_property
    def _recipients(self) -> set[str]:
        return {Keys((identity,)).recipient for identity in self.keys.identities}
