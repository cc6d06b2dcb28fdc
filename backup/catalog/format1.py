"""Presents the folders of format 1 as timelines. Nothing else knows that format.

It had a folder for each epoch, and another wherever it found a fork. Only the manifests say whose they are.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from pydantic import Field

from backup.format.layout import FIRST_FORMAT, Count, Document, KeyPart, Manifest, Time, Word, microseconds, moment
from backup.format.timeline import Cause, Header, Parent, Stretch, Writer
from common.gate import epoch_number

_FOR_EVER = datetime.max.replace(tzinfo=UTC)


class Fork(Document):
    time: Time
    cause: str = Field(max_length=300)
    shared: Count = 0


class Manifest1(Manifest):
    format: int = FIRST_FORMAT
    timeline: KeyPart = Field(alias="epoch")
    lineage: Word
    parent: Word = ""
    """The lineage that the data came from."""
    fork: Fork | None = None

    @property
    def epoch(self) -> str:
        return self.timeline.partition(".")[0]


def timelines(backups: Iterable[Manifest]) -> Iterator[tuple[Header, datetime]]:
    """Each header, with the time until which its writer was watching as far as anyone knows.

    `backups` has the oldest first, and at least the oldest and the newest of each folder.
    """
    first, last = dict[str, Manifest1](), dict[str, Manifest1]()
    for backup in backups:
        if isinstance(backup, Manifest1):
            first.setdefault(backup.timeline, backup)
            last[backup.timeline] = backup
    headers, newest, watched = list[Header](), dict[str, Header](), dict[str, datetime]()
    for backup in first.values():
        before = newest.get(backup.lineage) or newest.get(backup.parent)
        headers.append(_following(backup, before, last[before.id]) if before else _first(backup))
        newest[backup.lineage] = headers[-1]
        if before and not backup.fork:
            watched[before.id] = _restore_time(backup, last[before.id])
    return ((header, watched.get(header.id, _FOR_EVER)) for header in headers)


def _first(backup: Manifest1) -> Header:
    writer = Writer(lineage=backup.lineage, epoch=backup.epoch, since=backup.time)
    cause: Cause = "fork" if backup.fork else "clone" if backup.parent else "bootstrap"
    detail = backup.fork.cause if backup.fork else ""
    return Header(format=FIRST_FORMAT, id=backup.timeline, began=backup.time, cause=cause, detail=detail, writer=writer)


def _following(backup: Manifest1, before: Header, last: Manifest1) -> Header:
    """`last` is the newest backup of the timeline `before`."""
    header, same_writer = _first(backup), backup.lineage == before.writer.lineage
    history = [Stretch(timeline=before.id, until=backup.time), *before.history]
    parent = Parent(timeline=before.id)
    if fork := backup.fork:
        history = [_forked(stretch, backup.epoch, fork) for stretch in history]
        parent = Parent(timeline=before.id, revision=fork.shared)
    changes = {
        "cause": "fork" if backup.fork else "restore" if same_writer else "rebuild",
        "writer": header.writer.model_copy(update={"since": before.writer.since}) if same_writer else header.writer,
        "parent": parent,
        "history": tuple(history),
        "replaces": {before.id: max(backup.time, last.time) if same_writer else backup.time},
    }
    return header.model_copy(update=changes)


def _restore_time(backup: Manifest1, last: Manifest1) -> datetime:
    """A restore raised the revision to its time in microseconds, and writes add little to that."""
    epochs_before = epoch_number(last.epoch) if backup.lineage == last.lineage else 0
    if epoch_number(backup.epoch) > epochs_before + 1:  # nothing is left of a restore between the two
        return last.time
    return moment(min(backup.revision, microseconds(backup.time)))


def _forked(stretch: Stretch, epoch: str, fork: Fork) -> Stretch:
    other = stretch.timeline.partition(".")[0]
    if epoch_number(other) < epoch_number(epoch):
        return stretch
    shared = fork.shared if other == epoch else 0
    return stretch.model_copy(
        update={"revision": shared if stretch.revision is None else min(shared, stretch.revision)}
    )
