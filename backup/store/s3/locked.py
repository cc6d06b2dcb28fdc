"""A bucket under Object Lock. A lock keeps a version, but anyone who may write can hide it or put another on top.

The operator gives each key its content once. So the oldest version of a key is the object, and the rest is ignored.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

from backup.errors import BackupError, BackupRefused
from backup.store.port import Deletion, Entry
from backup.store.s3.bucket import Listing, S3Store, check_order
from backup.store.settings import Settings

_VERSIONS = Listing("list_object_versions", "KeyMarker", ("KeyMarker", "VersionIdMarker"))


class LockedStore(S3Store):
    def scan(self, prefix: str, after: str = "", page_size: int = 1000) -> Iterator[Entry]:
        with self._explained("list", prefix):
            for item in self._originals(prefix, after, page_size):
                yield Entry(item["Key"], item["Size"], item["LastModified"], item.get("ETag", ""))

    def folders(self, prefix: str, page_size: int = 1000) -> Iterator[str]:
        with self._explained("list", prefix):
            last = ""
            for page in self._pages(_VERSIONS, prefix, "", MaxKeys=page_size, Delimiter="/"):
                for folder in (item["Prefix"] for item in page.get("CommonPrefixes", ())):
                    if folder > last and folder.startswith(prefix):
                        last = folder
                        yield folder

    def delete(self, key: str) -> Deletion:
        """Deletes each version. The original goes last, so that no other ever takes its place."""
        with self._explained("delete", key):
            versions: list[Any] = []
            markers: list[Any] = []
            for page in self._pages(_VERSIONS, self.confine(key), ""):
                versions += (item for item in page.get("Versions", ()) if item["Key"] == key)
                markers += (item for item in page.get("DeleteMarkers", ()) if item["Key"] == key)
        for item in markers + versions:
            try:
                with self._explained("delete", key):
                    self._call("delete_object", Key=key, VersionId=item["VersionId"])
            except BackupRefused:
                if self._is_locked(item):
                    return "locked"
                raise
        return "gone"

    def _is_locked(self, version: Any) -> bool:
        """AWS refuses a locked version with the same code as a missing permission."""
        with suppress(BackupError), self._explained("read", version["Key"]):
            head = self._call("head_object", Key=version["Key"], VersionId=version["VersionId"])
            until = head.get("ObjectLockRetainUntilDate")
            return head.get("ObjectLockLegalHoldStatus") == "ON" or bool(until and until > self.clock.now())
        return False

    def _versions(self, keys: list[str]) -> dict[str, dict[str, Any]]:
        """One listing for each folder, because a plan names thousands of neighbouring segments."""
        found: dict[str, dict[str, Any]] = {key: {} for key in keys}
        for folder, group in groupby(sorted(keys), lambda key: key[: key.rfind("/") + 1]):
            wanted = list(group)
            prefix, after = (folder, wanted[0][:-1]) if len(wanted) > 1 else (wanted[0], "")
            with self._explained("list", prefix):
                for item in self._originals(prefix, after, 1000):
                    if item["Key"] in found:
                        found[item["Key"]] = {"VersionId": item["VersionId"]}
                    if item["Key"] >= wanted[-1]:
                        break
        return found

    def _originals(self, prefix: str, after: str, page_size: int) -> Iterator[Any]:
        """S3 lists each key's versions from the newest to the oldest."""
        pages = self._pages(_VERSIONS, prefix, after, MaxKeys=page_size)
        last = ""
        for key, versions in groupby((item for page in pages for item in page.get("Versions", ())), itemgetter("Key")):
            check_order(last, key, prefix)
            last = key
            if key > after:
                yield deque(versions, maxlen=1)[0]


def open_s3(settings: Settings, within: str, locked: bool) -> S3Store:
    return (LockedStore if locked else S3Store)(settings, within)
