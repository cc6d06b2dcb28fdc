"""Which of a location's backups are one cluster's history, when several clusters have written there."""

from itertools import combinations

from backup.catalog import Catalog
from backup.errors import Refusal
from backup.format import Manifest
from backup.reach import furthest


def relatives(catalog: Catalog, lineage: str, parent: str) -> list[Manifest]:
    """The backups of a cluster and its ancestors; else the location's, if one line of descent wrote them all."""
    family = catalog.family(lineage, parent)
    if any(b.lineage in family and b.reason != "safety" for b in catalog.backups):
        return _line(catalog, lineage, family)
    newest = {b.lineage: b for b in catalog.backups if b.reason != "safety"}
    if not newest:
        safety = [b.name for b in catalog.backups[-3:]]
        raise Refusal(next(iter(catalog.unreadable.values()), f"there are only safety backups; name one: {safety}"))
    chosen = catalog.family(max(newest.values(), key=lambda b: b.time).lineage)
    choices = ", ".join(f"{b.name} (lineage {b.lineage})" for b in list(newest.values())[-5:])
    if any(not chosen & catalog.family(other) for other in newest):
        raise Refusal(f"unrelated clusters wrote to this location; name one of their newest backups: {choices}")
    first = {b.lineage: b for b in reversed(catalog.backups) if b.lineage in newest}
    for elder, younger in combinations(sorted(first.values(), key=lambda b: b.time), 2):
        descends = elder.lineage in catalog.family(younger.lineage)
        if not descends or furthest(catalog, newest[elder.lineage]).time > younger.time:
            raise Refusal(f"the history in this location has forked; name one of the newest backups: {choices}")
    return [b for b in catalog.backups if b.lineage in chosen | family]


def _line(catalog: Catalog, lineage: str, family: set[str]) -> list[Manifest]:
    """What an ancestor wrote after its descendant had begun is another history."""
    line, left = list[Manifest](), set[str]()
    ancestors = {name: catalog.family(name) - {name, lineage} for name in family}
    for backup in catalog.backups:
        if backup.lineage in family - left:
            if backup.reason != "safety":
                left |= ancestors[backup.lineage]
            line.append(backup)
    return line
