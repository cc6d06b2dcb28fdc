"""A Kubernetes Lease as a lock, for a cluster's maintenance and for leader election.

Safety needs no agreement between clocks. A holder gives up 10 s after it sent its last good renewal, and
others take over only once they have themselves seen the Lease stand still for 15 s.
Fairness comes from a queue in an annotation: by priority, then by arrival.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from enum import IntEnum

from common.cluster import is_made_for
from common.kube import Kube, KubeError, api_version
from common.model import Json
from common.names import GROUP
from common.units import now

OPERATION = f"{GROUP}/operation"
QUEUE = f"{GROUP}/queue"


class Priority(IntEnum):
    ROUTINE = 0
    URGENT = 1
    """Restore, repair and a space rescue."""


class LeaseBusy(Exception):
    """Someone else comes first. The message says who."""


class LeaseLost(Exception):
    """The holder must stop: it was pre-empted, or could not renew in time."""


class Lease:
    """One contender's handle. Keep it between attempts: it remembers how long the holder has been silent."""

    def __init__(self, kube: Kube, holder: str, seconds: float = 15) -> None:
        self._kube, self._holder, self._seconds = kube, holder, seconds
        self._deadline = 0.0
        self._loss = ""
        self._last_change: tuple[Json, float] = ({}, 0.0)

    def check(self) -> None:
        """Call it before each destructive call: a frozen process wakes up here, not at its timers."""
        if time.monotonic() >= self._deadline:
            raise LeaseLost(self._loss)

    @asynccontextmanager
    async def hold(
        self, metadata: Json, operation: str, priority: Priority = Priority.ROUTINE, yields: bool = False
    ) -> AsyncIterator[None]:
        """Runs the block under the Lease, or raises LeaseBusy. One that `yields` gives way to urgent work."""
        self._loss = f"the Lease {metadata['name']} could not be renewed"
        await self._acquire(metadata, operation, priority)
        try:
            async with asyncio.timeout(self._deadline - time.monotonic()) as limit:
                renewals = asyncio.create_task(self._keep(metadata, limit, yields))
                try:
                    yield
                finally:
                    renewals.cancel()
        except TimeoutError:
            if limit.expired():
                raise LeaseLost(self._loss) from None
            raise
        finally:
            self._deadline = 0
            with suppress(KubeError):
                await self._rewrite(metadata, {"holderIdentity": ""})

    async def _acquire(self, metadata: Json, operation: str, priority: Priority) -> None:
        lease = await self._kube.get("Lease", metadata["namespace"], metadata["name"])
        found = lease["metadata"] if lease else metadata
        if metadata.get("ownerReferences") and not is_made_for(found, metadata):
            raise LeaseBusy(f"the Lease {metadata['name']} exists and was not made by this operator")
        spec, annotations, queue = (lease or {}).get("spec", {}), found.get("annotations", {}), _queue(found)
        place = queue.pop(self._holder, {"since": time.time(), "until": 0})
        place |= {"priority": priority, "operation": operation}
        ahead = [f"{other['operation']} by {who}" for who, other in queue.items() if _rank(other) < _rank(place)]
        if self._is_taken(spec):
            ahead.insert(0, f"{annotations.get(OPERATION, 'work')} by {spec['holderIdentity']}")
        started = time.monotonic()
        if not ahead:
            annotations = annotations | {OPERATION: operation}
            spec = self._renewal() | {"acquireTime": _micro_time(), "leaseDurationSeconds": round(self._seconds)}
        else:
            queue[self._holder] = place | {"until": time.time() + self._seconds / 2}
        # A standby for leadership has nobody to be fair to, and must not write for ever.
        if not ahead or (metadata.get("ownerReferences") and place["until"] < time.time() + self._seconds / 4):
            body = {"apiVersion": api_version("Lease"), "kind": "Lease", "spec": spec}
            body["metadata"] = found | {"annotations": annotations | {QUEUE: json.dumps(queue)}}
            try:
                await (self._kube.update if lease else self._kube.create)(body)
            except KubeError as error:
                if error.status != 409:
                    raise
                ahead.append("another controller")
        if ahead:
            raise LeaseBusy(f"waiting for {ahead[0]}")
        self._deadline = started + self._seconds * 2 / 3

    def _is_taken(self, spec: Json) -> bool:
        if spec != self._last_change[0]:
            self._last_change = (spec, time.monotonic())
        silence = time.monotonic() - self._last_change[1]
        # Our own name there is a container that was killed, and this is its successor.
        return spec.get("holderIdentity", "") not in ("", self._holder) and silence < self._seconds

    async def _keep(self, metadata: Json, limit: asyncio.Timeout, yields: bool) -> None:
        while not limit.expired():
            await asyncio.sleep(self._seconds / 7)
            started = time.monotonic()
            try:
                lease = await self._rewrite(metadata, self._renewal())
            except KubeError:
                continue
            waiting = _queue(lease["metadata"]).values() if lease and yields else ()
            urgent = [other["operation"] for other in waiting if other["priority"] == Priority.URGENT]
            if urgent or not lease:
                self._loss = f"gave way to {urgent[0]}" if urgent else f"the Lease {metadata['name']} was taken away"
                self._deadline = 0
            elif time.monotonic() < self._deadline:
                self._deadline = started + self._seconds * 2 / 3
            if not limit.expired():
                limit.reschedule(self._deadline)

    async def _rewrite(self, metadata: Json, change: Json) -> Json | None:
        """Changes the Lease if it is still ours."""
        while True:
            lease = await self._kube.get("Lease", metadata["namespace"], metadata["name"])
            if not lease or lease.get("spec", {}).get("holderIdentity") != self._holder:
                return None
            try:
                return await self._kube.update(lease | {"spec": lease["spec"] | change})
            except KubeError as error:
                if error.status != 409:  # someone joined the queue
                    raise

    def _renewal(self) -> Json:
        return {"holderIdentity": self._holder, "renewTime": _micro_time()}


def _queue(metadata: Json) -> Json:
    places = json.loads(metadata.get("annotations", {}).get(QUEUE, "{}"))
    return {who: place for who, place in places.items() if place["until"] > time.time()}


def _rank(place: Json) -> tuple[int, float]:
    return -place["priority"], place["since"]


def _micro_time() -> str:
    return now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
