"""What the cluster controller and a member's start gate tell each other.

A serving Pod keeps the gate that it was made with, and runs it again after a reboot. So `GateConfig` only ever gains
fields, and unknown ones are ignored. Any other older gate is replaced.
It runs before every start of a member, so nothing here is slow to import.
"""

import json
import re
from dataclasses import asdict, dataclass, fields
from typing import Literal, Self

from common.api.names import GROUP

PERMIT = f"{GROUP}/permit"
PEERS = f"{GROUP}/peers"
"""The rest of a joining member's --initial-cluster. Without it the flag names only the member itself."""
NUDGE = f"{GROUP}/nudge"
"""Any change to a Pod makes the kubelet refresh its ConfigMap and Secret volumes at once."""

EPOCH = re.compile(r"([0-9]{1,9}(-[0-9a-z]{1,32})?)?")

PRESENTS_SECRET = "PRESENTS_SECRET"
"""A variable of the gate. It makes an etcd with --peer-auto-tls present the Secret's certificate."""

NO_ROOM = 28
"""The exit code of a container that builds data ahead, if the gate could not build it on that volume either."""

CONFIG_PATH = "/etc/etcd-operator/state"
PERMIT_PATH = "/etc/etcd-operator/pod"
SEED_PATH = "/etc/etcd-operator/seed"
LOGIN_PATH = "/etc/etcd-operator/login"
LOGIN_FILE = "login"
TLS_PATH = "/etc/etcd/pki"


@dataclass(frozen=True)
class Message:
    def encode(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @classmethod
    def decode(cls, text: str) -> Self:
        """Raises ValueError. A tenant can write every kind of message."""
        try:
            given = json.loads(text)
            message = cls(**{field.name: given[field.name] for field in fields(cls) if field.name in given})
        except (TypeError, RecursionError):
            raise ValueError(f"this is not a {cls.__name__}") from None
        for field in fields(cls):
            value = getattr(message, field.name)
            if type(value) is not (field.type if field.type in (int, bool) else str):
                raise ValueError(f"{field.name} has the wrong type")
            if isinstance(value, str) and value.encode() and "epoch" in field.name and not EPOCH.fullmatch(value):
                raise ValueError(f"{field.name} is malformed")
        return message


@dataclass(frozen=True)
class GateConfig(Message):
    """The configuration of all of a cluster's gates. It is in the ConfigMap, under the key `orders`."""

    lineage: str = ""
    epoch: str = ""
    next_epoch: str = ""
    """The epoch that is being prepared. While there is one, no gate lets its member start."""
    survey: bool = False
    """The gates must report the last term and index of their write-ahead logs."""
    settled: bool = False
    adopting: str = ""
    """The members, separated by commas, whose data has no marker because the aenix operator made it."""
    joining: bool = False
    """The data may name peers of another cluster in this namespace."""
    copied: bool = False
    """The volumes are a copy of another cluster's, or a standby's, so no gate lets its member start."""


@dataclass(frozen=True)
class Permit(Message):
    """Lets one gate start empty or build new data. It is in an annotation of that gate's Pod."""

    epoch: str
    source: Literal["join", "empty", "backup", "survivor"]
    member_id: int = 0
    series: str = ""
    founders: str = ""
    """The initial members, in the form of --initial-cluster. For a join, all members, with this one first."""
    revision: int = 0
    restore_id: str = ""
    checksum: str = ""
    """Of the verified backup. Data that was built ahead counts only if it came from the same bytes."""
    login: str = ""
    """The ID of the login that the data gets, unless it comes from a backup."""
    peer_name: str = ""
    """The only common name that a peer's certificate may have."""
    client_url: str = ""
    """With this and `founders`, the gate of a joining member receives the leader's snapshot before it ends."""
    external_peers: str = ""
    """Members that are not ours, as ID=URL, separated by commas. The gate checks the routes to and from each."""


@dataclass(frozen=True)
class DataDirMarker(Message):
    """The file in a data directory that says which cluster and epoch it belongs to."""

    lineage: str
    epoch: str

    def is_foreign_to(self, current: Self) -> bool:
        """The data is another cluster's, or of a later epoch than the record knows. The operator must not touch it."""
        return self.lineage != current.lineage or epoch_number(self.epoch) > epoch_number(current.epoch)


@dataclass(frozen=True)
class GateStatus(Message):
    """What a waiting gate says over HTTP."""

    pod_uid: str = ""
    epoch_seen: str = ""
    next_epoch_seen: str = ""
    disk: Literal["empty", "data", "foreign"] = "empty"
    lineage: str = ""
    epoch: str = ""
    log_term: int = 0
    log_index: int = 0
    damaged: bool = False
    no_vote: bool = False
    """The data is a learner's or a removed member's. It may be intact, but etcd cannot start a new cluster on it."""
    staged: str = ""
    """The epoch whose data directory is built and ready."""
    building: bool = False
    error: str = ""
    """Why the directory for the next epoch could not be built, or which route to an external peer fails."""
    copied_from: str = ""
    """The namespace and name of the cluster whose members the data would dial, if that is not this one."""
    adoptable: bool = False
    """The data has no marker, and names this very cluster's peers, as the aenix operator's does."""
    peer_tls: Literal["", "Plain", "SelfSigned", "Secret"] = ""
    """How the data's members talked to each other. It is looked at only while the record has no epoch."""
    series: str = ""
    """The minor version that wrote adoptable data."""


def cluster_of(peer_url: str) -> str:
    """The namespace and name of the cluster that has a member at this address, if it is an address of our kind."""
    found = re.fullmatch(r"https?://([-a-z0-9]{1,63})-[0-9]\.[^.]+\.([-a-z0-9]{1,63})\.svc:[0-9]+", peer_url)
    return f"{found[2]}/{found[1]}" if found else ""


def epoch_number(epoch: str) -> int:
    """Returns 0 for a malformed epoch, because a manifest in a tenant's bucket can hold anything."""
    found = re.match("[0-9]{1,9}", epoch)
    return int(found[0]) if found else 0
