import subprocess
import sys

import pytest

from tests.chaos.guards import GUARDS, source_without
from tests.chaos.history import Operation, not_linearizable
from tests.chaos.load import surviving

WRITES = {"a": 2, "b": 3, "c": 101, "d": 102, "e": 201}


def test_a_restore_drops_exactly_the_writes_after_its_point():
    assert surviving(WRITES, [(100, 2)], 150) == {"a", "c", "d"}
    assert surviving(WRITES, [(100, 2), (200, 101)], 300) == {"a", "c", "e"}
    assert surviving(WRITES, [(100, 2), (200, 3)], 300) == {"a", "b", "e"}
    assert surviving(WRITES, [(100, 2)], 3) == {"a", "b"}


def write(value, call, answer=None, cluster=1):
    return Operation("k", True, value, call, *([answer, cluster] if answer else []))


def read(value, call, answer, cluster=1):
    return Operation("k", False, value, call, answer, cluster)


@pytest.mark.parametrize(
    ("story", "later", "legal"),
    [
        ("a read sees the last write", [read("b", 5, 6)], True),
        ("a read is stale", [read("a", 5, 6)], False),
        ("a read overlaps the last write", [read("a", 3, 6)], True),
        ("a restore goes back", [read("a", 5, 6, cluster=2)], True),
        ("a restored cluster flips", [read("a", 5, 6, cluster=2), read("b", 7, 8, cluster=2)], False),
        ("a write without an answer lands late", [write("c", 5), read("b", 6, 7), read("c", 8, 9)], True),
        ("it is seen and then lost", [write("c", 5), read("c", 6, 7), read("b", 8, 9)], False),
        ("a value comes from nowhere", [read("z", 5, 6)], False),
    ],
)
def test_the_history_is_checked_for_each_cluster_between_restores(story, later, legal):
    assert (not not_linearizable([write("a", 1, 2), write("b", 3, 4), *later])) == legal, story


@pytest.mark.parametrize("name", GUARDS)
def test_each_guard_can_still_be_taken_out(name):
    """A rename that would break `make test-all ONLY=guards` fails here first."""
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", "-"]
    checked = subprocess.run(command, input=source_without(GUARDS[name]), text=True, capture_output=True)
    assert checked.returncode == 0, checked.stdout
