"""Where else backups lie, for a cluster whose own folder has none."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from backup.catalog.location import Location
from backup.errors import BackupError, NoBackup
from backup.store.port import Store
from common.api.cluster import Cluster

_LISTINGS = 40
_DEPTH = 3
_NAMED = 5
_TIMELINE = re.compile(r".*/(t[0-9a-f]{10}|[0-9]+-[0-9a-f]{8}(\.[0-9]+)?)/")


def with_other_folders(error: NoBackup, cluster: Cluster, location: Location, is_bootstrap: bool) -> NoBackup:
    """A cluster that has data reads only its own history, so only a new one gets the advice."""
    if cluster.status.record.epoch:
        return error
    others = elsewhere(location, cluster.bootstrap_folder if is_bootstrap else cluster.folder)
    return NoBackup(f"{error}. {others} To start from another folder, name it in spec.bootstrap.restore.folder")


def elsewhere(location: Location, folder: str) -> str:
    """A sentence on the other folders that the keys may list. `folder` is this one's path under the prefix."""
    prefix = location.root.removesuffix(f"{folder}/")
    start = max(prefix, location.reach, key=len)
    found = list[str]()
    with suppress(BackupError):  # the keys may be good for the one folder only
        for path, has_timelines in islice(_walk(location.store.confined_to(start), start, folder, _DEPTH), _LISTINGS):
            if has_timelines and path != location.root:
                found.append(path.removeprefix(prefix).rstrip("/"))
    if not found:
        return "No other folder of backups was found that these keys may list."
    found.sort(key=lambda path: path.rpartition("/")[2] != folder.rpartition("/")[2])
    names = ", ".join(path[:80] for path in found[:_NAMED]) + (" and more" if found[_NAMED:] else "")
    return f"Other folders under {location.store.url(prefix)} are: {names}."


def _walk(store: Store, path: str, folder: str, depth: int) -> Iterator[tuple[str, bool]]:
    """One item for each listing. Names that the cluster's own folder has too are tried first."""
    children = list(islice(store.folders(path), 1000))
    has_timelines = any(map(_TIMELINE.fullmatch, children))
    yield path, has_timelines
    if depth and not has_timelines:
        for child in sorted(children, key=lambda child: child[len(path) : -1] not in folder.split("/")):
            yield from _walk(store, child, folder, depth - 1)
