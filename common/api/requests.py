"""Requests by annotation. Each value of an annotation runs once."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from common.digest import digest

KINDS = (
    *("restart", "rotate-ca", "replace-member", "backup", "drill", "defrag"),
    *("restore", "restore-keys", "adopt", "cutover", "takeover"),
)
LONGEST = 2048
_REMEMBERED = 500
TIMELINE_OPTION = "--timeline"
ACCEPT_LOSS = "--accept-loss"


class RequestLog(dict[str, list[str]]):
    """The hashes of the values that were handled, by annotation.

    A controller stores its entries in the same write that takes or ends the request, so a crash repeats none.
    """

    def has(self, kind: str, value: str) -> bool:
        return digest(value) in self.get(kind, [])

    def add(self, kind: str, value: str) -> "RequestLog":
        return self.merge({kind: [digest(value)]})

    def merge(self, other: Mapping[str, list[str]]) -> "RequestLog":
        merged = {kind: list(dict.fromkeys([*self.get(kind, []), *new])) for kind, new in other.items() if new}
        return RequestLog(self | {kind: hashes[-_REMEMBERED:] for kind, hashes in merged.items()})


def is_too_long(kind: str, value: str) -> bool:
    """A restore of keys has a limit of its own, and reports that in its status."""
    return len(value) > LONGEST and kind != "restore-keys"


def without_comment(value: str) -> str:
    """What follows a # only makes a request new."""
    return value.partition("#")[0].strip()


class PointOptions(NamedTuple):
    """A restore point, apart from the options that may follow it wherever a point is given."""

    point: str
    timeline: str
    accepts_loss: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        point, accepted = re.subn(rf"(?i)\s{ACCEPT_LOSS}(?!\S)", "", without_comment(text))
        timeline = re.search(rf"(?i)\s{TIMELINE_OPTION}[=\s]\s*(\S+)", point)
        if timeline:
            point = point.replace(timeline[0], "")
        return cls(point.strip(), timeline[1].lower() if timeline else "", bool(accepted))
