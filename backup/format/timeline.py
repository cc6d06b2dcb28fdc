"""What a timeline says of itself. It is one unbroken history by one writer, in a folder of its own."""

import re
from datetime import datetime
from typing import Literal

from pydantic import Field

from backup.format.layout import FORMAT, Count, Document, KeyPart, Time, Word, microseconds
from common.ports import Randomness

MAX_HEADER = 2**19
HEADER, SEAL = "timeline.json", "timeline.seal.json"
MARK = re.compile(r"timeline\.(claimed|abandoned)\.([0-9]{16})")

Cause = Literal[
    "bootstrap", "restore", "rebuild", "clone", "fork", "restart", "resume", "writer", "upgrade", "handover", "takeover"
]
Mark = Literal["claimed", "abandoned"]


class Writer(Document):
    uid: Word = ""
    """Of the EtcdCluster. Format 1 did not record it."""
    lineage: Word = ""
    epoch: Word = ""
    """These two name the data on the writer's volumes, which another EtcdCluster may find or have a copy of."""
    since: Time
    """When this writer began its first timeline in the folder."""


class Parent(Document):
    """Where a timeline's first data came from."""

    folder: str = Field("", max_length=2048)
    """Its address, if it is not the timeline's own."""
    timeline: KeyPart
    revision: Count = 0
    """The last revision that both are known to share."""


class Stretch(Document):
    """The part of an earlier timeline that belongs to a later one's history."""

    folder: str = Field("", max_length=2048)
    timeline: KeyPart
    until: Time
    revision: Count | None = None
    """Beyond this, a revision may mean another state in the later timeline."""
    served: bool = True
    """The cluster served all of it, also beyond `revision`. That is not so for the source of a clone."""
    reached: Count | None = None
    """The revision that its data had at the time `until`, if that is known."""


class Header(Document):
    """A timeline's first object. It repeats what earlier ones said, so that those can be pruned."""

    format: int = FORMAT
    id: KeyPart
    began: Time
    cause: Word
    detail: str = Field("", max_length=2048)
    """The request that began it, or what showed the fork."""
    writer: Writer
    parent: Parent | None = None
    history: tuple[Stretch, ...] = ()
    """What came before, the newest first. A stretch in another folder leads on through that timeline's header."""
    replaces: dict[KeyPart, Time] = Field(default_factory=dict)
    """The timelines that had ended, and when. One that shows life after that time has not ended after all."""
    requests: tuple[Word, ...] = ()
    """Hashes of the restore requests that have run, so that a rebuilt cluster does not run them again."""
    witnesses: tuple[Word, ...] = ()
    """Hashes of the etcd processes that had its first data."""


class Seal(Document):
    """A timeline's last object, if its writer stopped on purpose."""

    format: int = FORMAT
    time: Time
    revision: Count
    """The last one that was acknowledged."""
    cause: Word
    backup: KeyPart
    """The change log leads from this backup to that revision."""
    target: str = Field("", max_length=2048)
    """For a restore: the point that was about to replace the data."""

    @property
    def point(self) -> str:
        return f"{self.backup}+log"


def new_id(randomness: Randomness) -> str:
    return f"t{randomness.token(5)}"


def is_id(folder: str) -> bool:
    """The name of a format 1 folder starts with a digit."""
    return folder.startswith("t")


def mark_name(mark: Mark, time: datetime) -> str:
    return f"timeline.{mark}.{microseconds(time):016}"
