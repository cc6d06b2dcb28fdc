"""A member's volume: the data, the directory staged for the next epoch, and those that were replaced.

Directories change roles only by renaming, so a gate can be killed at any point.
"""

import json
import os
import shutil
from pathlib import Path
from typing import Literal

from backup.bolt import Database
from backup.errors import Refusal
from common.gate import Mark
from common.names import DATA_DIRECTORY

_MARK = "operator.json"


def read_mark(directory: Path) -> Mark | None:
    try:
        return Mark.decode((directory / _MARK).read_text())
    except (FileNotFoundError, ValueError):
        return None


def write_mark(directory: Path, mark: Mark) -> None:
    (directory / _MARK).write_text(mark.encode())
    _flush(directory / _MARK, directory, directory.parent)


def _flush(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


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

    def contents(self) -> Literal["empty", "data", "foreign"]:
        # Without a log there is no member: an etcd that found its directory wiped leaves only a blank database.
        has_log = any(self.data.glob("member/wal/*.wal"))
        if read_mark(self.data):
            return "data" if has_log else "empty"
        expected = {self.data, self.staged, self.previous, self.unsettled, self.work, self.root / "lost+found"}
        begun = {self.data / "member", self.data / _MARK}  # a gate may have died while it wrote the mark
        stray = set(self.root.iterdir()) - expected or set(self.data.glob("*")) - begun
        return "foreign" if has_log or stray else "empty"

    def peer_urls(self) -> list[str]:
        """Whom etcd would dial on this data. A database that cannot be read is left for etcd to judge."""
        try:
            with (self.data / "member/snap/db").open("rb") as file:
                members = [json.loads(member) for _, member in Database(file).records(b"members")]
            return [str(url) for member in members for url in member["peerURLs"]]
        except (OSError, Refusal, ValueError, KeyError, TypeError):
            return []

    def start_empty(self, mark: Mark) -> None:
        _remove(self.data)
        self.data.mkdir(mode=0o700)
        write_mark(self.data, mark)

    def stage(self, built: Path, mark: Mark) -> None:
        _flush(*built.rglob("*"))
        write_mark(built, mark)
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
        (self.staged / _MARK).unlink(missing_ok=True)  # first, so that half a directory never counts as staged
        _remove(self.staged, self.work)
        if settled:
            _remove(self.unsettled, self.previous)
