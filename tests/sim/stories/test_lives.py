"""A few random lives, and what makes a seed worth reporting. `make sim` plays many more."""

import os
import subprocess
import sys

import pytest

from tests.sim.life import live
from tests.sim.simulation import simulation
from tests.sim.stories.verbs import long_case
from tests.sim.user import S3

_PRINT_A_LIFE = "from tests.sim.life import live; print(*live(3, verbose=True).trace)"
_FORBID_THE_OUTSIDE = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.bind", "subprocess.Popen", "os.fork", "_thread.start_new_thread"):
        print("outside:", event)

import tests.sim.life
sys.addaudithook(refuse)
"""


@pytest.mark.parametrize("seed", [4, 5, 6, *map(long_case, (2, 3))])
def test_a_life_keeps_every_promise(seed):
    assert live(seed).faults


def test_a_seed_replays_exactly_and_needs_no_network_thread_or_child_process():
    def play(hash_seed):
        command = [sys.executable, "-c", f"{_FORBID_THE_OUTSIDE}\n{_PRINT_A_LIFE}"]
        return subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed}, text=True)

    trace = play("1")
    assert "Decided:" in trace
    assert "outside:" not in trace
    assert play("2") == trace
    assert " ".join(live(3, verbose=True).trace) == trace.removesuffix("\n")


@pytest.mark.parametrize("backup", [None, {"s3": S3, "schedule": "0 3 * * *"}], ids=["plain", "with backups"])
def test_an_idle_cluster_causes_no_writes(backup):
    with simulation() as sim:
        sim.client.is_idle = True
        sim.user.apply(backup=backup)
        sim.settle().run(60)
        sim.promises.writes.clear()
        sim.run(600)
        assert sim.promises.writes == []
