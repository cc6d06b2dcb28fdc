"""What the planner can decide."""

from dataclasses import dataclass, field
from typing import Any

from common.api.record import Record
from common.api.status import CHANGING
from common.etcd.members import Alarm
from common.gate import Permit
from common.kube.lease import Priority

STOP_SECONDS = 1
"""The grace period when every member stops. Clients have nowhere to go, and etcd would wait for their open calls."""


@dataclass(frozen=True)
class BaseAction:
    why: str
    """The message of its Event and of the Synchronized condition. It is for people, and decides nothing."""
    lease: Priority | None = field(default=None, kw_only=True)
    """It needs the maintenance Lease, and is planned again once that is held."""
    rolls: bool = field(default=False, kw_only=True)
    """It counts toward --max-rollouts."""


@dataclass(frozen=True)
class Wait(BaseAction):
    reason: str = CHANGING
    """The reason of the Synchronized condition. In every other action it is the reason of the Event."""


@dataclass(frozen=True)
class SaveRecord(BaseAction):
    record: Record
    reason: str = ""
    warning: bool = False


class SyncResources(BaseAction):
    """Update the Kubernetes objects, and every copy of the record."""

    reason = ""


class SyncSafeguards(BaseAction):
    """Make the writes that keep data safe, and so wait for nothing: not even for spec.paused to be removed."""

    reason = ""


@dataclass(frozen=True)
class SetPermits(BaseAction):
    """Give these gates a permit, or take it back. Either makes them read their configuration again."""

    reason = ""
    permits: dict[int, Permit | None]


@dataclass(frozen=True)
class StageData(BaseAction):
    """Save the record, then have these members' Pods build the data of that permit. A refusal is no failure."""

    reason = "Staging"
    record: Record
    permit: Permit
    ordinals: tuple[int, ...]


@dataclass(frozen=True)
class StopMembers(SaveRecord):
    """Save the record, then delete every Pod. The StatefulSet would do that too, but with a long grace period."""


@dataclass(frozen=True)
class RestartPods(BaseAction):
    reason = "Restart"
    ordinals: tuple[int, ...]
    grace_seconds: int | None = None
    """Overrides the Pod's grace period. It is never 0, which would not wait for the kubelet to confirm the stop."""


@dataclass(frozen=True)
class MemberAction(BaseAction):
    ordinal: int


@dataclass(frozen=True)
class AddLearner(MemberAction):
    """Add it to the membership, and give its gate a permit to start empty."""

    reason = "Join"
    peer_url: str
    peers: str
    """The other members, as they are appended to its --initial-cluster."""
    permit: Permit
    """It lacks only the member's ID."""


@dataclass(frozen=True)
class SetPeerURLs(MemberAction):
    reason = "SetPeerURLs"
    urls: tuple[str, ...]


class PromoteLearner(MemberAction):
    reason = "Promote"


class RemoveMember(MemberAction):
    reason = "Remove"


class DeletePVC(MemberAction):
    """Delete the PVC, then the Pod, of an ordinal that is not in the membership."""

    reason = "Discard"


class MoveLeader(MemberAction):
    reason = "Lead"


@dataclass(frozen=True)
class MoveLeaderToExternal(BaseAction):
    reason = "Lead"
    id: int


@dataclass(frozen=True)
class RemoveExternal(BaseAction):
    """Remove a member that is not ours from the membership. Its Pod and its volume stay as they are."""

    reason = "Remove"
    id: int


@dataclass(frozen=True)
class Downgrade(BaseAction):
    reason = "Downgrade"
    series: str
    """Empty cancels the downgrade."""


@dataclass(frozen=True)
class DisarmAlarm(BaseAction):
    reason = "Disarm"
    alarms: tuple[Alarm, ...]


@dataclass(frozen=True)
class SetAuth(BaseAction):
    reason = "SetAuth"
    enabled: bool


class SetRootPassword(BaseAction):
    reason = "PasswordChanged"


class DropRootPassword(BaseAction):
    """Give root a password that nobody knows."""

    reason = "PasswordChanged"


MembershipAction = AddLearner | PromoteLearner | RemoveMember | RemoveExternal | SetPeerURLs
LoginAction = SetAuth | SetRootPassword | DropRootPassword
EtcdAction = MembershipAction | MoveLeader | MoveLeaderToExternal | Downgrade | DisarmAlarm | LoginAction
SyncAction = SaveRecord | SyncResources | SyncSafeguards
Action = Wait | SyncAction | SetPermits | StageData | RestartPods | DeletePVC | EtcdAction


def is_bookkeeping(action: Action) -> bool:
    """It is no change to the cluster, and so it has no Event."""
    return not action.reason


def save(
    record: Record, why: str = "", reason: str = "", warning: bool = False, /, **changes: Any
) -> SaveRecord | None:
    """The action that makes these changes, unless the record already has them. `phase` makes it a transition."""
    changed = record.changed(**changes)
    return None if changed == record else SaveRecord(why, changed, reason, warning)
