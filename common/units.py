"""Sizes, durations and times, as Kubernetes spells them."""

import re
from datetime import UTC, datetime, timedelta

QUANTITY = r"^([0-9]{1,19}(?:\.[0-9]{1,9})?)(Ki|Mi|Gi|Ti|Pi|Ei|k|M|G|T|P|E|[eE][0-9]{1,2})?$"
DURATION = r"^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = timedelta(days=50 * 365)  # any longer, and that long ago would be before 1970


def parse_duration(text: str) -> timedelta:
    if not re.fullmatch(DURATION, text):
        raise ValueError(f"{text!r} is not a duration; write it like 30s, 10m or 1h30m")
    seconds = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([0-9.]+)([a-z]+)", text))
    return min(timedelta(seconds=seconds), _LONGEST)


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def exact(moment: datetime) -> str:
    """With microseconds, as a Lease and a restore point have them."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def round_up_to_second(time: datetime) -> datetime:
    return (time + timedelta(microseconds=999_999)).replace(microsecond=0)
