"""Whether a versioned bucket frees what pruning has hidden."""

from contextlib import suppress

from backup.catalog.location import Location
from backup.errors import BackupError


def expires_versions(location: Location) -> bool:
    """False also if the rules cannot be read."""
    with suppress(BackupError):
        return location.store.frees_hidden(location.root)
    return False
