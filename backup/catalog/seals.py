"""Stores a seal where it is true."""

from backup.catalog.location import Location
from backup.catalog.restore_point import furthest_point
from backup.errors import BackupError
from backup.format.timeline import SEAL, Seal


def put_seal(location: Location, timeline: str, seal: Seal) -> None:
    """Of several stores, it goes to one that by itself has every write up to it. This blocks."""
    if not location.apart:
        location.put(timeline, SEAL, seal.dump())
        return
    failure = BackupError(f"no one store has every write up to revision {seal.revision} yet")
    for name, writer in location.writers().items():
        try:
            if _reaches(location.apart[name], timeline, seal):
                writer.put(timeline, SEAL, seal.dump())
                return
        except BackupError as error:
            failure = error
    raise failure


def _reaches(location: Location, timeline: str, seal: Seal) -> bool:
    catalog = location.catalog()
    bases = (backup for backup in catalog.of(timeline) if backup.name == seal.backup)
    return any(furthest_point(catalog, base).reached >= seal.revision for base in bases)
