import subprocess
import sys

import pytest

from tests.chaos.guards import GUARDS, source_without
from tests.chaos.load import surviving

WRITES = {"a": 2, "b": 3, "c": 101, "d": 102, "e": 201}


def test_a_restore_drops_exactly_the_writes_after_its_point():
    assert surviving(WRITES, [(100, 2)], 150) == {"a", "c", "d"}
    assert surviving(WRITES, [(100, 2), (200, 101)], 300) == {"a", "c", "e"}
    assert surviving(WRITES, [(100, 2), (200, 3)], 300) == {"a", "b", "e"}
    assert surviving(WRITES, [(100, 2)], 3) == {"a", "b"}


@pytest.mark.parametrize("name", GUARDS)
def test_each_guard_can_still_be_taken_out(name):
    """A rename that would break `make chaos-guards` fails here first."""
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", "-"]
    checked = subprocess.run(command, input=source_without(GUARDS[name]), text=True, capture_output=True)
    assert checked.returncode == 0, checked.stdout
