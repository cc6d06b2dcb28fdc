"""Which member is defragmented, and when."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.status import DefragRun, DefragStatus
from defrag import plan
from defrag.plan import Compact, Defragment, Disarm, Finish, Situation, Wait
from defrag.space import Member, Space

NOW = datetime(2026, 1, 1, tzinfo=UTC)
MIB = 1024**2


def member(name, size=50, in_use=10, quota=100, **more):
    return Member(name, size=size * MIB, in_use=in_use * MIB, quota=quota * MIB, **more)


def three(**sizes):
    return member("a", leads=True, **sizes), member("b", **sizes), member("c", **sizes)


def situation(members, alarmed=False, volume=0, status=None, **more):
    space = Space(tuple(replace(member, volume=volume * MIB) for member in members), alarmed, revision=7)
    return Situation(NOW, space, status or DefragStatus(), min_reclaim=32 * MIB, **more)


def step(seen):
    run = plan.current_run(seen)
    return run and plan.next_step(seen, run)


def remember(seen, run):
    """Through JSON, as a controller that was killed would find it."""
    return replace(seen, status=seen.status.model_copy(update={"run": DefragRun.model_validate(run.dump())}))


def play(seen, live=None):
    """The steps of a whole run. A defrag leaves `live` MiB, or else what was in use."""
    steps = []
    while isinstance(next := step(seen), Defragment):
        steps.append(next)
        run = plan.current_run(seen).model_copy(update={"member": next.member})
        members = [
            replace(m, size=(left := live * MIB if live else m.in_use), in_use=left) if m.name == next.member else m
            for m in seen.space.members
        ]
        seen = remember(replace(seen, space=replace(seen.space, members=tuple(members))), plan.after_success(run, 1, 1))
    return [*steps, next]


def test_nothing_is_done_unasked():
    assert step(situation(three())) is None


def test_a_scheduled_run_takes_the_leader_last_and_skips_those_with_little_to_give():
    members = member("a", leads=True), member("b", in_use=40), member("c")
    assert play(situation(members, due=True)) == [Defragment("c"), Defragment("a"), Finish()]


def test_a_request_takes_every_member():
    assert play(situation(three(in_use=50), request="now")) == [*map(Defragment, "bca"), Finish()]


def test_leadership_moves_only_before_a_long_stall():
    large = {"size": 500, "in_use": 100, "quota": 2000}
    assert [s.heir for s in play(situation(three(**large), due=True))[:-1]] == ["", "", "b"]
    assert step(situation(three(**large)[:1], due=True)) == Defragment("a")


@pytest.mark.parametrize(
    ("seen", "why"),
    [
        (situation(three(), due=True, changing=True), "changing"),
        (situation((*three()[:2], Member("c", healthy=False)), due=True), "c is not healthy"),
        (situation((), request="now"), "no quorum"),
        (situation(three(), due=True, volume=60), "spec.storage.size"),
        (situation(three(size=100), alarmed=True, standstill="spec.paused is set"), "paused"),
        (situation((*three(size=100)[:2], Member("c", healthy=False)), alarmed=True), "quorum cannot spare"),
        (situation(three(size=100), alarmed=True, archived=6), "change log"),
    ],
)
def test_a_run_that_waits_says_why(seen, why):
    assert why in step(seen).why


def test_a_rescue_before_the_alarm_waits_for_no_change_and_compacts_nothing():
    assert play(situation(three(size=85, in_use=40), changing=True)) == [*map(Defragment, "bca"), Finish()]
    assert step(situation(three(size=95, in_use=90))) is None


def test_an_alarm_is_disarmed_once_every_member_has_room():
    seen = situation(three(size=100, in_use=100), alarmed=True, archived=7)
    assert play(seen, live=5) == [Defragment("b", 7), Defragment("c", 7), Defragment("a", 7, "b"), Disarm()]


def test_a_raised_quota_needs_no_defrag():
    status = DefragStatus(full_revision=7)
    assert step(situation(three(size=100, in_use=100, quota=200), alarmed=True, status=status)) == Disarm()


def test_a_tiny_quota_is_compacted_rather_than_disarmed_again_and_again():
    assert step(situation(three(size=3, in_use=3, quota=4), alarmed=True)) == Defragment("b", 7)


def test_a_change_log_is_not_waited_for_long():
    seen = situation(three(size=100), alarmed=True, archived=1)
    assert step(replace(remember(seen, plan.current_run(seen)), now=NOW + plan.LOG_PATIENCE)) == Defragment("b", 7)


def test_a_change_log_that_moves_is_waited_for_longer():
    seen = situation(three(size=100), alarmed=True, archived=1)
    seen = replace(remember(seen, plan.current_run(seen)), archived=2)
    assert "change log" in step(replace(seen, now=NOW + plan.LOG_PATIENCE)).why
    assert step(replace(seen, now=NOW + plan.MOVING_LOG_PATIENCE)) == Defragment("b", 7)


def test_the_room_for_a_copy_is_judged_after_the_compaction():
    def after(run, in_use, revision=7):
        seen = situation(three(size=100, in_use=in_use), alarmed=True, volume=200)
        return remember(replace(seen, space=replace(seen.space, revision=revision)), run)

    seen = situation(three(size=100, in_use=100), alarmed=True, volume=200)
    assert step(seen) == Compact("b")
    assert "change log" in step(replace(seen, archived=6)).why
    run = plan.current_run(seen).model_copy(update={"compacted": ["b"]})
    assert step(after(run, 5)) == Defragment("b", 7)
    assert "spec.storage.size" in step(after(run, 99)).why
    again = plan.current_run(after(run, 99, revision=8))
    assert again.revision == 8 and step(replace(after(again, 99, 8), now=again.retry_time)) == Compact("b")


def test_live_data_that_fills_the_quota_is_tried_again_only_after_a_change_and_a_rest():
    def after(revision, seconds):
        status = DefragStatus(full_revision=revision, full_until=NOW + timedelta(seconds=seconds))
        return step(situation(three(size=99, in_use=99), alarmed=True, status=status))

    assert play(situation(three(size=99, in_use=99), alarmed=True))[-1] == Finish()
    assert (after(7, -1), after(6, 1), after(6, -1)) == (None, None, Defragment("b", 7))


def test_a_scheduled_run_goes_on_under_an_alarm():
    status = DefragStatus(full_revision=7)
    assert step(situation(three(size=99, in_use=99), alarmed=True, status=status, request="now")) == Defragment("b")


def test_no_next_member_until_the_last_is_well_even_when_a_rescue_takes_over():
    members = [member(name, size=100, healthy=name != "a") for name in "abcde"]
    seen = remember(situation(members, alarmed=True), DefragRun(cause="Schedule", since=NOW, member="a"))
    assert step(seen) == Wait("a has not recovered from its defragmentation")


@pytest.mark.parametrize(("size", "last"), [(50, Finish()), (85, Defragment("b"))])
def test_failures_are_spaced_out_and_end_any_run_but_a_rescue(size, last):
    seen, pauses = situation(three(size=size), request="now"), []
    for _ in range(plan.ATTEMPTS):
        assert step(seen) == Defragment("b")
        run = plan.after_failure(plan.current_run(seen), "timeout", seen.now)
        assert not isinstance(step(remember(seen, run)), Defragment)
        pauses.append((run.retry_time - seen.now).seconds)
        seen = replace(remember(seen, run), now=run.retry_time)
    assert (pauses, step(seen)) == ([5, 20, 80], last)


@given(
    st.lists(st.tuples(st.booleans(), st.integers(1, 110), st.integers(1, 110)), min_size=1, max_size=7),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["", "now"]),
)
def test_every_run_ends_and_none_costs_quorum(states, alarmed, due, request):
    members = [member(str(n), max(a, b), min(a, b), healthy=well) for n, (well, a, b) in enumerate(states)]
    visited = [s.member for s in play(situation(members, alarmed, due=due, request=request))[:-1]]
    healthy = {m.name for m in members if m.healthy}
    assert set(visited) <= healthy and len(visited) == len(set(visited))
    assert not visited or len(healthy) - 1 > len(members) // 2 or len(healthy) == len(members) < 3
