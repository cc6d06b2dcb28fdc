"""Opens a record of format 1, which did not store its phase."""

from pydantic.alias_generators import to_camel

from common.api.model import Json
from common.api.phase import Phase, fields_foreign_to


def migrate(stored: Json) -> Json:
    """The same record in format 2. Its serial stays, so its copies still compare."""
    phase = _phase(stored)
    without_effect = [to_camel(name) for name in fields_foreign_to(phase)]
    return {key: value for key, value in stored.items() if key not in without_effect} | {"format": 2, "phase": phase}


def _phase(stored: Json) -> Phase:
    if not stored.get("epoch"):
        return Phase.BOOTSTRAPPING if stored.get("swap") else Phase.NEW
    signs = {
        "unmanaged": Phase.UNMANAGED,  # first: a left-over swap must not make the members ours
        "swap": Phase.RESTORING,
        "asleep": Phase.HIBERNATING,
        "copiedFrom": Phase.COPIED,
        "join": Phase.JOINING,
        "settled": Phase.RUNNING,
    }
    return next((phase for key, phase in signs.items() if stored.get(key)), Phase.STARTING)
