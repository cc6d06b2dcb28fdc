import pytest

from tests.chaos.run import Run


@pytest.mark.long
@pytest.mark.alone
def test_one_short_seed():
    run = Run(seed=1)
    assert not run.play(8), "\n".join(run.story)
    assert run.injected.total() == 8
