"""The releases that today's operator must stay compatible with."""

import pytest

from sandbox import images, source
from sandbox.cache import CHECKOUT

RELEASES = ["c09aafa"]


def is_available(release):
    """Only a clone that lacks its history has an excuse."""
    try:
        return bool(source.export(release))
    except source.UnknownCommit:
        if source.is_shallow():
            return False
        raise


def files_of(release, what):
    """The release's files, without which `what` is skipped."""
    if not is_available(release):
        pytest.skip(f"{what} is NOT tested: this clone lacks the commit {release}. Run `git fetch --unshallow`.")
    return source.export(release)


def main():
    """Fetches what the upgrade test cannot from inside the sandbox, and prints the release that it starts from."""
    available = [release for release in RELEASES if is_available(release)]
    for files in (CHECKOUT, *map(source.export, available)):
        images.requirements(files)
    print(*available[:1])


if __name__ == "__main__":
    main()
