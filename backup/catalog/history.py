"""The timelines that lead up to a cluster's own, also through other folders."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from backup.catalog.location import Catalog
from backup.catalog.restore_point import format_time
from backup.catalog.succession import Identity, beginning, candidates, last_written
from backup.catalog.timelines import Timeline
from backup.catalog.tips import last_revision, last_write, tips
from backup.errors import BackupRefused, ChoiceNeeded, NoBackup, Option
from backup.format.timeline import Stretch
from common.api.requests import TIMELINE_OPTION

_MAX_FOLDERS = 16

_UNWRITTEN = "t0000000000"
"""The ID of a timeline that has yet to begin."""


@dataclass(frozen=True)
class Leg:
    """One timeline of a history."""

    catalog: Catalog
    timeline: Timeline
    stretch: Stretch | None = None
    """How much of it counts. The newest timeline counts whole."""

    def has(self, revision: int, time: datetime) -> bool:
        """Whether the cluster that asks has had this state of the timeline."""
        stretch = self.stretch
        return not stretch or (time <= stretch.until and (stretch.served or self.shares(revision)))

    def shares(self, revision: int) -> bool:
        """Whether this revision means the same state to the cluster that asks."""
        return not self.stretch or self.stretch.revision is None or revision <= self.stretch.revision


def legs(catalog: Catalog, timeline: Timeline, leaves_folder: Callable[[], bool] = lambda: True) -> Iterator[Leg]:
    """The newest first. Another folder is listed only when the reader gets that far."""
    yield Leg(catalog, timeline)
    for _ in range(_MAX_FOLDERS):
        for stretch in timeline.header.history:
            if stretch.folder and not leaves_folder():
                return
            if stretch.folder:
                catalog = catalog.location.at(stretch.folder).catalog()
            earlier = catalog.timelines.get(stretch.timeline)
            if earlier:
                yield Leg(catalog, earlier, stretch)
            if earlier and stretch.folder:
                timeline = earlier
                break
        else:
            return


def start_of(catalog: Catalog, identity: Identity, id: str, point: str, now: datetime) -> Leg:
    """The timeline with this ID, or else the cluster's own. `point` is for the options of a refusal."""
    return (
        _named_timeline(catalog, identity, id, now) if id else Leg(catalog, own_timeline(catalog, identity, point, now))
    )


def own_timeline(catalog: Catalog, identity: Identity, point: str, now: datetime) -> Timeline:
    """Where a cluster's points are resolved from. One without data takes the folder's only tip."""
    found = candidates(catalog, identity) if identity.epoch else tips(catalog)
    if identity.epoch and not found:
        # Nothing of its present data is archived. Without a record of when that began, the last write has to do.
        last = last_written(catalog, identity)
        return Timeline(beginning(catalog, identity, last_write(catalog, last) if last else now, _UNWRITTEN))
    if not found and catalog.is_empty:
        raise NoBackup(f"there is no backup under {catalog.location.url}")
    if not (found or catalog.timelines):
        raise BackupRefused(next(iter(catalog.unreadable.values())))
    if len(found) != 1:
        what = f"{len(found)} histories" if found else "only histories that were abandoned"
        options = [option(catalog, timeline, point) for timeline in reversed(found or list(catalog.timelines.values()))]
        raise ChoiceNeeded(f"{catalog.location.url} holds {what}", options)
    return found[0]


def _named_timeline(catalog: Catalog, identity: Identity, id: str, now: datetime) -> Leg:
    """A timeline of this folder, or of the cluster's history in another."""
    if id in catalog.timelines:
        return Leg(catalog, catalog.timelines[id])
    for start in [own_timeline(catalog, identity, "latest", now)] if identity.epoch else tips(catalog):
        for leg in legs(catalog, start):
            if leg.timeline.id == id:
                return Leg(leg.catalog, leg.timeline)
    known = ", ".join(list(catalog.timelines)[-5:]) or "none"
    raise BackupRefused(f"there is no timeline {id[:160]!r} under {catalog.location.url}; the newest are: {known}")


def option(catalog: Catalog, timeline: Timeline, point: str) -> Option:
    end = f"revision {last_revision(catalog, timeline)}, last active at {format_time(last_write(catalog, timeline))}"
    return Option(f"{point} {TIMELINE_OPTION}={timeline.id}", f"For timeline {timeline.id} ({end})")
