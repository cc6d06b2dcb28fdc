"""Patroni and PostgreSQL. The sandbox has no route out, so run this before it, outside, to fetch them."""

import sys

from sandbox import tools
from sandbox.cache import cached, digest
from sandbox.shell import call

REQUIREMENTS = ["patroni[etcd3]==4.1.5", "psycopg[binary]==3.3.9"]


def patroni():
    """A directory for PYTHONPATH."""

    def install(directory):
        call(sys.executable, "-m", "pip", "install", f"--target={directory}", *REQUIREMENTS)

    return cached(f"patroni-{digest(REQUIREMENTS, sys.version_info[:2])}", install)


def postgresql():
    return tools.conda("postgresql", ["postgresql 17.*"]) / "bin"


if __name__ == "__main__":
    patroni()
    postgresql()
