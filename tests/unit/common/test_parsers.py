"""Cron, sizes, durations and versions: the right value, or a refusal that says why."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.cron import parse_schedule
from common.errors import SpecError
from common.etcd.logs import blames_a_full_disk, corruption_in, message_of
from common.etcd.versions import Version, image_version, required_versions
from common.kube.quantity import parse_quantity
from common.units import parse_duration

repeatable = settings(derandomize=True, database=None)


def slots(text, start, end, zone="UTC"):
    schedule, found = parse_schedule(text, zone, "spec.backup"), [start]
    while (slot := schedule.next_after(found[-1])) < end:
        found.append(slot)
    return found[1:]


def day(month, number):
    return datetime(2027, month, number, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("  0   3 * *\t* ", "0 3 * * *"),
        ("0 3 * * MON-fri", "0 3 * * 1-5"),
        ("@daily", "0 0 * * *"),
        ("0 5-5 * * *", "0 5 * * *"),
        ("00 05-5 ? * *", "0 5 * * *"),
        ("0 3 * * 7", "0 3 * * 0"),
        ("CRON_TZ=Asia/Tokyo 0 12 * * *", "0 3 * * *"),
    ],
)
def test_cron_as_people_type_it(typed, clean):
    assert slots(typed, day(1, 1), day(1, 15)) == slots(clean, day(1, 1), day(1, 15)) != []


@pytest.mark.parametrize(
    ("text", "zone", "message"),
    [
        ("0 0 2 * * *", "UTC", "schedule: .* five fields"),
        ("0 0 30 2 *", "UTC", "schedule: .* never comes"),
        ("61 * * * *", "UTC", "schedule: .* the minute '61' is unknown or out of range"),
        ("0 3 * * mom", "UTC", "schedule: .* the weekday 'mom'"),
        ("R * * * *", "UTC", "schedule: .* not a cron expression"),
        ("@daily", "Mars/Olympus", "timeZone: .* not a time zone"),
        ("CRON_TZ=Asia/Tokyo @daily", "Europe/Berlin", "contradicts"),
    ],
)
def test_a_wrong_schedule_is_refused(text, zone, message):
    with pytest.raises(SpecError, match=message):
        parse_schedule(text, zone, "spec.backup")


@pytest.mark.parametrize("month", [3, 10])
def test_a_clock_change_neither_skips_nor_repeats_a_run(month):
    start, end = day(month, 25), day(month, 25) + timedelta(days=10)
    daily = [
        slot.astimezone(ZoneInfo("Europe/Berlin")).date() for slot in slots("30 2 * * *", start, end, "Europe/Berlin")
    ]
    assert len(daily) == len(set(daily)) == 10
    assert slots("15 * * * *", start, end, "Europe/Berlin") == slots("15 * * * *", start, end)


@repeatable
@given(st.lists(st.text("0123456789*/,-#lw", min_size=1, max_size=5) | st.just("*"), min_size=5, max_size=5))
def test_any_schedule_is_refused_or_moves_forward(fields):
    with suppress(SpecError):
        assert parse_schedule(" ".join(fields), "UTC", "spec").next_after(day(1, 1)) > day(1, 1)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1Ki", 1024),
        ("1.1Gi", 1181116007),
        ("1181116006400m", 1181116007),
        ("1.5Gi", 3 * 2**29),
        ("500M", 5e8),
        ("2e9", 2e9),
        (7, 7),
    ],
)
def test_sizes(text, size):
    assert parse_quantity(text) == size


def test_durations():
    assert [parse_duration(text).total_seconds() for text in ("500ms", "1h30m", "1.5d")] == [0.5, 5400, 129600]


@repeatable
@given(st.tuples(*[st.integers(0, 999)] * 3), st.integers(1, 6), st.sampled_from(["", " ", "\r\n"]))
def test_a_text_gives_the_value_that_it_was_written_from(numbers, power, space):
    first, second, third = numbers
    assert parse_quantity(f"{space}{first}{'KMGTPE'[power - 1]}i{space}") == first * 1024**power
    assert parse_quantity(f"{first}.{second:03}{'kMGTPE'[power - 1]}") == (first * 1000 + second) * 1000 ** (power - 1)
    assert parse_duration(f"{first}h{second}m{third}s") == timedelta(hours=first, minutes=second, seconds=third)
    assert Version.parse(f"{space}v{first}.{second}.{third}{space}") == numbers
    assert image_version(f"registry:5000/etcd:{first}.{second}.{third}-0@sha256:0{space}") == numbers


@repeatable
@given(st.integers(0, 6), st.sampled_from([*"!,/:x\0٣", " 1 ", "..", "Gb"]))
@pytest.mark.parametrize(
    ("parse", "good"), [(parse_quantity, "10.25Gi"), (parse_duration, "10h30m5s"), (Version.parse, "v3.6.18")]
)
def test_a_stray_character_is_refused_and_the_text_is_quoted(parse, good, position, stray):
    text = good[:position] + stray + good[position:]
    with pytest.raises(ValueError, match=re.escape(repr(text))):
        parse(text)


@pytest.mark.parametrize("zone", ["a/" * 300 + "b", "__init__/x", "Europe/__init__/x"])
def test_a_time_zone_is_never_taken_for_a_module(zone):
    with pytest.raises(SpecError, match="not a time zone"):
        parse_schedule("@daily", zone, "spec.backup")


def test_a_schedule_may_list_every_value_but_not_go_on_for_ever():
    ranges = (range(60), range(24), range(1, 32), range(1, 13), range(7))
    every = " ".join(",".join(f"{number:02}" for number in numbers) for numbers in ranges)
    assert parse_schedule(every, "UTC", "spec").next_after(day(1, 1)) == day(1, 1) + timedelta(minutes=1)
    with pytest.raises(SpecError, match=r"spec\.schedule: it is longer than 1000 characters"):
        parse_schedule("0-59," * 200 + "1 * * * *", "UTC", "spec")


def test_the_longest_duration_can_be_counted_back_and_forth():
    longest = parse_duration("999999d" * 5)
    assert 0 < (day(1, 1) - longest).timestamp() < (day(1, 1) + longest).timestamp()


def test_a_member_that_claims_any_version_has_a_short_way():
    assert required_versions(Version(3, 4, 0), Version(3, 6, 0)) == ["v3.5.32 or a later v3.5"]
    assert 0 < len(required_versions(Version(3, 9999, 0), Version(3, 5, 11))) < 5


@pytest.mark.parametrize("start", ["proto: ", "file sequence numbers "])
def test_a_search_for_damage_does_not_run_to_the_end_of_a_line_from_every_start(start):
    assert corruption_in(f"panic: {start}wal: wrong wireType do not increase")
    assert not corruption_in(f"panic: {start}{'x' * 1000} wrong wireType do not increase")


@pytest.mark.parametrize("line", ["[" * 5000, r'{"msg": "\ud800"}', '"msg"', '["msg"]', "7"])
def test_any_line_of_a_log_can_go_into_status(line):
    assert message_of(line).encode()


def test_a_full_disk_is_to_blame_when_etcd_has_no_room_to_repair_its_log():
    warning = '{"level":"warn","msg":"failed to copy","error":"write 0.wal.broken: no space left on device"}'
    fatal = '{"level":"fatal","msg":"failed to repair WAL","error":"unexpected EOF"}'
    assert blames_a_full_disk(f"{warning}\n{fatal}")
    assert not blames_a_full_disk(warning)
    assert not blames_a_full_disk(fatal)
