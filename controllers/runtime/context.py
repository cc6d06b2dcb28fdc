"""What a controller is, and what one pass over one cluster can use."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import orjson

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.record import Record
from common.etcd.client import Clients
from common.etcd.target import Probe, Target
from common.kube import report
from common.kube.client import Kube
from common.kube.credentials import Credentials
from common.kube.lease import Lease, Priority
from common.kube.report import ConditionUpdate, Owner, StatusPatch
from common.kube.target import list_external_pods, target_of
from common.ports import Clock
from controllers.runtime.periods import POLL, until_turn
from controllers.runtime.ports import Ports
from controllers.runtime.settings import Settings

T = TypeVar("T")
UNTIL_CHANGED = math.inf
"""What a loop returns that has no work with this spec and record. Neither a child nor the clock wakes it."""


@dataclass(frozen=True)
class Loop:
    """One kind of work. For each cluster it runs one pass at a time, beside the other loops.

    A pass returns the seconds until the next; a change to the cluster or a watched child brings that forward.
    With None it comes within a minute. A pass that raises is tried again with backoff, LeaseBusy after a second.
    """

    owner: Owner
    reconcile: Callable[["Context"], Awaitable[float | None]]
    deadline: float = 300
    """A pass is cancelled after this many seconds."""
    cleanup: Callable[["Context"], Awaitable[None]] | None = None
    """Runs when the cluster is gone or this process stops leading."""
    starts_dormant: bool = True
    """It has little to do for a new cluster, and so starts as if it had returned UNTIL_CHANGED."""
    rest: float = 0
    """After a pass that has left it awake, no change starts another for this many seconds."""
    rereads_on_status: bool = True
    """A change of status may mean that an object which no watch covers has changed."""
    live_conditions: tuple[str, ...] = ()
    """Each pass evaluates these conditions again, so they and its status.health turn Unknown while passes fail."""


@dataclass(frozen=True)
class Controller:
    name: str
    loops: tuple[Loop, ...]
    children: tuple[str, ...] = ()
    """The kinds whose changes start a pass."""


@dataclass
class Context:
    """Lives as long as one loop works on one cluster."""

    cluster: Cluster
    owner: Owner
    settings: Settings
    ports: Ports
    clients: Clients
    lease: Lease
    shared_states: dict[Any, Any]
    """Behind `shared_state`."""
    watched: tuple[str, ...] = ()
    """The kinds of children whose changes a watch tells of."""
    offset: float = 0
    states: dict[Any, Any] = field(default_factory=dict)
    """Behind `state`."""
    reads: dict[str, Any] = field(default_factory=dict)

    woken: asyncio.Event = field(default_factory=asyncio.Event)
    """Setting it brings the next pass forward."""

    kube: Kube = field(init=False)
    """Under the maintenance Lease, its writes check that too."""

    def __post_init__(self) -> None:
        self.kube = self.ports.kube

    @property
    def clock(self) -> Clock:
        return self.ports.clock

    def state(self, kind: Callable[[], T]) -> T:
        """This loop's one instance of that class. It is only for caches and pacing, because it is lost at any time."""
        if kind not in self.states:
            self.states[kind] = kind()
        found: T = self.states[kind]
        return found

    def shared_state(self, kind: Callable[[], T]) -> T:
        """Like `state`, but the same for all clusters and loops of a controller."""
        if kind not in self.shared_states:
            self.shared_states[kind] = kind()
        found: T = self.shared_states[kind]
        return found

    @property
    def until_poll(self) -> float:
        """What a loop returns that keeps asking the members: the seconds until its batch's turn."""
        return until_turn(self.clock, POLL, self.offset)

    async def read(self, name: str, fetch: Callable[[], Awaitable[T]]) -> T:
        """Reads from Kubernetes again only after a minute, a change to the cluster, or `refresh`.

        A name that starts with a watched kind is also read again after a change to a child of that kind.
        The kind alone names the list of those children, which is otherwise kept for five minutes.
        """
        if name not in self.reads:
            reads = self.reads  # so that what is forgotten meanwhile does not come back
            reads[name] = fetched = await fetch()
            return fetched
        found: T = self.reads[name]
        return found

    def forget(self, *kinds: str) -> None:
        self.reads = {name: found for name, found in self.reads.items() if name.split()[0] not in kinds}

    def forget_all(self, but: Container[str] = ()) -> None:
        self.reads = {name: found for name, found in self.reads.items() if name in but}

    async def refresh(self, keep: Container[str] = ()) -> None:
        """Reads the cluster again, and forgets every other read but these. Only watched lists outlast an edit."""
        self.forget_all(but=keep)
        found = await self.kube.get("EtcdCluster", self.cluster.namespace, self.cluster.name)
        if not found or found["metadata"]["uid"] != self.cluster.uid or "deletionTimestamp" in found["metadata"]:
            raise ClusterGone
        before = self.cluster.raw["metadata"]
        if any(found["metadata"].get(part) != before.get(part) for part in ("generation", "annotations")):
            self.forget_all(but=self.watched)
        self.cluster = Cluster(found)

    async def children(self, kind: str) -> list[Json]:
        """The cache holds them as text, which takes a quarter of the memory and gives each caller a copy."""

        async def fetch() -> str:
            return orjson.dumps(await self.kube.list(kind, self.cluster.namespace, self.cluster.selector)).decode()

        children: list[Json] = orjson.loads(await self.read(kind, fetch))
        return children

    def wrote(self, kind: str, reply: Json | None) -> None:
        """Puts the reply to a write into the cached list of that kind. Without a reply, the kind is read again."""
        listed = self.reads.get(kind)
        if reply and listed:
            others = (child for child in orjson.loads(listed) if child["metadata"]["name"] != reply["metadata"]["name"])
            self.reads[kind] = orjson.dumps([*others, reply]).decode()
        else:
            self.forget(kind)

    async def pods(self) -> list[Json]:
        """Also those of members that someone else runs. Raises SpecError."""
        own = [] if self.cluster.spec.external else await self.children("Pod")
        return own + await list_external_pods(self.kube, self.cluster, self.cluster.status.record)

    async def credentials(self, record: Record | None = None) -> Credentials:
        """`record` may be newer than the copy in status."""
        record = record or self.cluster.status.record
        former = record.tls.only(*self.cluster.tls.lacking)
        name = f"credentials {self.cluster.tls} {former} {record.auth}"
        return await self.read(name, lambda: Credentials.read(self.kube, self.cluster, record))

    async def target(self) -> Target:
        """All that backup and defrag know of how to reach etcd. Raises SpecError when a Secret is missing."""
        return target_of(self.cluster, self.cluster.status.record, await self.pods(), (await self.credentials()).access)

    async def probe(self) -> list[Probe]:
        """Asks every member now."""
        return await (await self.target()).probe(self.clients)

    @asynccontextmanager
    async def maintenance(
        self, operation: str, priority: Priority = Priority.ROUTINE, yields_to: Priority | None = None
    ) -> AsyncIterator[None]:
        """Holds the maintenance Lease, or raises LeaseBusy. Observe again inside: `cluster` and all reads are fresh.

        Writes through `kube` check the Lease by themselves. Call `check` before a destructive etcd call.
        """
        outside = self.kube
        metadata = self.cluster.child_metadata(self.cluster.lease_name)
        async with self.lease.hold(metadata, operation, priority, yields_to):
            self.kube = outside.guarded(self.lease.check)
            try:
                await self.refresh()
                yield
            finally:
                self.kube = outside

    def check(self) -> None:
        """Raises LeaseLost unless this process still leads, and holds the maintenance Lease if it took it."""
        self.kube.check()

    async def report(
        self,
        patch: StatusPatch | None = None,
        *updates: ConditionUpdate,
        drop: tuple[str, ...] = (),
        owner: Owner | None = None,
    ) -> None:
        """Several loops may write as one `owner`, if each holds the maintenance Lease while it does."""
        self.cluster = await report.report(self.kube, self.cluster, owner or self.owner, patch, updates, drop)

    async def event(self, reason: str, message: str, warning: bool = False) -> None:
        await report.emit(self.kube, self.cluster, self.owner, reason, message, warning)

    def explain(self, action: object, facts: Callable[[], Json]) -> None:
        """Logs a decision and what it was based on, with --log-level=debug. Neither may hold a secret."""
        if report.log.isEnabledFor(logging.DEBUG):
            where = {"cluster": f"{self.cluster.namespace}/{self.cluster.name}", "controller": self.owner.name}
            decision = f"{type(action).__name__}. {getattr(action, 'why', '')}" if action else "nothing to do."
            report.log.debug(f"Decided: {decision}".strip(), extra=where | {"observed": facts()})


class ClusterGone(Exception):
    """The EtcdCluster was deleted, or is being deleted."""
