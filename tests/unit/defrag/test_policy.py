"""Which member is defragmented, and when."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.api.status import DefragRun, DefragStatus
from common.etcd.versions import Version
from defrag import policy
from defrag.policy import Compact, Defragment, DisarmAlarm, Finish, ObservedState, Wait
from defrag.space import Member, Space

NOW = datetime(2026, 1, 1, tzinfo=UTC)
MIB = 1024**2


def member(name, size=50, in_use=10, quota=100, **more):
    return Member(name, size=size * MIB, in_use=in_use * MIB, quota=quota * MIB, **more)


def three(**sizes):
    return member("a", is_leader=True, **sizes), member("b", **sizes), member("c", **sizes)


def state(members, alarmed=False, volume=0, status=None, **more):
    space = Space(tuple(replace(member, volume=volume * MIB) for member in members), alarmed, revision=7)
    return ObservedState(NOW, space, status or DefragStatus(), min_reclaim=32 * MIB, **more)


def action(observed):
    run = policy.current_run(observed)
    return run and policy.next_step(observed, run)


def remember(observed, run):
    """Through JSON, as a controller that was killed would find it."""
    return replace(observed, status=observed.status.model_copy(update={"run": DefragRun.model_validate(run.dump())}))


def play(observed, live=None):
    """The actions of a whole run. A defrag leaves `live` MiB, or else what was in use."""
    actions = []
    while isinstance(next := action(observed), Defragment):
        actions.append(next)
        run = policy.current_run(observed).model_copy(update={"member": next.member})
        members = [
            replace(m, size=(left := live * MIB if live else m.in_use), in_use=left) if m.name == next.member else m
            for m in observed.space.members
        ]
        observed = remember(
            replace(observed, space=replace(observed.space, members=tuple(members))), policy.after_success(run, 1, 1)
        )
    return [*actions, next]


def test_nothing_is_done_unasked():
    assert action(state(three())) is None


@pytest.mark.parametrize("alarmed", [True, False])
def test_an_etcd_that_someone_else_runs_is_not_rescued_unasked(alarmed):
    assert action(state(three(size=95), alarmed)) and not action(state(three(size=95), alarmed, rescues=False))


def test_a_scheduled_run_takes_the_leader_last_and_skips_those_with_little_to_give():
    members = member("a", is_leader=True), member("b", in_use=40), member("c")
    assert play(state(members, due=True)) == [Defragment("c"), Defragment("a"), Finish()]


@pytest.mark.parametrize(
    ("version", "is_safe"),
    [("3.4.37", False), ("3.5.22", False), ("3.5.23", True), ("3.6.4", False), ("3.6.5", True), ("3.7.0", True)],
)
def test_a_version_that_a_defragmentation_can_corrupt_gets_one_only_on_request_or_as_a_rescue(version, is_safe):
    version = Version.parse(version)
    assert action(state(three(version=version), due=True)) == (Defragment("b") if is_safe else None)
    assert action(state(three(version=version), request="now")) == Defragment("b")
    assert action(state(three(version=version, size=85))) == Defragment("b")


def test_a_request_takes_every_member():
    assert play(state(three(in_use=50), request="now")) == [*map(Defragment, "bca"), Finish()]


def test_leadership_moves_only_before_a_long_stall():
    large = {"size": 500, "in_use": 100, "quota": 2000}
    assert [s.transferee for s in play(state(three(**large), due=True))[:-1]] == ["", "", "b"]
    assert action(state(three(**large)[:1], due=True)) == Defragment("a")


@pytest.mark.parametrize(
    ("observed", "why"),
    [
        (state(three(), due=True, changing=True), "changing"),
        (state((*three()[:2], Member("c", healthy=False)), due=True), "c is not healthy"),
        (state((), request="now"), "no quorum"),
        (state(three(), due=True, volume=60), "spec.storage.size"),
        (state(three(size=100), alarmed=True, halted="spec.paused is set"), "paused"),
        (state((*three(size=85)[:2], Member("c", healthy=False))), "quorum cannot spare"),
        (state(three(size=100), alarmed=True, archived=6), "change log"),
    ],
)
def test_a_run_that_waits_says_why(observed, why):
    assert why in action(observed).why


def test_a_rescue_before_the_alarm_waits_for_no_change_and_compacts_nothing():
    assert play(state(three(size=85, in_use=40), changing=True)) == [*map(Defragment, "bca"), Finish()]
    assert action(state(three(size=95, in_use=90))) is None


def test_an_alarm_is_disarmed_once_every_member_has_room():
    observed = state(three(size=100, in_use=100), alarmed=True, archived=7)
    assert play(observed, live=5) == [Defragment("b", 7), Defragment("c", 7), Defragment("a", 7, "b"), DisarmAlarm()]


@pytest.mark.parametrize("down", [Member("c", healthy=False), member("c", size=100, healthy=False)])
def test_an_alarm_is_cleared_while_a_member_is_down_or_answers_without_serving(down):
    observed = state((*three(size=100)[:2], down), alarmed=True)
    assert play(observed) == [Defragment("b", 7), Defragment("a", 7), DisarmAlarm()]


def test_a_member_that_returns_with_a_full_file_gets_its_turn_only_once_it_has_caught_up():
    def returned(healthy):
        return state((*three(size=10)[:2], member("c", size=100, healthy=healthy)), alarmed=True)

    assert action(returned(healthy=False)) == DisarmAlarm()
    assert play(returned(healthy=True)) == [Defragment("c", 7), DisarmAlarm()]


def test_a_member_that_went_down_during_its_turn_holds_up_the_end_of_an_alarm_only_for_a_while():
    observed = state((*three(size=100)[:2], Member("c", healthy=False)), alarmed=True)
    observed = remember(observed, policy.current_run(observed).model_copy(update={"member": "c"}))
    assert "not recovered" in action(observed).why
    assert action(replace(observed, now=NOW + policy.RECOVERY_WAIT)) == Defragment("b", 7)


def test_a_member_that_does_not_serve_starts_no_run_that_could_only_pass_it_over():
    assert action(state((*three()[:2], member("c", size=95, healthy=False)))) is None


def test_a_raised_quota_needs_no_defrag():
    status = DefragStatus(full_revision=7)
    assert action(state(three(size=100, in_use=100, quota=200), alarmed=True, status=status)) == DisarmAlarm()


def test_a_tiny_quota_is_compacted_rather_than_disarmed_again_and_again():
    assert action(state(three(size=3, in_use=3, quota=4), alarmed=True)) == Defragment("b", 7)


def test_a_change_log_is_not_waited_for_long():
    observed = state(three(size=100), alarmed=True, archived=1)
    assert action(replace(remember(observed, policy.current_run(observed)), now=NOW + policy.LOG_WAIT)) == Defragment(
        "b", 7
    )


def test_a_change_log_that_moves_is_waited_for_longer():
    observed = state(three(size=100), alarmed=True, archived=1)
    observed = replace(remember(observed, policy.current_run(observed)), archived=2)
    assert "change log" in action(replace(observed, now=NOW + policy.LOG_WAIT)).why
    assert action(replace(observed, now=NOW + policy.MOVING_LOG_WAIT)) == Defragment("b", 7)


def test_the_room_for_a_copy_is_judged_after_the_compaction():
    def after(run, in_use, revision=7):
        observed = state(three(size=100, in_use=in_use), alarmed=True, volume=200)
        return remember(replace(observed, space=replace(observed.space, revision=revision)), run)

    observed = state(three(size=100, in_use=100), alarmed=True, volume=200)
    assert action(observed) == Compact("b")
    assert "change log" in action(replace(observed, archived=6)).why
    run = policy.current_run(observed).model_copy(update={"compacted": ["b"]})
    assert action(after(run, 5)) == Defragment("b", 7)
    assert "spec.storage.size" in action(after(run, 99)).why
    again = policy.current_run(after(run, 99, revision=8))
    assert again.revision == 8 and action(replace(after(again, 99, 8), now=again.retry_time)) == Compact("b")


def test_live_data_that_fills_the_quota_is_tried_again_only_after_a_change_and_a_rest():
    def after(revision, seconds):
        status = DefragStatus(full_revision=revision, full_until=NOW + timedelta(seconds=seconds))
        return action(state(three(size=99, in_use=99), alarmed=True, status=status))

    assert play(state(three(size=99, in_use=99), alarmed=True))[-1] == Finish()
    assert (after(7, -1), after(6, 1), after(6, -1)) == (None, None, Defragment("b", 7))


def test_a_scheduled_run_goes_on_under_an_alarm():
    status = DefragStatus(full_revision=7)
    assert action(state(three(size=99, in_use=99), alarmed=True, status=status, request="now")) == Defragment("b")


def test_no_next_member_until_the_last_is_well_even_when_a_rescue_takes_over():
    members = [member(name, size=100, healthy=name != "a") for name in "abcde"]
    observed = remember(state(members, alarmed=True), DefragRun(cause="Schedule", since=NOW, member="a"))
    assert action(observed) == Wait("a has not recovered from its defragmentation")


@pytest.mark.parametrize(("size", "last"), [(50, Finish()), (85, Defragment("b"))])
def test_failures_are_spaced_out_and_end_any_run_but_a_rescue(size, last):
    observed, pauses = state(three(size=size), request="now"), []
    for _ in range(policy.ATTEMPTS):
        assert action(observed) == Defragment("b")
        run = policy.after_failure(policy.current_run(observed), "timeout", observed.now)
        assert not isinstance(action(remember(observed, run)), Defragment)
        pauses.append((run.retry_time - observed.now).seconds)
        observed = replace(remember(observed, run), now=run.retry_time)
    assert (pauses, action(observed)) == ([5, 20, 80], last)


@given(
    st.lists(st.tuples(st.booleans(), st.integers(1, 110), st.integers(1, 110)), min_size=1, max_size=7),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["", "now"]),
)
def test_every_run_ends_and_only_an_alarm_is_worth_a_pause(states, alarmed, due, request):
    members = [member(str(n), max(a, b), min(a, b), healthy=well) for n, (well, a, b) in enumerate(states)]
    visited = [s.member for s in play(state(members, alarmed, due=due, request=request))[:-1]]
    healthy = {m.name for m in members if m.healthy}
    assert set(visited) <= healthy and len(visited) == len(set(visited))
    can_spare_one = len(healthy) - 1 > len(members) // 2 or len(healthy) == len(members) < 3
    assert not visited or can_spare_one or (alarmed and len(healthy) > len(members) // 2)
