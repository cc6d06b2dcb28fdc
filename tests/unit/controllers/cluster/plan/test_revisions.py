"""After a restore, revisions are higher than ever before, and short enough for clients that print 14 digits."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from common.api.record import Restore
from common.api.status import Prepared
from controllers.cluster.plan.swap.staging import new_swap
from tests.support.states import running, wanting

NOW = datetime(2027, 1, 1, tzinfo=UTC)
IN_MICROSECONDS = int((NOW - timedelta(days=30)).timestamp() * 1e6)
"""A revision that an earlier release gave to restored data."""
AHEAD_OF_THE_CLOCK = 5 * 10**12
OBSERVED = running()


def swap(members=None, quorum=True, now=NOW, source="backup", prepared=None, staging=None, **record):
    """`members` is the revision that they answer with, if they do."""
    restore = Restore(id="1", point="latest", staging=staging)
    record = OBSERVED.record.model_copy(update={"revision_ceiling": 0, "restore": restore, **record})
    answers = tuple(
        replace(member, state=replace(member.state, revision=members) if members and member.state else None)
        for member in OBSERVED.members
    )
    has_quorum = quorum and bool(members)
    observed = replace(OBSERVED, now=now, record=record, members=answers, quorum=has_quorum, prepared=prepared)
    return new_swap(wanting(), observed, source, [0, 1, 2])


def test_thirty_years_of_daily_restores_stay_far_below_15_digits():
    served = 100
    for day in range(30 * 365):
        members = served if day % 2 else None
        revision = swap(members, now=NOW + timedelta(days=day), revision_ceiling=served + 10**9).revision
        assert served < revision < 2 * 10**13
        served = revision + 10**6


@pytest.mark.parametrize("source", ["backup", "survivor"])
@pytest.mark.parametrize("served", [100, AHEAD_OF_THE_CLOCK, IN_MICROSECONDS])
@pytest.mark.parametrize("evidence", ["one member", "record", "archive", "backup"])
def test_without_a_quorum_any_evidence_gets_a_wide_margin(source, served, evidence):
    known = {
        "one member": {"members": served, "quorum": False},
        "record": {"revision_ceiling": served},
        "archive": {"epoch": "", "prepared": Prepared(id="1", highest_revision=served)},
        "backup": {"epoch": "", "prepared": Prepared(id="1", revision=served)},
    }
    revision = swap(source=source, **known[evidence]).revision
    assert revision >= served + 10**9
    assert (revision < 10**13) == (served < 10**13)


@pytest.mark.parametrize("source", ["backup", "survivor"])
def test_an_earlier_releases_record_may_hide_a_restore_that_no_backup_shows(source):
    assert swap(source=source, prepared=Prepared(id="1", highest_revision=100)).revision > IN_MICROSECONDS


def test_members_on_volumes_that_were_put_back_do_not_lower_the_revision():
    assert swap(100, revision_ceiling=AHEAD_OF_THE_CLOCK).revision >= AHEAD_OF_THE_CLOCK


def test_a_rebuild_from_an_old_backup_is_above_what_was_written_since():
    lost = swap(100).revision + 5000 * 86400 * 365
    old = Prepared(id="1", highest_revision=100)
    assert lost < swap(epoch="", prepared=old, now=NOW + timedelta(days=365)).revision < 10**13


def test_a_rebuild_is_above_a_restore_of_which_nothing_was_archived():
    lost = swap(revision_ceiling=AHEAD_OF_THE_CLOCK + 10**9).revision + 10**6
    assert swap(epoch="", prepared=Prepared(id="1", highest_revision=AHEAD_OF_THE_CLOCK)).revision > lost


@pytest.mark.parametrize("served", [100, AHEAD_OF_THE_CLOCK])
def test_another_attempt_remembers_what_the_stopped_members_had_said(served):
    first = swap(served)
    assert swap(swap=first).revision == first.revision < 10**13


def test_the_answer_to_another_request_does_not_count():
    assert swap(100, prepared=Prepared(id="0", revision=IN_MICROSECONDS)).revision < 10**13


def test_data_that_was_built_ahead_is_used_only_while_its_revision_is_high_enough():
    staged = swap(AHEAD_OF_THE_CLOCK).model_copy(update={"epoch": "2-staged"})
    later = NOW + timedelta(hours=1)
    used = swap(AHEAD_OF_THE_CLOCK + 10**6, staging=staged, now=later)
    assert (used.epoch, used.revision) == (staged.epoch, staged.revision)
    assert swap(staged.revision - 10**6, staging=staged).epoch != staged.epoch
    assert swap(100, staging=staged, prepared=Prepared(id="1", highest_revision=staged.revision)).epoch != staged.epoch
    assert swap(AHEAD_OF_THE_CLOCK, quorum=False, staging=staged).epoch != staged.epoch


def test_an_empty_cluster_starts_at_the_first_revision():
    assert swap(source="empty", epoch="").revision == 0
