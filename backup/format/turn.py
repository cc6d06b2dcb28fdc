"""The objects by which the sites that share a folder agree on whose turn it is to serve."""

import re
from typing import Literal, NamedTuple, Self, get_args

from pydantic import Field

from backup.format.layout import FORMAT, Count, Document, Time, Word

FOLDER = ".turns/"
"""No timeline's name starts with a dot."""
Kind = Literal["standby", "bid", "withdrawn", "won", "stopping", "ended"]
"""The first three are empty objects. `won` is a Win, and the last two are Ends.

`standby` shows that the folder is shared, and that the store takes the site's writes. It has the number of the site's
last turn, or 0. `stopping` gives no right: it lets the next site build its data while the members stop.
"""
ENDS = ("stopping", "ended")
_NAME = re.compile(rf"([0-9]{{10}})-(\w{{1,64}})\.({'|'.join(get_args(Kind))})")


class Turn(NamedTuple):
    """Every site puts turns in this same order."""

    number: int
    site: str
    """The lineage of its cluster."""


class TurnObject(NamedTuple):
    turn: Turn
    kind: str

    @classmethod
    def parse(cls, name: str) -> Self | None:
        found = _NAME.fullmatch(name)
        return cls(Turn(int(found[1]), found[2]), found[3]) if found else None

    @property
    def name(self) -> str:
        return f"{self.turn.number:010}-{self.turn.site}.{self.kind}"


class Win(Document):
    """From here on it is this site's turn."""

    format: int = FORMAT
    time: Time
    cause: Literal["handover", "takeover", "first"]
    """A cluster that began by itself has no turn. It takes a `first` one only to end it, and that ousts nobody."""
    candidacy: Word = ""
    epoch: Word = ""
    """What the site had before. With any other, it has served in this turn."""
    point: str = Field("", max_length=512)
    timeline: Word = ""
    revision: Count = 0
    """These three name the state that it starts from."""
    ousts: tuple[Word, ...] = Field((), max_length=256)
    """The sites that had written here. One that has had a turn is ousted without being named."""


class End(Document):
    """The site has stopped, and will not serve again without another turn."""

    format: int = FORMAT
    time: Time
    timeline: Word
    """A store that lacks this timeline lacks acknowledged writes."""
