"""Which of a location's backups are one cluster's history, when others have written there or it has forked."""

from collections.abc import Iterable
from itertools import pairwise

from backup.catalog.location import Catalog
from backup.catalog.restore_point import furthest_point
from backup.errors import BackupRefused
from backup.format.layout import Fork, Manifest
from common.gate import epoch_number

_FORKS = 100  # only this many of the newest forks are considered


def backups_in_lineage(catalog: Catalog, lineage: str, parent: str) -> list[Manifest]:
    """The backups of a cluster and its ancestors. If it has none, those of the location's only line of descent."""
    family = catalog.family(lineage, parent)
    if any(b.lineage in family and b.reason != "safety" for b in catalog.backups):
        return _line_of_descent(catalog, lineage, family)
    newest = {b.lineage: b for b in catalog.backups if b.reason != "safety"}
    if not newest:
        only_safety = f"there are only safety backups; name one: {[b.name for b in catalog.backups[-3:]]}"
        raise BackupRefused(next(iter(catalog.unreadable.values()), only_safety))
    chosen = catalog.family(max(newest.values(), key=lambda b: b.time).lineage)
    choices = ", ".join(f"{b.name} (lineage {b.lineage})" for b in list(newest.values())[-5:])
    if any(not chosen & catalog.family(other) for other in newest):
        raise BackupRefused(f"unrelated clusters wrote to this location; name one of their newest backups: {choices}")
    first = {b.lineage: b for b in reversed(catalog.backups) if b.lineage in newest}
    for older, newer in pairwise(sorted(first.values(), key=lambda b: b.time)):
        descends = older.lineage in catalog.family(newer.lineage)
        if not descends or furthest_point(catalog, newest[older.lineage], newer.time).time > newer.time:
            raise BackupRefused(f"the history in this location has forked; name one of the newest backups: {choices}")
    family |= chosen
    return [b for b in catalog.backups if b.lineage in family]


def _line_of_descent(catalog: Catalog, lineage: str, family: set[str]) -> list[Manifest]:
    """What an ancestor wrote after its descendant had begun is another history."""
    line, left, begun = list[Manifest](), set[str](), set[str]()
    for backup in catalog.backups:
        if backup.lineage in family and backup.lineage not in left:
            if backup.reason != "safety" and backup.lineage not in begun:
                begun.add(backup.lineage)
                left |= catalog.family(backup.lineage) - {backup.lineage, lineage}
            line.append(backup)
    return line


class Forks:
    """Tells what was abandoned when a cluster's volumes were put back to an earlier state."""

    def __init__(self, backups: Iterable[Manifest]) -> None:
        self._branches = list({b.branch: (b, b.fork) for b in backups if b.fork}.values())[-_FORKS:]

    def abandoning(self, backup: Manifest, revision: int) -> Fork | None:
        """The fork that abandoned this revision of the backup's branch. None if the revision is known to be shared."""
        for other, fork in self._branches:
            later = other.lineage == backup.lineage and other.branch != backup.branch and backup.time < fork.time
            shared = backup.epoch == other.epoch and revision <= fork.shared
            if later and not shared and epoch_number(backup.epoch) >= epoch_number(other.epoch):
                return fork
        return None
