"""What one process has learnt of a cluster's stores: which fail, and which lack what another has just been given.

It only saves time. Comparing the stores tells all of it again.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from backup.store.port import Entry

MAX_OWED = 1000
_UNASKED = 30  # seconds for which a store that gave no answer is left out of reads
_UNWRITTEN = 180  # longer than the pause between two attempts at a backup, so that the next goes elsewhere


def title(name: str) -> str:
    return f"the copy {name}" if name else "the first store"


@dataclass
class Account:
    """Of one store. The times are monotonic."""

    silence: str = ""
    """Why its last read failed, if it did."""
    silent_at: float = -math.inf
    refused_at: float = -math.inf
    """When a write last failed."""
    owed: deque[Entry] = field(default_factory=lambda: deque(maxlen=MAX_OWED))
    """What has gone to another store, in the order in which it was written. A full queue has lost its start."""
    is_behind: bool = False
    """It is known to lack more than that."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def is_worth_asking(self, now: float) -> bool:
        return not self.silence or now > self.silent_at + _UNASKED

    def drawbacks(self, now: float) -> tuple[bool, bool, bool]:
        """For a write. One that goes to a store which lacks earlier objects leaves a gap there."""
        return bool(self.silence), now < self.refused_at + _UNWRITTEN, self.is_behind or bool(self.owed)


@dataclass
class Ledger:
    on_silence: Callable[[str, str], object] = lambda name, cause: None
    accounts: dict[str, Account] = field(default_factory=dict)
    """By the store's name."""
    losses: int = 0
    """How often a store has stopped answering."""
    doubts: int = 0
    """How often a store may have got something that no account shows."""
    backups_copied: int = 0

    def __getitem__(self, name: str) -> Account:
        return self.accounts.get(name) or self.accounts.setdefault(name, Account())

    def note_silence(self, name: str, cause: str, now: float) -> None:
        account = self[name]
        if not account.silence:
            self.losses += 1
            self.on_silence(name, cause)
        account.silence = cause
        account.silent_at = now

    def note_answer(self, name: str) -> None:
        if self[name].silence:
            self.doubts += 1
            self[name].silence = ""

    def doubt(self) -> None:
        self.doubts += 1
        self.announce()

    def announce(self) -> None:
        """This and `doubt` are for the event loop, and the other methods for any thread."""
        for account in list(self.accounts.values()):
            account.changed.set()
