"""Cron, sizes, durations and versions: the right value, or a refusal that says why."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.cron import parse_schedule
from common.errors import SpecError
from common.units import parse_duration, parse_quantity
from common.versions import Version, image_version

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
@given(st.text("0123456789.v-eEKMGimshd :@/", max_size=30) | st.text(max_size=30))
def test_any_text_gives_a_value_or_a_value_error(text):
    for parse in (parse_quantity, parse_duration, Version.parse):
        try:
            value = parse(text)
        except ValueError as error:
            assert repr(text) in str(error)
        else:
            assert value == parse(text.strip())
    assert image_version(text) is None or ":" in text
