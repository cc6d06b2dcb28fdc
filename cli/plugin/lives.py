"""The last writes of each key, which a later delete of it is judged by.

A span may have written the whole database. So only recent keys are in memory, and the rest in a file without a name.
"""

import pickle
import sqlite3
import weakref
from typing import NamedTuple

from cli.plugin.files import no_room
from cli.plugin.history import Change

_IN_MEMORY = 10_000
_SCHEMA = "PRAGMA journal_mode = OFF; CREATE TABLE lives (key BLOB PRIMARY KEY, life BLOB)"


class Life(NamedTuple):
    """What the listed span shows of a key before it is deleted."""

    put: Change | None = None
    """The last write before its deletion began."""
    mark: Change | None = None
    """The first write in which Kubernetes has marked the object for deletion."""


class Lives:
    def __init__(self) -> None:
        self._recent = dict[bytes, Life]()
        self._earlier = sqlite3.connect("", check_same_thread=False)  # any thread may collect the garbage
        self._earlier.executescript(_SCHEMA)
        weakref.finalize(self, self._earlier.close)

    def __getitem__(self, key: bytes) -> Life:
        """It is empty for a key that has not been written."""
        if key in self._recent:
            return self._recent[key]
        row = self._earlier.execute("SELECT life FROM lives WHERE key = ?", (key,)).fetchone()
        life: Life = pickle.loads(row[0]) if row else Life()
        self[key] = life  # every delete in a namespace asks for that namespace
        return life

    def __setitem__(self, key: bytes, life: Life) -> None:
        self._recent[key] = life
        if len(self._recent) >= _IN_MEMORY:
            self._put_away()

    def _put_away(self) -> None:
        rows = ((key, pickle.dumps(self._recent[key])) for key in sorted(self._recent))
        try:
            self._earlier.executemany("REPLACE INTO lives VALUES (?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise no_room(error) from None
        self._recent.clear()
