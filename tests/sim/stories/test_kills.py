"""A sample of each sweep. `make sim SWEEP=all` kills at every call."""

import pytest

from tests.sim import sweep

_KILLS = 3
_LONG = ("rotation", "growth")
_STORIES = [pytest.param(name, marks=[pytest.mark.long] * (name in _LONG)) for name in sweep.STORIES]


@pytest.mark.parametrize("story", _STORIES)
def test_a_story_ends_well_when_its_controller_dies_on_the_way(story):
    kills = list(sweep.kills(story, only_effects=True))
    for kill in kills[:: len(kills) // _KILLS]:
        assert len(kill.play()) >= kill.call  # or the story has ended before the kill
