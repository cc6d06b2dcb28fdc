"""The version ranges in pyproject.toml are true at their lower ends."""

import re
import sys
from importlib.metadata import version

import pytest

from sandbox.build import PROJECT
from sandbox.cache import CHECKOUT, cached, digest
from sandbox.shell import call

pytestmark = pytest.mark.long
TOOLS = ("pytest", "pytest-asyncio", "pytest-timeout", "hypothesis")
IMPORT_EVERYTHING = """
import importlib, pkgutil
for package in ("backup", "cli", "common", "controllers", "defrag"):
    for module in pkgutil.walk_packages([package], package + "."):
        importlib.import_module(module.name)
"""


def test_everything_imports_and_the_plugin_works_with_the_oldest_versions():
    oldest = [re.sub(">=", "==", line, count=1) for line in PROJECT["project"]["dependencies"]]
    wanted = [*oldest, *(f"{name}=={version(name)}" for name in TOOLS)]

    def install(directory):
        call(sys.executable, "-m", "venv", "--without-pip", directory)
        call(sys.executable, "-m", "pip", f"--python={directory}/bin/python", "install", *wanted)

    python = cached(f"oldest-{digest(wanted, sys.version_info[:2])}", install) / "bin/python"
    call(python, "-c", IMPORT_EVERYTHING, cwd=CHECKOUT)
    call(python, "-m", "pytest", "-p", "no:cacheprovider", "tests/unit/cli/plugin", cwd=CHECKOUT)
