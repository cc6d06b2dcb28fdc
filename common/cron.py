"""Five-field cron schedules in a time zone.

croniter runs on the naive wall clock here, because with a zone it fires twice in a repeated hour.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import croniter

from common.errors import SpecError

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = ("minute", "hour", "day", "month", "weekday")
_CLOCK_CHANGE = timedelta(hours=2)  # the largest in use
_LONGEST = 1000  # listing every value of every field takes 400
_ZONE = r"[A-Za-z][\w+-]*(/[A-Za-z][\w+-]*){0,3}"


@dataclass(frozen=True)
class Schedule:
    expression: str
    zone: ZoneInfo

    def next_after(self, moment: datetime) -> datetime:
        """The first slot after `moment`.

        A time of day that the clocks repeat fires once, and one that they skip fires after the jump.
        Schedules that name every hour keep their pace through both.
        """
        hourly = self.expression.split()[1] in ("*", "*/1", "0-23")
        wall = moment.astimezone(self.zone).replace(tzinfo=None)
        offsets = {(moment + shift).astimezone(self.zone).utcoffset() for shift in (-_CLOCK_CHANGE, _CLOCK_CHANGE)}
        margin = _CLOCK_CHANGE if len(offsets) > 1 else timedelta()
        walls = croniter(self.expression, wall - margin)
        slots: list[datetime] = []
        while True:
            local = walls.get_next(datetime)
            folds = (local.replace(tzinfo=self.zone, fold=fold).astimezone(UTC) for fold in range(2 if hourly else 1))
            slots += [slot for slot in folds if slot > moment]
            if slots and local >= wall + margin:
                return min(slots)


def parse_schedule(text: str, time_zone: str, field: str, zone_field: str = "") -> Schedule:
    """Reads `<field>.schedule` and `<zone_field or field>.timeZone`, or raises SpecError."""
    words = text.split()
    if len(" ".join(words)) > _LONGEST:
        raise SpecError(f"{field}.schedule", f"it is longer than {_LONGEST} characters")
    if words and (prefix := re.fullmatch(r"(?:CRON_)?TZ=(.*)", words[0])):
        if time_zone not in ("", "UTC", prefix[1]):
            raise SpecError(f"{field}.schedule", f"{words[0]} contradicts timeZone {time_zone}")
        time_zone, words = prefix[1], words[1:]
    try:
        if not re.fullmatch(_ZONE, name := time_zone.strip() or "UTC"):
            raise KeyError  # ZoneInfo would import it as a module
        zone = ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        cause = f"{time_zone[:100]!r} is not a time zone such as Europe/Berlin"
        raise SpecError(f"{zone_field or field}.timeZone", cause) from None
    expression = " ".join(words).lower().replace("?", "*")
    expression = _ALIASES.get(expression, expression)
    # croniter reads a range of one value, such as 5-5, as the whole cycle.
    expression = re.sub(r"\b(\w+)-\1\b(/\d+)?", r"\1", re.sub(r"\b0+(\d)", r"\1", expression))
    if len(expression.split()) != 5:
        raise SpecError(f"{field}.schedule", f"{text!r} must have five fields: {', '.join(_FIELDS)}")
    if not _is_valid(expression):
        cause = f"{text!r} is not a cron expression: {_culprit(expression)} is unknown or out of range"
        raise SpecError(f"{field}.schedule", cause)
    schedule = Schedule(expression, zone)
    try:
        schedule.next_after(datetime(2024, 1, 1, tzinfo=UTC))
    except ValueError:
        raise SpecError(f"{field}.schedule", f"{text!r} names a date that never comes") from None
    return schedule


def _is_valid(expression: str) -> bool:
    """croniter would also take random and hashed fields, which name no fixed time."""
    return not re.search(r"\b[rh]\b", expression) and croniter.is_valid(expression)


def _culprit(expression: str) -> str:
    for index, word in enumerate(expression.split()):
        if not _is_valid(" ".join(["*"] * index + [word] + ["*"] * (4 - index))):
            return f"the {_FIELDS[index]} {word!r}"
    return "a field"
