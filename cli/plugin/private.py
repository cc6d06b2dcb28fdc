"""Directories for what a command has decrypted. Only this user can read them, and they go when the command ends."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

_in_use = set[str]()


@contextmanager
def private_directory(prefix: str = "kubectl-etcd-", parent: Path | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as directory:
        _in_use.add(directory)
        yield Path(directory)
    _in_use.discard(directory)


def stop(signal: int, _: object) -> NoReturn:
    """A signal's handler. It leaves no deleting to the way out, which a second signal would cut short."""
    for directory in _in_use:
        shutil.rmtree(directory, ignore_errors=True)
    sys.exit(128 + signal)
