"""What a restore would bring back and what it would cost, and the point that means exactly that."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from typer import BadParameter

from backup.capture.observer import POLL
from backup.catalog.location import Catalog, Location
from backup.catalog.points import BackupName, CatalogPoint, ObjectURL, Point, parse_point
from backup.catalog.resolution import resolve
from backup.catalog.restore_point import RestorePoint
from backup.catalog.succession import Identity, current
from backup.catalog.tips import last_revision
from backup.errors import BackupRefused, ChoiceNeeded
from backup.restore.planning import refuse_loss
from cli.plugin import history, live
from cli.plugin.history import Change
from cli.plugin.session import Failure, Session
from cli.plugin.text import say, table, when
from cli.plugin.tunnel import connected
from common.api.cluster import Cluster
from common.api.model import Json
from common.api.requests import ACCEPT_LOSS, TIMELINE_OPTION, PointOptions
from common.errors import OperatorError
from common.system import CLOCK
from common.units import exact, format_bytes, parse_duration

_SHOWN = 10
_VOLUMES_REVERTED = (
    "the cluster is at revision {}, which is behind its backups, as when volumes are put back. "
    "Run this again once the operator has begun a new timeline, or choose one with --timeline"
)


@dataclass(frozen=True)
class Preview:
    pin: str
    """The point to request. Unlike `latest` or a time, its meaning cannot change while the user decides."""
    source: str
    loss: str
    state: RestorePoint | None = None
    undone: tuple[Change, ...] = ()
    """The first of the changes that are lost."""

    def text(self, session: Session) -> str:
        rows = [("Cluster:", session.place), ("Point:", self.pin), ("Restores:", self.source)]
        undone = ["", "The first changes that are undone:", history.HEADER, *map(str, self.undone)]
        return "\n".join([table([*rows, ("Loses:", self.loss)]), *(undone if self.undone else ())])

    def dump(self) -> Json:
        state = self.state
        facts = {"backup": state.backup.name, "revision": state.revision, "time": exact(state.time)} if state else {}
        facts |= {"timeline": state.backup.timeline} if state else {}
        caveat = {"caveat": state.loss or state.caveat} if state and (state.loss or state.caveat) else {}
        undone = [change.dump() for change in self.undone]
        return {"point": self.pin, **facts, "restores": self.source, "loses": self.loss, "firstUndone": undone} | caveat


class Stored(NamedTuple):
    """A point that this machine can download."""

    pin: str
    location: Location
    source: RestorePoint | str
    """Or the key of a snapshot that has no manifest."""


@contextmanager
def offering(command: Callable[[str], str]) -> Iterator[None]:
    """Where a point needs a choice, the failure gives this `command` for each option."""
    try:
        yield
    except ChoiceNeeded as choice:
        raise Failure(choice.explained(command)) from None


def point_of(text: str) -> Point:
    try:
        return parse_point(text)
    except BackupRefused as error:
        raise BadParameter(str(error), param_hint="POINT") from None


async def stored_point(session: Session, text: str, keys_only: bool = False) -> Stored:
    if (point := point_of(text)) == "survivor":
        raise BadParameter("survivor is not in the bucket, and works only for a whole restore", param_hint="POINT")
    shown = await preview(session, text, keys_only)
    if isinstance(point, ObjectURL):
        return Stored(shown.pin, await session.location(point), point.key)
    assert shown.state
    return Stored(shown.pin, shown.state.location or await session.location(), shown.state)


async def preview(session: Session, text: str, keys_only: bool = False) -> Preview:
    point, options = point_of(text), PointOptions.parse(text)
    accepting = f" {ACCEPT_LOSS}" if options.accepts_loss else ""
    if point == "survivor":
        shown = _survivor(session.cluster, await live.member_metrics(session.kube, session.cluster))
    elif isinstance(point, ObjectURL):
        shown = _object(await session.location(point), point)
    else:
        shown = await _from_catalog(session, point, text, keys_only)
    has_data = session.manifest or session.cluster.status.record.epoch
    return replace(shown, pin=shown.pin + accepting, loss=shown.loss if has_data else "nothing")


async def _from_catalog(session: Session, point: CatalogPoint, text: str, keys_only: bool) -> Preview:
    location, identity, asked = await session.location(), identity_of(session), CLOCK.now()
    present = 0 if session.manifest else await _revision(session)
    catalog = await _catalog(session.cluster, location, point, present, keys_only)
    own = current(catalog, identity)
    timeline = own.id if own else ""
    # A cluster that is behind its own timeline has other data, which the operator has yet to notice.
    archived = last_revision(catalog, own) if own else 0
    if session.cluster.status.ready and 0 < present < archived and await _revision(session) < archived:
        if point == "latest" and not PointOptions.parse(text).timeline:
            raise Failure(_VOLUMES_REVERTED.format(present))
        present = 0

    def find(text: str) -> RestorePoint:
        return resolve(text, catalog, identity, asked, present)

    state = find(text)
    pin, state = pin_for(point, state, find), state.keys_only if keys_only else state
    operator_can_mend = state.lacks_users and state.backup.timeline == timeline  # with a backup of the present users
    if not (PointOptions.parse(text).accepts_loss or operator_can_mend):
        refuse_loss(state)
    holder = state.location or location
    if not all(holder.opens(backup) for backup in (state.backup, state.users) if backup):
        say("Warning: No key in the encryptionSecret opens its backup.")
    if state.loss or state.caveat:
        say(f"Warning: {state.loss or state.caveat}")
    undoes = state.backup.timeline == timeline and not keys_only
    later = islice(catalog.log.chain(timeline, state.revision), _SHOWN) if undoes else ()
    changes = (change for change in history.read(location, later) if change.revision > state.revision)
    source = f"revision {state.revision} of {when(state.time)}, from backup {state.backup.name}"
    source += " and the change log" if state.segments else ""
    source += f", with the users of backup {state.users.name}" if state.users else ""
    return Preview(pin, source, loss(state, timeline, present), state, tuple(islice(changes, _SHOWN)))


async def _revision(session: Session) -> int:
    """The cluster's present revision, or 0. Someone else's etcd has no metrics port that we know of."""
    if not session.cluster.spec.external:
        return (await live.member_metrics(session.kube, session.cluster)).revision
    with suppress(OperatorError):
        async with connected(session) as client:
            return (await client.state()).revision
    return 0


def identity_of(session: Session) -> Identity:
    """A manifest stands for a cluster that is gone, so its points are those that a rebuild would have."""
    return Identity() if session.manifest else Identity.of(session.cluster)


def pin_for(point: CatalogPoint, state: RestorePoint, find: Callable[[str], RestorePoint]) -> str:
    """A name or a revision, if that means the same keys and users. Otherwise a time does."""
    if not (state.segments or state.leases or state.users or state.lacks_users):
        return state.backup.name
    revision, time = f"rev:{state.revision}", exact(point if isinstance(point, datetime) else state.time)
    option = f" {TIMELINE_OPTION}={state.backup.timeline}"
    for spelling in (revision, revision + option, time):
        with suppress(BackupRefused):
            other = find(spelling)
            if (other.backup.timeline, other.revision, other.auth) == (
                state.backup.timeline,
                state.revision,
                state.auth,
            ):
                return spelling
    return time + option


def loss(state: RestorePoint, timeline: str, present: int) -> str:
    """`present` is the cluster's revision, or 0 if that is unknown."""
    if state.backup.timeline != timeline and state.backup.reason == "safety":
        return "all present data; this safety backup undoes the restore that it was taken for, and every write since"
    if state.backup.timeline != timeline:  # the difference of their revisions may mean nothing
        return "all present data; this point is on another timeline than the cluster"
    if not present:
        return "every write since then; how many is unknown, as no member could be asked"
    if present <= state.revision:
        return "nothing so far, but any write from now on"
    count = present - state.revision
    return f"every write since then: {count} revision{'s' * (count > 1)} so far, up to {present}"


async def _catalog(cluster: Cluster, location: Location, point: Point, present: int, keys_only: bool) -> Catalog:
    """The point may be a moment ago, with the last writes before it still on their way to the bucket."""
    continuous = cluster.spec.backup and cluster.spec.backup.continuous

    def lags(catalog: Catalog) -> bool:
        if not (own := current(catalog, Identity.of(cluster))):
            return False
        ends = [(backup.revision, backup.time) for backup in catalog.of(own.id)]
        ends += [(segment.last, segment.end) for segment in catalog.log.newest(own.id, present)]
        revision, moment = max(ends, default=(present, CLOCK.now()))
        reached = point <= revision if isinstance(point, int) else isinstance(point, datetime) and point < moment
        # Where the present revision is unknown, only a whole interval's wait makes sure.
        return not reached and (revision < present if present else cluster.status.ready)

    if continuous and cluster.status.ready and point == "latest" and not keys_only:
        await asyncio.sleep(POLL + 0.5)  # a change to users has no revision that could be waited for
    catalog = location.catalog()
    if not continuous or isinstance(point, BackupName) or not lags(catalog):
        return catalog
    say("Waiting for the change log to archive the last writes.")
    deadline = time.monotonic() + min(parse_duration(continuous.interval).total_seconds(), 60) + 5
    while time.monotonic() < deadline:
        await asyncio.sleep(1)
        if not lags(catalog := location.catalog()):
            return catalog
    if present:
        say(f"Warning: the change log has not reached the cluster's revision, {present}.")
    return catalog


def _object(location: Location, point: ObjectURL) -> Preview:
    url = location.store.url(point.key)
    entry = next(location.store.scan(point.key, page_size=1), None)
    if not entry or entry.key != point.key:
        raise Failure(f"{url} does not exist")
    return Preview(url, f"a file of {format_bytes(entry.size)}, written at {when(entry.modified)}", "all present data")


def _survivor(cluster: Cluster, metrics: live.MemberMetrics) -> Preview:
    if cluster.status.ready:
        raise Failure("the cluster has a quorum, so there is nothing to recover")
    source, backup = "the newest data that any member has", cluster.status.backup
    if furthest := [name for name in sorted(metrics.members) if metrics.of(name).get("lag") == 0]:
        source += f"; of those that answer, {furthest[0]} has the most, up to revision {metrics.revision}"
    if backup.last_name:
        source += f"; the newest backup has revision {backup.last_revision}"
    return Preview("survivor", source, "any write that only the lost members had, even an acknowledged one")
