"""Writes and deletes by prefix, in a table that fits a screen."""

from dataclasses import dataclass
from datetime import datetime

from cli.plugin.activity import leading
from cli.plugin.history import Change
from cli.plugin.text import table
from common.api.model import Json
from common.keys import escape
from common.units import exact, timestamp

_ROWS = 12
_MOST_ROWS = 10_000


@dataclass(slots=True)
class Row:
    last: datetime
    writes: int = 0
    deletes: int = 0


def _total(rows: list[Row]) -> Row:
    return Row(max(row.last for row in rows), sum(row.writes for row in rows), sum(row.deletes for row in rows))


class Summary:
    """It goes one level below the prefix that was asked for, and at least to the second."""

    def __init__(self, prefix: bytes) -> None:
        self._prefix = prefix
        self._depth = max(2, prefix.removeprefix(b"/").count(b"/") + 1)
        self._rows = dict[bytes, Row]()
        self._forgotten = list[Row]()
        """At most one row, for the quiet prefixes that had to make room."""
        self.count = 0
        self.churn = 0
        """The changes that were left out."""

    def add(self, change: Change) -> None:
        group = leading(change.key, self._depth)
        if len(group) <= len(self._prefix):
            group = change.key
        row = self._rows.get(group)
        if not row:
            self._make_room()
            row = self._rows[group] = Row(change.time)
        self.count += 1
        row.last = change.time
        if change.type == "PUT":
            row.writes += 1
        else:
            row.deletes += 1

    def _make_room(self) -> None:
        """Each key of a database may have a prefix of its own."""
        if len(self._rows) == _MOST_ROWS:
            quiet = [self._rows.pop(group) for group, _ in self._busiest_first()[_MOST_ROWS // 2 :]]
            self._forgotten = [_total(quiet + self._forgotten)]

    def lines(self) -> list[str]:
        groups = self._busiest_first()
        rows: list[tuple[object, ...]] = [
            (escape(group), row.writes, row.deletes, timestamp(row.last)) for group, row in groups[:_ROWS]
        ]
        rest = [row for _, row in groups[_ROWS:]]
        if rest:
            total = _total(rest + self._forgotten)
            number = "many" if self._forgotten else len(rest)
            rows.append((f"({number} more)", total.writes, total.deletes, timestamp(total.last)))
        lines = table([("PREFIX", "WRITES", "DELETES", "LAST"), *rows]).splitlines() if rows else []
        if self.churn:
            lines.append(f"{self.churn} changes of leases and of keys with a lease are left out; --leased shows them.")
        return lines

    def dump(self) -> Json:
        rows = [
            {"prefix": escape(group), "writes": row.writes, "deletes": row.deletes, "last": exact(row.last)}
            for group, row in self._busiest_first()
        ]
        return {"summary": rows, "leftOut": self.churn}

    def _busiest_first(self) -> list[tuple[bytes, Row]]:
        return sorted(self._rows.items(), key=lambda item: (-item[1].writes - item[1].deletes, item[0]))
