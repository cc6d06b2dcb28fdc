"""However long the window is, a question reads only its own part of the bucket. And a bucket is untrusted."""

import json
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backup.capture.position import Position
from backup.catalog import log as limits
from backup.catalog import retention
from backup.catalog.format1 import Manifest1
from backup.catalog.history import Leg
from backup.catalog.location import Location
from backup.catalog.resolution import resolve
from backup.catalog.retention import Policy, prune
from backup.catalog.window import CheckedRange, covered_since
from backup.errors import BackupRefused
from backup.format.layout import Segment
from cli.plugin.backups import _ends
from cli.plugin.span import Span
from common.api.spec import Retention
from tests.support.catalogs import Bucket, at, backup, catalog, cluster, location, segment, spelled

HOURS, EACH = 1000, 30
LAST = 1 + HOURS * EACH
CHECKED = CheckedRange(at(-1), at(60 * HOURS))


@pytest.fixture(scope="module")
def objects():
    """A backup every hour, and a revision every two minutes."""
    backups = [backup(60 * hour, 1 + hour * EACH, continuous=True) for hour in range(HOURS)]
    return location(*backups, *(segment(n + 1, n + 1, 2 * n - 1, 2 * n - 1) for n in range(1, LAST))).store.objects


@pytest.fixture
def place(objects):
    return Location(Bucket(dict(objects)), "")


def is_frugal(bucket):
    """Beyond the names of the backups, it has listed a fraction of the log and read a fraction of the manifests."""
    return bucket.listed - 2 * HOURS < LAST / 8 and bucket.read < HOURS / 2


@pytest.mark.parametrize(
    ("point", "hour", "revision"),
    [
        ("latest", HOURS - 1, LAST),
        (at(60 * 400 + 10), 400, 400 * EACH + 6),
        (400 * EACH + 6, 400, 400 * EACH + 6),
        (backup(60 * 400, 0).name, 400, 400 * EACH + 1),
    ],
)
def test_a_point_anywhere_in_a_long_window(place, point, hour, revision):
    state = resolve(spelled(point), place.catalog(), cluster(), at(10**6))
    assert (state.backup.time, state.revision, state.caveat) == (at(60 * hour), revision, "")
    assert is_frugal(place.store)


def test_a_controller_takes_over_a_long_window(place):
    found = place.catalog()
    assert (Position.of(found, found.timelines["1"]).stored, covered_since(found, "1", CHECKED)) == (
        LAST,
        (at(0), False),
    )
    assert is_frugal(place.store)


def test_a_window_that_status_has_lost_is_found_again_stretch_by_stretch(place):
    found = place.catalog()
    since, partial = covered_since(found, "1")
    assert partial and since > at(60 * (HOURS - 50))
    for hour, expected in ((500, (at(60 * 476), True)), (10, (at(0), False))):
        assert covered_since(found, "1", CheckedRange(at(60 * hour - 1), CHECKED.end)) == expected


def test_pruning_a_long_window_counts_the_backups_that_it_does_not_read(place):
    policy = Policy(Retention(keep_last=900, keep_daily=30), timedelta(hours=HOURS - 50))
    left, more, _ = prune(place.catalog(), cluster(), policy, at(60 * HOURS))
    assert (left.backups[0].time, left.log.oldest("1").first, more) == (at(60 * 50), 50 * EACH + 2, False)
    assert covered_since(left, "1", CHECKED) == (at(60 * 50), False)
    assert place.store.listed - 2 * HOURS < LAST / 4 and place.store.read < HOURS / 2


def test_a_backlog_is_pruned_a_part_at_a_time(monkeypatch):
    monkeypatch.setattr(retention, "MAX_DELETES", 8)
    place = location(*(backup(n, n) for n in range(1, 9)), *(segment(n, n, n, n) for n in range(2, 30)), backup(30, 30))
    calls, more = 0, True
    while more:
        calls, (left, more, _) = calls + 1, prune(place.catalog(), cluster(), Policy(Retention(keep_last=1)), at(99))
    assert (calls, len(left.backups), len(place.store.objects)) == (5, 1, 2)


def test_a_log_that_is_still_locked_keeps_a_backup_of_its_timeline_and_causes_no_busy_loop(monkeypatch):
    monkeypatch.setattr(retention, "MAX_DELETES", 8)
    log = [segment(n, n, n, n) for n in range(2, 5)]
    place = location(backup(0, 1), backup(1, 1), *log, backup(30, 30, epoch="2"))
    place.store.locked = {log[-1].key}
    later = at(30) + retention.SAFETY_KEPT
    left, more, _ = prune(place.catalog(), cluster(), Policy(Retention(keep_last=1)), later)
    assert ([b.time for b in left.backups], more) == ([at(1), at(30)], False)
    place.store.locked = set()
    assert len(prune(place.catalog(), cluster(), Policy(Retention(keep_last=1)), later).left.backups) == 1
    assert len(place.store.objects) == 2


def test_the_plugin_lists_only_the_stretch_that_it_shows(place):
    found = place.catalog()
    shown = Span(at(60 * 400), at(60 * 401))._segments(Leg(found, found.timelines["1"]), [])
    assert [piece.first for piece in shown] == list(range(400 * EACH + 2, 401 * EACH + 2))
    assert {end.revision for _, end in _ends(found, CHECKED)} == {LAST}
    assert is_frugal(place.store)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([0, 0, 1, 10**4, 10**15]), st.integers(1, 250)), max_size=5), st.data())
def test_seeking_finds_what_a_whole_listing_would(stretches, data):
    pieces, reached = [], 1
    for hole, count in stretches:
        pieces += [
            segment(first, first + 1, 0, 0) for first in range(reached + hole + 1, reached + hole + 2 * count, 2)
        ]
        reached = pieces[-1].last
    log, revisions = catalog(*pieces).log, st.sampled_from([0, *(piece.first for piece in pieces), reached + 9])
    assert log.newest("1", data.draw(revisions))[-1:] == pieces[-1:]
    start = reached = data.draw(revisions)
    expected = [piece for piece in pieces if piece.first <= reached + 1 <= piece.last and (reached := piece.last)]
    assert list(log.chain("1", start)) == expected


@pytest.mark.parametrize(
    "fields",
    [
        *({name: value} for name in ("epoch", "file", "name") for value in ("..", "../../other", "a/b", "", "a" * 999)),
        *({name: "a" * 999} for name in ("lineage", "parent", "recipient", "reason", "auth")),
        {"answers": ["a"] * 999},
        {"time": "9999-12-31T23:59:59-23:00"},
    ],
    ids=lambda fields: str(fields)[:24],
)
def test_a_manifest_leads_to_no_other_key_and_holds_nothing_large(fields):
    with pytest.raises(BackupRefused, match="damaged"):
        Manifest1.parse(json.dumps(json.loads(backup(0, 1).dump()) | fields).encode(), "it")


def test_lineages_in_a_circle_and_an_epoch_that_is_no_number_end_in_an_answer():
    circle = [backup(n, n, lineage=str(n), parent=str((n + 1) % 900), epoch=f"x{n % 5}") for n in range(900)]
    assert resolve("latest", catalog(*circle), cluster("0", "x0"), at(10**4)).backup == circle[895]
    with pytest.raises(BackupRefused, match="1000 folders"):
        catalog(*(segment(1, 1, 0, 0, str(n)) for n in range(1001)))


def test_a_log_full_of_other_objects_or_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FOREIGN", 9)
    monkeypatch.setattr(limits, "MAX_CHAIN", 9)
    foreign = [Segment(f"1/changes/x{n}", "1", 0, 0, at(0), at(0)) for n in range(10)]
    for items, cause in ((foreign, "do not belong"), ([segment(n, n, n, n) for n in range(2, 20)], "too many for one")):
        with pytest.raises(BackupRefused, match=cause):
            resolve("latest", catalog(backup(0, 1), *items), cluster(), at(99))


def test_a_window_that_is_cut_short_is_pruned_without_reading_all_of_it(place, monkeypatch):
    monkeypatch.setattr(retention, "MAX_DELETES", 40)
    left, more, _ = prune(
        place.catalog(), cluster(), Policy(Retention(keep_last=1), timedelta(hours=1)), at(60 * HOURS)
    )
    assert (left.backups[0].time, more) == (at(60 * 10), True) and is_frugal(place.store)
