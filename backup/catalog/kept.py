"""Backups that a person has exempted from retention. An empty object marks each."""

from itertools import islice

from backup.catalog.location import Location
from backup.errors import BackupRefused

MAX_KEPT = 1000


def kept_names(location: Location) -> set[str]:
    folder = mark_key(location, "")
    names = {entry.key.removeprefix(folder) for entry in islice(location.store.scan(folder), MAX_KEPT + 1)}
    if len(names) > MAX_KEPT:
        raise BackupRefused(f"{location.store.url(folder)} marks more than the {MAX_KEPT} backups that can be kept")
    return names


def mark(location: Location, name: str) -> None:
    if name not in (names := kept_names(location)):
        if len(names) == MAX_KEPT:
            raise BackupRefused(f"{MAX_KEPT} backups are kept already, which is the limit; release one first")
        location.store.put(mark_key(location, name), b"")


def release_mark(location: Location, name: str) -> None:
    if location.store.delete(mark_key(location, name)) == "locked":
        raise BackupRefused(f"the mark that keeps {name} is under Object Lock; release it when that has ended")


def mark_key(location: Location, name: str) -> str:
    """No timeline's name starts with a dot."""
    return f"{location.root}.kept/{name}"
