"""What etcd says about its members."""

from collections.abc import Iterable
from dataclasses import dataclass

from common.etcd.versions import Version


@dataclass(frozen=True)
class Peer:
    """An entry of the membership. It has no name until its member has started."""

    id: int
    name: str
    url: str
    learner: bool
    client_url: str = ""
    more_urls: tuple[str, ...] = ()

    @property
    def urls(self) -> tuple[str, ...]:
        return self.url, *self.more_urls


@dataclass(frozen=True)
class Alarm:
    member_id: int
    kind: str


FENCE = Alarm(0x5EA1, "CORRUPT")
"""Makes every member refuse writes and serve reads, which no other call of etcd does. No member has this ID."""
FENCE_POST = Alarm(FENCE.member_id, "NOSPACE")
"""Raised before the fence. etcd 3.5 enforces only the kind of alarm that began last, and none once a kind has ended.
While this one stands, a database that fills or is rescued neither begins nor ends that kind."""


@dataclass(frozen=True)
class MemberState:
    """What a member says of itself."""

    id: int
    cluster_id: int
    version: Version
    leader_id: int = 0
    revision: int = 0
    raft_index: int = 0
    db_size: int = 0
    db_size_in_use: int = 0
    learner: bool = False
    alarms: frozenset[Alarm] = frozenset()
    storage_series: str = ""
    """The minor version whose format the data has. 3.5 does not say."""
    quota: int = 0
    """The backend quota in bytes. 3.5 does not report it."""
    downgrading: bool = False
    fenced: bool = False
    """The operator has stopped the writes with FENCE, which like FENCE_POST is left out of `alarms`."""

    @property
    def is_leader(self) -> bool:
        return self.leader_id == self.id

    @property
    def corrupt(self) -> bool:
        """An alarm without a member blames everyone."""
        return any(alarm.kind == "CORRUPT" and alarm.member_id in (0, self.id) for alarm in self.alarms)


def address_of(url: str) -> str:
    """A member keeps its host and port when TLS is turned on or off."""
    return url.partition("://")[2]


def quorum(voters: int) -> int:
    return voters // 2 + 1


Pair = tuple[str, str]
"""The names of two members."""


def why_needed(member: str, unlinked: Iterable[Pair]) -> str:
    """Why the others cannot do without this member yet, if two of them do not reach each other."""
    for one, other in (pair for pair in unlinked if member not in pair):
        return f"Waiting for {one} and {other} to reach each other, which a DNS cache can hold up."
    return ""
