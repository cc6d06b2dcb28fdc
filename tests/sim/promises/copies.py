"""Promise 8, for each store by itself."""

from dataclasses import replace

from backup.catalog.location import Location
from backup.catalog.restore_point import furthest_point
from backup.format.layout import Manifest
from backup.format.timeline import SEAL, Seal
from backup.store.ledger import Ledger
from backup.store.paths import root_key
from backup.store.settings import Settings
from backup.store.union import Part, Union
from common.api.spec import S3
from tests.sim import user


class CopyPromises:
    def __init__(self):
        self._world.stores.placed.append(self._on_placed)

    def stores(self):
        """The cluster's folder in each store, by the store's name."""
        cluster = self._user.cluster
        backup = cluster and cluster.spec.backup
        found = {}
        for name, s3 in (backup.stores if backup else {"": S3(**user.S3)}).items():
            root = root_key(s3.prefix, cluster.folder if cluster else "team/main", "")
            store = self._world.stores.open(self._world.clock, Settings(s3.bucket, s3.endpoint), root)
            found[name] = Location(store, root)
        return found

    def union(self):
        stores = self.stores()
        first = stores[""]
        parts = tuple(Part(name, location.store) for name, location in stores.items())
        return replace(first, store=Union(first.store, parts, first.store.settings, Ledger()), apart=stores)

    def _on_placed(self, store, key):
        """Nothing reaches a store before what it speaks of."""
        folder, _, name = key.rpartition("/")
        objects = store.bucket.objects
        if folder.endswith("/snapshots") and name.endswith(".json"):
            if f"{folder}/{Manifest.parse(objects[key][1], key).file}" not in objects:
                self.broken(8, f"{store.settings.endpoint} has {key} without its snapshot")
        elif name == SEAL:
            seal = Seal.parse(objects[key][1], key)
            alone = Location(replace(store, process=None), store.within)
            if not _reaches(alone, seal) and self._is_reached_elsewhere(seal):
                self.broken(8, f"{store.settings.endpoint} has {key} without the writes up to {seal.revision}")

    def _is_reached_elsewhere(self, seal):
        with self._world.stores.mended():
            return _reaches(self.union(), seal)


def _reaches(location, seal):
    catalog = location.catalog()
    bases = (backup for backup in catalog.backups if backup.name == seal.backup)
    return any(furthest_point(catalog, base).reached >= seal.revision for base in bases)
