"""What the cluster controller and the backup controller tell each other when two sites share a folder."""

from datetime import datetime
from typing import Literal

from common.api.model import Model

TAKEOVER = "takeover"
STANDBY_READY = "StandbyReady"
STANDBY, AWAITING_HANDOVER, TAKEN_OVER = "Standby", "AwaitingHandover", "TakenOver"


class TakenOver(Model):
    time: datetime
    """When another site took over."""
    revision: int = 0
    """The revision that it started from."""
    epoch: str = ""
    """The epoch whose data may serve no more."""


class Standby(Model):
    since: datetime
    """When the cluster became a standby."""
    timeline: str = ""
    """The timeline that it sealed when it stopped."""
    folder: str = ""
    """The address of the folder that has that timeline."""
    taken_over: TakenOver | None = None
    """Present if it stopped because another site had taken over."""
    candidacy: str = ""
    """Present while it wants to serve. It starts only on a turn that was won under this very name."""
    takeover: str = ""
    """The request to start although the other site has not handed over."""
    has_pods: bool = False
    """It is about to serve, so its Pods wait at their gates."""
    early_point: str = ""
    """The point that it began to restore before its turn, while the other site was stopping."""
    tried: datetime | None = None
    """When it last began to restore the point of its turn."""


class Grant(Model):
    candidacy: str
    """The candidacy that has won the turn to serve."""
    cause: Literal["handover", "takeover"]
    """How it has won."""
    point: str
    """The restore point to start from."""
    revision: int = 0
    """The revision that this point must reach."""


class SiteStatus(Model):
    may_hand_over: bool = False
    """spec.standby is set, every store takes writes, and no other cluster writes to the folder."""
    next_candidacy: str = ""
    """This standby's candidacy, once it has no turn of its own to end."""
    next_point: str = ""
    """What that candidacy would start from, once the other site has sealed its timeline."""
    grant: Grant | None = None
    """Present while it is this standby's turn to serve."""
    taken_over: TakenOver | None = None
    """Present once another site has taken over."""
    waiting: str = ""
    """What the handover waits for."""
    newest_revision: int = 0
    """For a standby: the revision that a takeover would start from."""
    newest_time: datetime | None = None
    """The time of that revision. A takeover loses what the other site has written since."""
