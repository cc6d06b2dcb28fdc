"""Whose turn it is, as the stores of one folder say together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from backup.catalog.location import Location
from backup.errors import BackupRefused
from backup.format.layout import MAX_MANIFEST
from backup.format.turn import ENDS, FOLDER, End, Kind, Turn, TurnObject, Win

_MAX_OBJECTS = 30_000


@dataclass(frozen=True)
class Turns:
    """The objects never change, so several stores are read as their union."""

    objects: frozenset[TurnObject] = frozenset()
    wins: Mapping[Turn, Win] = field(default_factory=dict)
    ends: Mapping[TurnObject, End] = field(default_factory=dict)
    """These two have only what `needed_by` names."""

    def that_are(self, kind: Kind) -> list[Turn]:
        return sorted(found.turn for found in self.objects if found.kind == kind)

    @property
    def newest(self) -> Turn | None:
        return max(self.that_are("won"), default=None)

    @property
    def holder(self) -> str:
        """The site of the newest turn, if there is one."""
        return self.newest.site if self.newest else ""

    @property
    def is_vacant(self) -> bool:
        """The newest turn has ended, and no site is about to take the next."""
        return self.newest in self.that_are("ended") and not self.open_bids

    def last_of(self, site: str) -> Turn | None:
        return max((turn for turn in self.that_are("won") if turn.site == site), default=None)

    def after_last_of(self, site: str) -> list[Turn]:
        last = self.last_of(site)
        return [turn for turn in self.that_are("won") if not last or turn > last]

    def next_for(self, site: str) -> Turn:
        return Turn(1 + max((found.turn.number for found in self.objects), default=0), site)

    @property
    def open_bids(self) -> list[Turn]:
        """One that is older than the newest turn can no longer win."""
        closed = {*self.that_are("won"), *self.that_are("withdrawn")}
        newest = self.newest
        return [bid for bid in self.that_are("bid") if bid not in closed and not (newest and bid < newest)]

    def needed_by(self, site: str) -> list[TurnObject]:
        """The documents that this site has to read."""
        wins = [turn for turn in (self.last_of(site), *self.after_last_of(site)) if turn]
        ends = sorted(found for found in self.objects if found.turn == self.newest and found.kind in ENDS)
        return [*(TurnObject(turn, "won") for turn in wins), *ends]

    def ousting(self, site: str) -> Win | None:
        """The first turn by which another site has taken this one's place."""
        later = (self.wins[turn] for turn in self.after_last_of(site))
        has_had_a_turn = self.last_of(site) is not None
        return next((win for win in later if win.cause != "first" and (has_had_a_turn or site in win.ousts)), None)


def list_turns(location: Location) -> frozenset[TurnObject]:
    folder = location.root + FOLDER
    entries = list(islice(location.store.scan(folder), _MAX_OBJECTS + 1))
    if len(entries) > _MAX_OBJECTS:
        raise BackupRefused(f"{location.store.url(folder)} has more than the {_MAX_OBJECTS} objects that it may have")
    return frozenset(filter(None, (TurnObject.parse(entry.key.removeprefix(folder)) for entry in entries)))


def get_turn(location: Location, found: TurnObject) -> bytes:
    return location.store.get(location.root + FOLDER + found.name, MAX_MANIFEST)


def put_turn(location: Location, found: TurnObject, data: bytes) -> None:
    location.store.put(location.root + FOLDER + found.name, data)
