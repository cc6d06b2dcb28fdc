import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backup.catalog.format1 import Fork
from backup.catalog.points import BackupName, ObjectURL, parse_point
from backup.catalog.resolution import resolve
from backup.catalog.window import covered_since
from backup.errors import BackupRefused, ChoiceNeeded, NoBackup
from cli.plugin.preview import pin_for
from common.units import exact
from tests.support.backups import all_segments
from tests.support.catalogs import START, at, backup, catalog, cluster, observation, segment, spelled

TIME = datetime(2026, 1, 31, 2, 40, tzinfo=UTC)
FIRST, SECOND, THIRD = (backup(m, r, continuous=True) for m, r in ((0, 10), (60, 100), (120, 300)))
# Revisions 111 to 299 were missed.
LOGGED = catalog(
    *(FIRST, segment(11, 20, 1, 10), segment(15, 100, 5, 59)),
    *(SECOND, segment(101, 110, 61, 70)),
    *(THIRD, segment(291, 310, 111, 130)),
)


def clock(minutes):
    """The revision at which an epoch begins that is swapped in then."""
    return int(at(minutes).timestamp() * 1e6)


def find(point, found=LOGGED, lineage="", epoch="1"):
    """Without a lineage, a new cluster asks."""
    return resolve(spelled(point), found, cluster(lineage, epoch), at(1000))


@pytest.mark.parametrize(
    ("text", "point"),
    [
        (" Latest # once more", "latest"),
        ("survivor#2", "survivor"),
        ("rev: 42", 42),
        ("s3://bucket/a b/c.db", ObjectURL("bucket", "a b/c.db")),
        ("20260131-024000-000000", BackupName("20260131-024000-000000")),
        ("20260131-024000-000000+LOG --accept-loss", BackupName("20260131-024000-000000", with_log=True)),
        ("rev:7 --Timeline T0123456789 # again", 7),
        ("2026-01-31T02:40:00Z --timeline=t1", TIME),
        ("2026-01-31 04:40:00+02:00", TIME),
        ("2026-01-31 03:40:00 +0100", TIME),
        ("2026-01-31t02:40z", TIME),
        ("2026-01-31 02:40:00 UTC", TIME),
    ],
)
def test_points_as_people_type_them(text, point):
    assert parse_point(text) == point


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2026-01-31T02:40:00", "has no zone"),
        ("2026-01-31", "has no zone"),
        ("latest --timline=t1", "not an option"),
        ("latest --timeline", "not an option"),
        ("2026-02-30T02:40:00Z", "not a valid time"),
        ("0001-01-01T00:00:00+10:00", "not a valid time"),
        *((text, "not a restore point") for text in ("", "rev:-1", "rev:" + "9" * 30, "s3://bucket", "s3://b/dir/")),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused(text, cause):
    with pytest.raises(BackupRefused, match=cause):
        parse_point(text)


@given(st.sampled_from(["", "rev:", "s3://", "2026-01-31", "2026-01-31T02:40"]), st.text())
def test_any_text_is_a_point_or_a_refusal(start, rest):
    with suppress(BackupRefused):
        point = parse_point(start + rest)
        assert point.tzinfo if isinstance(point, datetime) else isinstance(point, str | int | tuple)


@pytest.mark.parametrize(
    ("point", "base", "revision", "segments"),
    [
        ("latest", THIRD, 310, 1),
        (SECOND.name, SECOND, 100, 0),
        (f"{THIRD.name}+log", THIRD, 310, 1),
        (10, FIRST, 10, 0),
        (20, FIRST, 20, 1),
        (99, FIRST, 99, 2),
        (110, SECOND, 110, 1),
        (at(0.5), FIRST, 10, 0),
        (at(3), FIRST, 13, 1),
        (at(65.5), SECOND, 105, 1),
        (at(70), SECOND, 110, 1),
        (at(120), THIRD, 300, 0),
        (at(500), THIRD, 310, 1),
    ],
)
def test_a_point_is_the_last_state_at_or_before_it(point, base, revision, segments):
    found = find(point)
    assert (found.backup, found.revision, len(found.segments)) == (base, revision, segments)


@pytest.mark.parametrize(
    ("point", "nearest"),
    [
        (9, FIRST.name),
        (at(-1), FIRST.name),
        *((point, f"rev:110 .* and {THIRD.name}") for point in (111, 295, at(71), at(115))),
        (311, "rev:310"),
        (at(1001), "rev:310"),
    ],
)
def test_what_is_not_covered_is_refused_with_the_nearest_points(point, nearest):
    with pytest.raises(BackupRefused, match=f"nearest: {nearest}"):
        find(point)


def test_the_window_starts_after_the_last_gap():
    assert covered_since(LOGGED, "1") == (THIRD.time, False)
    assert covered_since(catalog(FIRST, SECOND, *all_segments(LOGGED)[:3]), "1") == (FIRST.time, False)


def test_without_a_log_a_time_means_the_backup_before_it():
    assert find(at(30), catalog(backup(0, 10), backup(60, 100))).revision == 10


def test_a_snapshot_of_uncertain_revision_is_no_base_for_a_revision_that_it_may_be_past():
    vague = backup(60, 98, revision_at_most=102)
    assert find(100, catalog(FIRST, vague, segment(11, 110, 1, 70))).backup == FIRST
    with pytest.raises(BackupRefused, match=vague.name):
        find(98, catalog(vague))


def test_latest_is_the_true_newest_and_never_a_safety_backup():
    many = [backup(n, n) for n in range(2500)]
    lagging, safety = backup(2500, 2400), backup(2501, 2501, reason="safety")
    assert find("latest", catalog(*many, lagging, safety)).backup == many[-1]
    assert find(safety.name, catalog(*many, safety)).backup == safety


def test_a_point_from_before_an_earlier_restore_is_still_reached():
    after = backup(200, clock(199.5), epoch="2", continuous=True)
    found = catalog(*LOGGED.backups, *all_segments(LOGGED), after)
    assert [find(point, found).revision for point in ("latest", at(3), 305, at(199))] == [after.revision, 13, 305, 310]


@pytest.mark.parametrize("continuous", [True, False])
def test_a_time_after_a_restore_never_means_the_data_that_it_replaced(continuous):
    safety = backup(10, 50, reason="safety", continuous=continuous)
    oldest = backup(500, clock(10.1) + 9000, epoch="2", continuous=continuous)
    with pytest.raises(BackupRefused, match=f"do not cover .* and {oldest.name}"):
        find(at(300), catalog(safety, oldest))
    assert covered_since(catalog(safety, oldest), "2")[0] == (oldest.time if continuous else None)
    with pytest.raises(BackupRefused, match="do not cover"):
        find(at(300), catalog(safety, backup(500, clock(499), epoch="3")))


@pytest.mark.parametrize("point", ["latest", at(500)])
def test_replaced_data_does_not_stand_in_for_restored_data_that_has_no_backup(point):
    with pytest.raises(BackupRefused):
        find(point, LOGGED, "a", "2")
    assert [find(earlier, LOGGED, "a", "2").revision for earlier in (at(3), 305)] == [13, 305]


def test_a_gap_that_no_snapshot_has_closed_is_refused_also_for_latest():
    found = catalog(SECOND, segment(101, 110, 61, 70), segment(500, 600, 80, 90))
    for time in (at(75), at(85), at(95)):
        with pytest.raises(BackupRefused, match=r"do not cover.*nearest: rev:110"):
            find(time, found)
    assert find(at(70), found).revision == 110
    for point in ("latest", f"{SECOND.name}+log"):
        with pytest.raises(ChoiceNeeded, match="lacks revision 111, and the timeline went on to 600") as refusal:
            find(point, found)
        assert find(refusal.value.options[0].point, found).revision == 110


def test_a_time_at_which_the_controller_was_down_is_refused_with_the_revisions_on_both_sides():
    returned = observation(94, -(START.timestamp() / 60), 200, "1-off")
    found = catalog(SECOND, segment(101, 110, 61, 70), returned, segment(111, 200, 95, 95))
    with pytest.raises(BackupRefused, match=r"not being kept; nearest: rev:110 .* and rev:111"):
        find(at(90), found)
    assert [find(point, found).revision for point in (at(70), 150, at(95))] == [110, 150, 200]


@pytest.mark.parametrize(
    "fork", [backup(20, 30), segment(11, 30, 1, 20), backup(5, 1, lineage="sibling", parent="a", epoch="s")]
)
def test_a_rebuild_does_not_choose_between_forks(fork):
    rehearsal = [backup(minutes, 99, lineage="r", parent="a", epoch="r") for minutes in (10, 30)]
    assert find("latest", catalog(FIRST, *rehearsal)).backup == rehearsal[-1]
    with pytest.raises(BackupRefused, match=r"2 histories.*--timeline=r"):
        find("latest", catalog(FIRST, fork, *rehearsal))


def test_each_side_of_a_fork_keeps_to_its_own_history():
    rehearsal, production = backup(10, 99, lineage="r", parent="a", epoch="r"), backup(20, 30)
    found = catalog(FIRST, rehearsal, production)
    assert (find("latest", found, "r", "r").backup, find("latest", found, "a").backup) == (rehearsal, production)


def test_a_cluster_sees_its_own_and_its_ancestors_but_no_unrelated_clusters():
    grandparent, parent = backup(0, 1, lineage="g", epoch="g"), backup(1, 2, lineage="p", parent="g", epoch="p")
    stranger = backup(2, 3, lineage="s", epoch="s")
    found = catalog(grandparent, parent, stranger)
    assert find("latest", found, "p", "p").backup == parent
    assert find(1, found, "p", "p").backup == grandparent
    assert find("latest", catalog(grandparent, parent)).backup == parent
    with pytest.raises(ChoiceNeeded) as refusal:
        find("latest", found)
    assert [find(option.point, found).backup for option in refusal.value.options] == [stranger, parent]


def test_only_an_empty_location_is_missing():
    with pytest.raises(NoBackup):
        find("latest", catalog())
    for point, found in (("latest", catalog(unreadable={"x": "damaged"})), ("typo", LOGGED), (5, LOGGED)):
        with pytest.raises(BackupRefused) as caught:
            find(point, found)
        assert caught.type is BackupRefused


@settings(derandomize=True)
@given(
    st.sampled_from(["", "rev:", "s3://b", "2026-01-31", "2026-01-31T02:40"]),
    st.sampled_from(" /:0+-\t"),
    st.sampled_from([1, 2000, 60_000]),
    st.sampled_from(["x", "Z", "1"]),
)
def test_a_long_point_is_refused_by_its_limit_and_padding_does_not_count(start, filler, count, end):
    text = f"{start}{filler * count}{end}".strip()

    def outcome(text):
        try:
            return parse_point(text)
        except BackupRefused as error:
            return str(error)

    assert ("at most 2048 characters" in str(outcome(text))) == (len(text) > 2048)
    assert outcome(f"{' ' * 60_000}{text}{' ' * 60_000}# {'x' * 60_000}") == outcome(text)


FORK = Fork(time=at(100), cause="it was put back", shared=15)
BRANCHED = (FIRST, segment(11, 60, 1, 50), backup(100, 30, epoch="1.b", fork=FORK, continuous=True))


def test_after_a_fork_a_revision_means_the_live_history_and_a_time_what_was_served_then():
    found = catalog(*BRANCHED, segment(31, 40, 101, 110, "1.b"))
    for point, timeline, revision in (("latest", "1.b", 40), (35, "1.b", 35), (15, "1", 15), (at(3), "1", 13)):
        state = find(point, found)
        assert (state.backup.timeline, state.revision, state.caveat) == (timeline, revision, "")
    for revision in (20, 55):
        with pytest.raises(BackupRefused, match=f"not known to descend.*rev:{revision} --timeline=1'"):
            find(revision, found)
    assert find(at(45), found).revision == find("rev:55 --timeline=1", found).revision == 55
    assert pin_for(at(45), find(at(45), found), partial(find, found=found)) == "rev:55 --timeline=1"


def test_a_safety_backup_is_latest_while_it_is_all_there_is_of_the_live_history():
    safety = backup(100, 30, epoch="1.b", fork=FORK, reason="safety")
    assert find("latest", catalog(*BRANCHED[:2], safety)).backup == safety


USERS = backup(40, 50, continuous=True, auth="2-on")
LOG = (FIRST, segment(11, 60, 1, 50), observation(0.5, -999, 10, "1-off"), observation(20, 19, 30, "2-on"))


@pytest.mark.parametrize(
    ("items", "point", "users", "caveat"),
    [
        ((*LOG, USERS), at(18), None, ""),
        ((*LOG, USERS), at(19.5), None, "refused.*cannot tell"),
        ((*LOG, USERS), at(21), USERS, ""),
        ((*LOG, USERS), 35, USERS, ""),
        (LOG, "latest", None, "refused.*no backup has that change"),
        ((*LOG[:2], observation(20, 10, 30, "unknown")), "latest", None, "^Users.*cannot tell"),
        ((*LOG[:2], observation(20, 10, 30, "unknown"), observation(30, 10, 40, "1-off")), at(25), None, ""),
        ((backup(0, 10, continuous=True, auth=""), LOG[1]), at(18), None, "cannot tell"),
        ((backup(0, 10, auth=""),), "latest", None, ""),
    ],
)
def test_a_point_has_its_own_users_or_says_that_it_may_not(items, point, users, caveat):
    state = find(point, catalog(*items))
    said = f"refused: {state.loss}" if state.loss else state.caveat
    assert state.users == users and re.search(caveat, said) and bool(said) == bool(caveat)


def test_the_plugin_pins_a_time_when_the_revision_had_other_users():
    found = catalog(FIRST, segment(11, 20, 1, 10), observation(20, 19, 20, "2-on"), backup(21, 20, auth="2-on"))
    pins = [pin_for(point, find(point, found), partial(find, found=found)) for point in (at(15), at(20.5))]
    assert pins == ["rev:20", exact(at(20.5))]
    assert [find(pin, found).auth for pin in pins] == ["1-off", "2-on"]


def test_a_time_in_a_clones_pruned_epoch_is_not_answered_with_its_ancestors_data():
    restored = backup(600, int(at(599).timestamp() * 1e6), epoch="2-b", lineage="b", parent="a", continuous=True)
    found = catalog(FIRST, segment(11, 20, 1, 10), restored)
    with pytest.raises(BackupRefused, match="do not cover"):
        find(at(300), found, "b", "2-b")
