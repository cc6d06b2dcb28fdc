import gc

import pytest

from tests.sim.simulation import simulation


@pytest.fixture(autouse=True)
def rare_collections():
    """They would take a fifth of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    yield
    gc.set_threshold(*thresholds)


@pytest.fixture
def sim():
    """pytest shows the end of the trace if the story fails."""
    with simulation() as simulated:
        yield simulated
        print(*simulated.world.trace[-80:], sep="\n")
