"""A member's volume: the data, the directory staged for the next epoch, and those that were replaced.

Directories change roles only by renaming, so a gate can be killed at any point.
"""

import json
import os
import shutil
from pathlib import Path
from typing import Literal

from backup.errors import BackupRefused
from backup.format.bolt import Database
from common.api.names import DATA_DIRECTORY
from common.gate import DataDirMarker, Permit

_MARKER_FILE = "operator.json"
_PERMIT_FILE = "permit.json"
# What file systems and storage appliances show in a new volume. NetApp shows its snapshots in every directory.
_PLATFORM_ENTRIES = {
    *("lost+found", ".snapshot", ".snapshots", "~snapshot", ".snap", ".zfs", ".trashcan", ".etc"),
    *("@eaDir", "#recycle", "#snapshot", "aquota.user", "aquota.group"),
}


def read_marker(directory: Path) -> DataDirMarker | None:
    try:
        return DataDirMarker.decode((directory / _MARKER_FILE).read_text())
    except (FileNotFoundError, ValueError):
        return None


def write_marker(directory: Path, marker: DataDirMarker) -> None:
    (directory / _MARKER_FILE).write_text(marker.encode())
    _flush(directory / _MARKER_FILE, directory, directory.parent)


def _flush(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def _entries(directory: Path) -> list[Path]:
    """glob() would call a directory empty that it cannot read, and fails if the directory goes while it looks."""
    try:
        return list(directory.iterdir())
    except FileNotFoundError:
        return []


def _remove(*directories: Path) -> None:
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


class Volume:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.data = root / DATA_DIRECTORY
        self.staged = root / "staged.etcd"
        self.previous = root / "previous.etcd"
        self.unsettled = root / "unsettled.etcd"
        self.work = root / "work.etcd"
        self._database = self.data / "member/snap/db"

    @property
    def has_log(self) -> bool:
        """Without a log there is no member: an etcd that found its directory wiped leaves only a blank database."""
        return any(path.suffix == ".wal" for path in _entries(self.data / "member/wal"))

    @property
    def has_work(self) -> bool:
        return bool(_entries(self.work))

    def contents(self) -> Literal["empty", "data", "foreign"]:
        if read_marker(self.data):
            return "data" if self.has_log else "empty"
        expected = {self.data, self.staged, self.previous, self.unsettled, self.work}
        # A gate may have died while it wrote the marker. `fixtures` has etcd's self-signed certificates.
        half_written = {self.data / name for name in ("member", "fixtures", _MARKER_FILE)}
        stray = {*self.root.iterdir(), *_entries(self.data)} - expected - half_written
        has_files = bool({path.name for path in stray} - _PLATFORM_ENTRIES)
        return "foreign" if has_files or self.has_log or self._has_keys() else "empty"

    def _has_keys(self) -> bool:
        """Someone may have put a snapshot in the database's place."""
        try:
            with self._database.open("rb") as file:
                return bool(Database(file).last_key(b"key"))
        except (FileNotFoundError, BackupRefused):
            return False

    def set_aside(self) -> list[DataDirMarker]:
        return [marker for marker in map(read_marker, (self.previous, self.unsettled)) if marker]

    def series(self) -> str:
        """The minor version that the members last agreed on, if the database says."""
        try:
            with self._database.open("rb") as file:
                version = dict(Database(file).records(b"cluster"))[b"clusterVersion"]
            return version.decode().rpartition(".")[0][:8]
        except (OSError, BackupRefused, ValueError, KeyError):
            return ""

    def peer_urls(self) -> list[str]:
        """The peers that etcd would dial on this data. If the database is unreadable, etcd itself reports that."""
        try:
            with self._database.open("rb") as file:
                members = [json.loads(member) for _, member in Database(file).records(b"members")]
            return [str(url) for member in members for url in member["peerURLs"]]
        except (OSError, BackupRefused, ValueError, KeyError, TypeError):
            return []

    def peer_tls(self) -> Literal["", "Plain", "SelfSigned", "Secret"]:
        urls = self.peer_urls()
        if not urls:
            return ""
        if any(url.startswith("http:") for url in urls):
            return "Plain"
        return "SelfSigned" if self.has_own_certificate else "Secret"

    @property
    def has_own_certificate(self) -> bool:
        certificate = self.data / "fixtures/peer/cert.pem"
        return certificate.is_file() and not certificate.is_symlink()

    def start_empty(self, marker: DataDirMarker) -> None:
        _remove(self.data)
        self.data.mkdir(mode=0o700)
        write_marker(self.data, marker)

    def link_peer_certificate(self, mounted: Path | None) -> None:
        """With --peer-auto-tls, etcd presents the certificate that it finds here, and makes one if there is none."""
        directory = self.data / "fixtures/peer"
        for name, key in (("cert.pem", "tls.crt"), ("key.pem", "tls.key")):
            if mounted or (directory / name).is_symlink():
                (directory / name).unlink(missing_ok=True)
            if mounted:
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                (directory / name).symlink_to(mounted / key)

    def ahead(self, permit: Permit) -> Path:
        """Where the data directory is built while the old data still serves. Only a gate with that permit takes it."""
        return self.work / permit.epoch / "data"

    def note_built_ahead(self, permit: Permit) -> None:
        _flush(*self.ahead(permit).rglob("*"), self.ahead(permit))
        self.ahead(permit).with_name(_PERMIT_FILE).write_text(permit.encode())

    def is_built_ahead(self, permit: Permit) -> bool:
        note = self.ahead(permit).with_name(_PERMIT_FILE)
        return note.exists() and note.read_text() == permit.encode() and self.ahead(permit).exists()

    def stage(self, built: Path, marker: DataDirMarker) -> None:
        _flush(*built.rglob("*"))
        write_marker(built, marker)
        built.rename(self.staged)
        _flush(self.root)

    def swap(self) -> None:
        if self.data.exists():
            # While `previous` is here, no later epoch is known to have had a quorum.
            aside = self.unsettled if self.previous.exists() else self.previous
            _remove(aside)
            self.data.rename(aside)
        self.staged.rename(self.data)
        _flush(self.root)

    def tidy(self, settled: bool) -> None:
        for note in (self.staged / _MARKER_FILE, *self.work.glob(f"*/{_PERMIT_FILE}")):
            note.unlink(missing_ok=True)  # first, so that half a directory never counts as built
        _remove(self.staged, self.work)
        self.drop_replaced(settled)

    def drop_replaced(self, settled: bool) -> None:
        if settled:
            _remove(self.unsettled, self.previous)
