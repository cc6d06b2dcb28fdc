"""One kill of each controller, halfway through each story. `make sim SWEEP=all` kills at every call."""

from itertools import groupby
from operator import attrgetter

import pytest

from tests.sim import sweep

_LONG = ("rotation", "growth", "hibernation", "revocation", "adoption", "shrinking")
_STORIES = [pytest.param(name, marks=[pytest.mark.long] * (name in _LONG)) for name in sweep.STORIES]


@pytest.mark.parametrize("story", _STORIES)
def test_a_story_ends_well_when_its_controller_dies_on_the_way(story):
    for _, calls in groupby(sweep.kills(story, only_effects=True), attrgetter("controller")):
        kills = list(calls)
        kill = kills[len(kills) // 2]
        assert len(kill.play()) >= kill.call  # or the story has ended before the kill
