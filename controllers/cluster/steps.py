"""What the planner can decide. Each step says why in one sentence; bookkeeping says nothing.

A step's class name is the reason of its Event, and so is public.
"""

from dataclasses import dataclass, field
from typing import Any

from common.gate import Permit
from common.lease import Priority
from common.names import DRAIN_SECONDS
from common.record import Record
from common.status import CHANGING

STOP_SECONDS = DRAIN_SECONDS + 2  # etcd would wait for its open calls, which without a quorum cannot end


@dataclass(frozen=True)
class Step:
    why: str
    lease: Priority | None = field(default=None, kw_only=True)
    """Taken under the maintenance Lease, on a picture made while holding it."""
    rolls: bool = field(default=False, kw_only=True)
    """Counts toward the cap on rollouts."""


@dataclass(frozen=True)
class Wait(Step):
    reason: str = CHANGING


@dataclass(frozen=True)
class Save(Step):
    record: Record
    reason: str = ""
    warning: bool = False


@dataclass(frozen=True)
class Mend(Step):
    """Bring the Kubernetes objects, and every copy of the record, in line."""


@dataclass(frozen=True)
class Instruct(Step):
    """Give these gates a permit, or take it back. Either makes them read their orders again."""

    permits: dict[int, Permit | None]


@dataclass(frozen=True)
class Restart(Step):
    ordinals: tuple[int, ...]
    grace_seconds: int | None = None
    """In place of the Pod's own. Never 0, which would not wait for the kubelet's word."""


@dataclass(frozen=True)
class MemberStep(Step):
    ordinal: int


class Join(MemberStep):
    """Add a learner and permit its gate."""


class Promote(MemberStep):
    pass


class Remove(MemberStep):
    """Take it out of the membership."""


class Discard(MemberStep):
    """Delete the claim, then the Pod, of one that is no member."""


class Lead(MemberStep):
    """Make it the leader."""


class Grow(MemberStep):
    pass


@dataclass(frozen=True)
class Downgrade(Step):
    series: str
    """Empty cancels."""


class Disarm(Step):
    """End the corruption alarm."""


@dataclass(frozen=True)
class SetAuth(Step):
    enabled: bool


def save(record: Record, why: str = "", reason: str = "", warning: bool = False, /, **changes: Any) -> Save | None:
    """The step that makes these changes, unless the record has them."""
    changed = record.model_copy(update=changes)
    return None if changed == record else Save(why, changed, reason, warning)
