"""The files of an earlier commit, to install or to compare with."""

import subprocess
from pathlib import Path

from sandbox.cache import CHECKOUT, cached
from sandbox.shell import SandboxError, call

_GIT = ["git", "-C", str(CHECKOUT)]
_NEEDED = ["pyproject.toml", "requirements.txt", "crds/etcdclusters.yaml", "deploy/chart/Chart.yaml"]


class UnknownCommit(SandboxError):
    """This clone does not have it."""


def export(revision: str) -> Path:
    """A directory in the cache with the files of this commit, tag or branch. It is named after the commit."""
    commit = _resolve(revision.strip())

    def unpack(directory: Path) -> None:
        archive = subprocess.run([*_GIT, "archive", commit], capture_output=True, check=True).stdout
        subprocess.run(["tar", "--extract", "--no-same-owner"], input=archive, cwd=directory, check=True)
        if missing := [name for name in _NEEDED if not (directory / name).exists()]:
            raise SandboxError(f"cannot install commit {commit[:7]}: it has no {missing[0]}")

    return cached(f"commit-{commit[:12]}", unpack)


def is_shallow() -> bool:
    """Whether the history is cut short, or absent as in a downloaded archive."""
    return not (CHECKOUT / ".git").exists() or call(*_GIT, "rev-parse", "--is-shallow-repository").strip() == "true"


def _resolve(revision: str) -> str:
    try:
        return call(*_GIT, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    except SandboxError:
        advice = "its history is incomplete, so run `git fetch --unshallow`" if is_shallow() else "see `git log`"
        raise UnknownCommit(f"this clone has no commit {revision!r}; {advice}") from None
