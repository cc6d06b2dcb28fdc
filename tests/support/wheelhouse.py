"""What pip needs to build and install the project. The sandbox has no route out, so this is run before it, outside."""

import sys
import tomllib

from sandbox.cache import CHECKOUT, cached, digest
from sandbox.shell import call


def wheelhouse():
    pinned = CHECKOUT / "requirements.txt"
    builders = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["build-system"]["requires"]

    def fetch(directory):
        call(sys.executable, "-m", "pip", "wheel", f"--wheel-dir={directory}", f"--requirement={pinned}", *builders)

    return cached(f"wheelhouse-{digest(pinned.read_text(), builders, sys.version_info[:2])}", fetch)


if __name__ == "__main__":
    wheelhouse()
