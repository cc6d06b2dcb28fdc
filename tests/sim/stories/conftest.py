import gc

import pytest

from tests.sim.simulation import simulation


@pytest.fixture
def sim():
    """pytest shows the end of the trace if the story fails."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)  # collections would take a fifth of the time
    with simulation() as simulated:
        yield simulated
        print(*simulated.world.trace[-80:], sep="\n")
    gc.set_threshold(*thresholds)
