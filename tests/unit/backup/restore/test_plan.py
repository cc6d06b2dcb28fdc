"""A plan lies in a Secret that the tenant can edit."""

import gzip
import tracemalloc
from contextlib import suppress
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backup.catalog.location import Location
from backup.errors import BackupRefused
from backup.restore import plan as limits
from backup.restore.plan import Download, RestorePlan, Users
from backup.restore.planning import signed
from backup.store.settings import Settings
from common.system import CLOCK

OURS, THEIRS = Download(key="team/main/1/x"), Download(key="other/main/1/x")
PLAN = RestorePlan(id="1", minor="3.6", snapshot=OURS, sha256="0")


def test_a_plan_that_unpacks_without_end_is_refused_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED", 2**20)
    bombs = [PLAN.dump() + b" " * 2**24, b'{"format": 1, "segments": [%s0]}' % (b"0," * 10**5)]
    for packed in list(map(gzip.compress, bombs)):
        tracemalloc.start()
        try:
            with pytest.raises(BackupRefused, match="more than it may hold"):
                RestorePlan.unpack(packed)
            assert tracemalloc.get_traced_memory()[1] < 2**22
        finally:
            tracemalloc.stop()


@settings(derandomize=True)
@given(st.booleans(), st.integers(0, 500), st.binary(max_size=4), st.integers(0, 500))
def test_an_edited_plan_is_a_plan_or_a_refusal(inside, place, new, cut):
    data = PLAN.dump() if inside else PLAN.pack()
    data = data[:place] + new + data[place + cut :]
    with suppress(BackupRefused):
        assert RestorePlan.unpack(gzip.compress(data) if inside else data).format == 1


@pytest.mark.parametrize(
    "edit",
    [
        {"snapshot": THEIRS},
        {"segments": (OURS, THEIRS)},
        {"segments": (Download(key="team/main/../../other/x"),)},
        {"leases": THEIRS},
        {"users": Users(snapshot=THEIRS, size=1, sha256="0")},
    ],
)
def test_no_key_outside_the_clusters_place_is_signed(edit):
    location = Location(
        Mock(
            clock=CLOCK, download_proxy="", presign_all=lambda keys: {key: key for key in keys}, settings=Settings("b")
        ),
        "team/main/",
    )
    assert signed(PLAN, location).snapshot.url == OURS.key
    with pytest.raises(BackupRefused, match="which is not under"):
        signed(PLAN.model_copy(update=edit), location)
