"""The phases of a cluster: which may follow which, and which fields of the record belong to each."""

from enum import StrEnum
from functools import cache


class Phase(StrEnum):
    """Where a cluster is in its life. docs/architecture.md has the diagram."""

    NEW = "New"
    """It has never had data."""
    BOOTSTRAPPING = "Bootstrapping"
    """The gates build its first data."""
    STARTING = "Starting"
    """The members have new data, and have not had a quorum on it yet."""
    RUNNING = "Running"
    """The present data has had a quorum, which may have been lost since."""
    RESTORING = "Restoring"
    """The members are held while the gates build the data that replaces theirs."""
    HIBERNATING = "Hibernating"
    STANDBY = "Standby"
    """Another site may serve. Whatever data the volumes hold never serves again."""
    COPIED = "Copied"
    """The members are held, because their volumes are a copy of another cluster's."""
    JOINING = "Joining"
    """The membership still has members of the etcd that was joined."""
    UNMANAGED = "Unmanaged"
    """Someone else runs every member: it is external, or it is the aenix operator's and awaits adoption."""


SUCCESSORS = {
    Phase.NEW: (Phase.BOOTSTRAPPING, Phase.STARTING, Phase.JOINING, Phase.UNMANAGED, Phase.STANDBY),
    Phase.BOOTSTRAPPING: (Phase.STARTING, Phase.NEW, Phase.UNMANAGED, Phase.STANDBY),
    Phase.STARTING: (Phase.RUNNING, Phase.RESTORING, Phase.HIBERNATING, Phase.COPIED, Phase.NEW, Phase.STANDBY),
    Phase.RUNNING: (Phase.RESTORING, Phase.HIBERNATING, Phase.COPIED, Phase.STANDBY),
    Phase.RESTORING: (Phase.STARTING, Phase.RUNNING, Phase.JOINING, Phase.COPIED, Phase.STANDBY),
    Phase.HIBERNATING: (Phase.RUNNING, Phase.STARTING, Phase.RESTORING, Phase.COPIED, Phase.STANDBY),
    Phase.STANDBY: (Phase.BOOTSTRAPPING, Phase.RESTORING),
    Phase.COPIED: (Phase.RESTORING, Phase.HIBERNATING, Phase.STANDBY),
    Phase.JOINING: (Phase.RUNNING, Phase.RESTORING, Phase.COPIED),
    Phase.UNMANAGED: (Phase.RUNNING,),
}

REQUIRED = {
    Phase.NEW: (),
    Phase.BOOTSTRAPPING: ("swap",),
    Phase.STARTING: ("epoch",),
    Phase.RUNNING: ("epoch", "settled"),
    Phase.RESTORING: ("epoch", "swap"),
    Phase.HIBERNATING: ("epoch",),
    Phase.STANDBY: ("standby",),
    Phase.COPIED: ("epoch", "copied_from"),
    Phase.JOINING: ("epoch", "join"),
    Phase.UNMANAGED: ("epoch", "unmanaged"),
}
_OPTIONAL = {
    Phase.NEW: (),
    Phase.BOOTSTRAPPING: ("standby",),
    Phase.STARTING: ("adopting",),
    Phase.RUNNING: ("adopting",),
    # These two interrupt another phase, and keep its fields to return to it.
    Phase.RESTORING: ("settled", "adopting", "copied_from", "join", "standby"),
    Phase.HIBERNATING: ("settled", "adopting", "copied_from", "sealed_timeline"),
    Phase.STANDBY: ("epoch", "settled", "adopting", "copied_from"),
    Phase.COPIED: ("settled", "adopting"),
    Phase.JOINING: ("settled",),
    Phase.UNMANAGED: ("settled",),
}
_OF_SOME_PHASES = sorted({name for names in (*REQUIRED.values(), *_OPTIONAL.values()) for name in names})


@cache
def fields_foreign_to(phase: Phase) -> tuple[str, ...]:
    """Every field that no table names belongs to all phases."""
    return tuple(name for name in _OF_SOME_PHASES if name not in (*REQUIRED[phase], *_OPTIONAL[phase]))
