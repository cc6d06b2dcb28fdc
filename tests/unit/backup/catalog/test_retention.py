from datetime import timedelta
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from backup.catalog.format1 import Fork
from backup.catalog.resolution import resolve
from backup.catalog.retention import Policy, expired, prunable
from backup.errors import BackupRefused
from common.api.spec import Retention
from tests.support.catalogs import at, backup, catalog, cluster, observation, segment, spelled

DAY = 24 * 60


def left(items, policy, now):
    found = catalog(*items).until(None)
    backups, segments = expired(found, prunable(found, cluster(), at(now)), policy, at(now))
    return [item for item in items if item not in backups + segments]


def test_the_last_made_stay_also_within_one_second():
    made = [backup(n / 600, revision) for n, revision in enumerate((98, 99, 100))]
    assert left(made, Policy(Retention(keep_last=2)), 1) == made[1:]


def test_each_tier_keeps_the_last_backup_of_its_periods():
    made = [backup(hour * 60, hour) for hour in range(0, 60 * 24, 6)]
    kept = left(made, Policy(Retention(keep_last=2, keep_daily=2, keep_weekly=3, keep_monthly=3)), 60 * DAY)
    days = ["01-31 18", "02-22 18", "02-28 18", "03-01 18", "03-04 18", "03-05 12", "03-05 18"]
    assert [b.time.strftime("%m-%d %H") for b in kept] == days


def test_days_are_those_of_the_schedules_zone():
    made = [backup(minutes, minutes) for minutes in (DAY - 90, DAY - 30, DAY + 30)]
    assert left(made, Policy(Retention(keep_daily=2), zone=ZoneInfo("Europe/Berlin")), 2 * DAY) == [made[0], made[2]]


def test_another_writers_backups_stay_until_a_month_after_its_timeline_has_ended():
    theirs = [backup(0, 1, lineage="b", epoch="b"), backup(1, 2, lineage="b", epoch="b"), segment(2, 2, 1, 1, "b")]
    successor, stranger, policy = backup(5, 1, parent="b"), backup(5, 1), Policy(Retention(keep_last=1))
    assert left([*theirs, successor], policy, 29 * DAY) == [*theirs, successor]
    assert left([*theirs, successor], policy, 31 * DAY) == [successor]
    assert left([*theirs, stranger], policy, 99 * DAY) == [*theirs, stranger]


def test_safety_backups_take_no_place_and_last_a_week_but_the_newest_stays():
    ordinary, *safety = backup(0, 1), backup(1, 2, reason="safety"), backup(2, 3, reason="safety")
    policy = Policy(Retention(keep_last=1))
    assert left([ordinary, *safety], policy, DAY) == [ordinary, *safety]
    assert left([ordinary, *safety], policy, 8 * DAY) == [ordinary, safety[1]]


def test_what_is_older_than_the_window_and_its_base_goes():
    made = [backup(0, 0), segment(1, 10, 1, 59), backup(60, 10), segment(11, 20, 61, 119), backup(120, 20)]
    assert left(made, Policy(Retention(keep_last=1), timedelta(minutes=30)), 130) == made[2:]


def outcome(point, found, now):
    try:
        return resolve(spelled(point), found, cluster(""), now).revision
    except BackupRefused:
        return None


@given(st.lists(st.sampled_from(["write", "write", "backup", "safety", "restore"]), max_size=30), st.integers(1, 40))
def test_pruning_changes_no_point_in_the_window(steps, window):
    items, epoch, revision = [backup(0, 1, continuous=True)], 1, 1
    for minute, step in enumerate(steps, 1):
        if step == "write":
            items.append(segment(revision + 1, revision := revision + 2, minute - 0.5, minute, str(epoch)))
            continue
        if step == "restore":
            epoch, revision = epoch + 1, revision + 1000
        reason = "safety" if step == "safety" else "schedule"
        items.append(backup(minute, revision, epoch=str(epoch), reason=reason, continuous=True))
    now = len(steps) + 1
    pruned = left(items, Policy(Retention(keep_last=1), timedelta(minutes=window)), now)
    catalogs = catalog(*items), catalog(*pruned)
    for point in ["latest", *map(at, range(max(0, now - window), now))]:
        before, after = (outcome(point, found, at(now)) for found in catalogs)
        assert before == after


def test_the_end_of_an_abandoned_history_stays_for_a_week_with_its_log():
    old = [backup(0, 10), backup(1, 100), segment(101, 110, 2, 3)]
    live = backup(9, 40, epoch="1.b", fork=Fork(time=at(9), cause=""))
    assert left([*old, live], Policy(Retention(keep_last=1)), DAY) == [*old[1:], live]
    assert left([*old, live], Policy(Retention(keep_last=1)), 8 * DAY) == [live]


def test_observations_go_with_the_backup_that_they_follow():
    made = [backup(0, 1), observation(1, 0, 1, "1-on"), backup(2, 1), observation(3, 2, 1, "2-on")]
    assert left(made, Policy(Retention(keep_last=1)), 9) == made[2:]


def test_an_abandoned_end_lasts_its_week_although_the_branch_that_left_it_was_replaced():
    abandoned = backup(120, 500, epoch="1-a")
    items = [abandoned, backup(131, 100, epoch="1-a.x", fork=Fork(time=at(130), cause="x"))]
    for day in range(1, 9):
        items = left([*items, backup(day * DAY, 10**15 + day, epoch="2-b")], Policy(Retention(keep_last=1)), day * DAY)
        assert (abandoned in items) == (day < 8)
