"""Requests by annotation. Each value of an annotation runs once."""

from collections.abc import Mapping

from common.digest import digest

_REMEMBERED = 500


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


def without_comment(value: str) -> str:
    """What follows a # only makes a request new."""
    return value.partition("#")[0].strip()
