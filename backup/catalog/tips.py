"""Which timelines have ended, and which are tips: the newest state of a cluster that may still be wanted."""

from datetime import datetime, timedelta

from backup.catalog.location import Catalog
from backup.catalog.timelines import Timeline

SILENCE = timedelta(days=30)
"""A writer that is still there answers another within minutes. One that has not after this long is gone."""


def last_write(catalog: Catalog, timeline: Timeline) -> datetime:
    """The time of its last sign of life."""
    backups = catalog.of(timeline.id)
    segments = catalog.log.newest(timeline.id, backups[-1].revision if backups else 0)
    return max([_last_listed(catalog, timeline), *(segment.end for segment in segments)])


def last_revision(catalog: Catalog, timeline: Timeline) -> int:
    backed_up = max((backup.revision for backup in catalog.of(timeline.id)), default=0)
    return max([backed_up, *(segment.last for segment in catalog.log.newest(timeline.id, backed_up))])


def highest_revision(catalog: Catalog) -> int:
    """Of any timeline. The logs of those that have ended add too little to be worth listing."""
    in_backups = (backup.revision_at_most for backup in catalog.backups)
    return max([0, *in_backups, *(last_revision(catalog, tip) for tip in tips(catalog))])


def ends(catalog: Catalog) -> dict[str, datetime]:
    """When each timeline ended, by ID. The tips are left out."""
    said, by_own_writer = dict[str, datetime](), set[str]()
    for header in (timeline.header for timeline in catalog.timelines.values()):
        for id in header.replaces.keys() & catalog.timelines.keys():
            said[id] = max(said.get(id, header.replaces[id]), header.replaces[id])
            if catalog.timelines[id].header.writer.since == header.writer.since:
                by_own_writer.add(id)
    found = {}
    for id, timeline in catalog.timelines.items():
        declared = max(filter(None, (said.get(id), timeline.abandoned)), default=None)
        end = _end(catalog, declared, _last_listed(catalog, timeline))
        if end and id not in by_own_writer:  # a writer adds nothing to the log of a timeline that it has left
            end = _end(catalog, declared, last_write(catalog, timeline))
        if end:
            found[id] = end
    # A site that was taken over has written on after its successor began, and yet it is no rival.
    left = [timeline for id, timeline in catalog.timelines.items() if id not in found]
    ousted = {timeline.id: seal.time for timeline in left if (seal := timeline.seal) and seal.cause == "takeover"}
    return found | ousted if len(ousted) < len(left) else found


def tips(catalog: Catalog) -> list[Timeline]:
    """The oldest first. A timeline that has no backup and has replaced none offers no choice."""
    ended = ends(catalog)
    has_backups = {backup.timeline for backup in catalog.backups}
    live = (timeline for timeline in catalog.timelines.values() if timeline.id not in ended)
    return [timeline for timeline in live if timeline.id in has_backups or timeline.header.replaces]


def _last_listed(catalog: Catalog, timeline: Timeline) -> datetime:
    """Like `last_write`, without listing the log."""
    sealed = timeline.seal.time if timeline.seal else None
    newest = [backup.time for backup in catalog.of(timeline.id)[-1:]]
    return max(filter(None, (timeline.header.began, timeline.claimed, sealed, *newest)))


def _end(catalog: Catalog, declared: datetime | None, last: datetime) -> datetime | None:
    """When a timeline ended whose last sign of life is from the time `last`."""
    if declared and last <= declared:
        return declared
    for other in catalog.timelines.values():
        since = other.header.writer.since
        if since > last and any(backup.time > since + SILENCE for backup in catalog.of(other.id)[-1:]):
            return since + SILENCE
    return None
