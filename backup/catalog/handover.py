"""The state that a standby starts from: all of a timeline that was handed over, or the newest that is left."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from backup.catalog.location import Catalog
from backup.catalog.resolution import resolve
from backup.catalog.restore_point import RestorePoint
from backup.catalog.succession import Identity
from backup.catalog.timelines import Timeline
from backup.catalog.tips import tips
from backup.catalog.turns import Turns
from backup.errors import BackupRefused, ChoiceNeeded, NoBackup
from common.api.requests import ACCEPT_LOSS, TIMELINE_OPTION

_MAX_SITES = 256


@dataclass(frozen=True)
class Start:
    point: str
    """It means this state for good."""
    timeline: str
    revision: int
    time: datetime
    backup_time: datetime
    is_sealed: bool
    """It has every write that its timeline has acknowledged."""
    sites: tuple[str, ...]
    """All that have written to the folder."""
    loses_nothing: bool = False
    """No site has served since. A seal alone does not show that: a site may have started without reaching a store."""


def only_tip(catalog: Catalog, site: str) -> Timeline | None:
    """For a handover by this site. Raises BackupRefused if a cluster that knows nothing of turns may serve too."""
    takeovers = (timeline.header for timeline in catalog.timelines.values() if timeline.header.cause == "takeover")
    replaced = (catalog.timelines[id] for header in takeovers for id in header.replaces if id in catalog.timelines)
    ousted = {timeline.header.writer.lineage for timeline in replaced} - {site}
    live = [tip for tip in tips(catalog) if tip.header.writer.lineage not in ousted]
    if len(live) > 1:
        ids = ", ".join(tip.id for tip in live)
        advice = "if it is gone for good, abandon its timeline with kubectl etcd timelines --abandon=ID"
        raise BackupRefused(f"the timelines {ids} have not ended, so another cluster may still serve; {advice}")
    return live[0] if live else None


def handed_over(catalog: Catalog, id: str) -> Start:
    """`id` is the timeline that the other site has named. Raises BackupRefused while any write may be missing."""
    named = catalog.timelines.get(id)
    tip = only_tip(catalog, named.header.writer.lineage) if named else None
    if not (named and tip):
        raise BackupRefused(f"the other site has handed over timeline {id}, which is not in {catalog.location.url} yet")
    if not tip.seal or tip.header.writer.lineage != named.header.writer.lineage:
        raise BackupRefused(f"timeline {tip.id} is not known to be sealed, so its cluster may still serve")
    point = f"{tip.seal.point} {TIMELINE_OPTION}={tip.id}"
    try:
        return replace(_start(catalog, point, _resolve(catalog, point)), loses_nothing=True)
    except ChoiceNeeded as gap:  # its options would lose writes
        raise BackupRefused(gap.cause) from None


def newest(catalog: Catalog, turns: Turns, id: str = "") -> Start:
    """Of the timeline with this ID, else of the site whose turn it is, else of the folder. Raises BackupRefused."""
    if catalog.is_empty:
        advice = "if every site is a standby, delete this EtcdCluster and apply it with standby: false"
        raise NoBackup(f"there is no backup under {catalog.location.url}; {advice}")
    live = tips(catalog)
    live = [tip for tip in live if tip.header.writer.lineage == turns.holder] or live
    if not id and len(live) != 1:
        ids = ", ".join(timeline.id for timeline in live or list(catalog.timelines.values())[-5:])
        raise BackupRefused(f"the folder has no one newest history; name one of {ids} with {TIMELINE_OPTION}=ID")
    state = _furthest(catalog, id or live[0].id)
    start = _start(catalog, f"{state.spelling} {TIMELINE_OPTION}={state.backup.timeline} {ACCEPT_LOSS}", state)
    return replace(start, loses_nothing=start.is_sealed and turns.is_vacant)


def _furthest(catalog: Catalog, id: str) -> RestorePoint:
    """A takeover accepts the loss of the last writes, so a gap in the log or a timeline without a backup is no bar."""
    timeline = catalog.timelines.get(id)
    if timeline and timeline.seal and timeline.seal.target:  # the data was being replaced by this
        with suppress(BackupRefused):
            return _resolve(catalog, timeline.seal.target)
    try:
        return _resolve(catalog, f"latest {TIMELINE_OPTION}={id}")
    except ChoiceNeeded as choice:
        for option in choice.options:
            with suppress(BackupRefused):
                return _resolve(catalog, option.point)
        raise


def _resolve(catalog: Catalog, point: str) -> RestorePoint:
    return resolve(point, catalog, Identity(), catalog.location.clock.now())


def _start(catalog: Catalog, point: str, state: RestorePoint) -> Start:
    timeline = catalog.timelines.get(state.backup.timeline)
    seal = timeline.seal if timeline else None
    sites = dict.fromkeys(known.header.writer.lineage for known in reversed(list(catalog.timelines.values())))
    return Start(
        point,
        state.backup.timeline,
        state.revision,
        state.time,
        state.backup.time,
        is_sealed=bool(seal and seal.revision <= state.reached and timeline in tips(catalog)),
        sites=tuple(sites)[:_MAX_SITES],
    )
