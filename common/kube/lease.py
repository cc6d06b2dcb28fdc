"""A Kubernetes Lease as a lock, for a cluster's maintenance and for leader election.

Safety needs no agreement between clocks. A holder gives up 10 s after it sent its last good renewal, and
others take over only once they have themselves seen the Lease stand still for 15 s.
Fairness comes from a queue in an annotation: by priority, then by arrival.
"""

import asyncio
import json
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from enum import IntEnum

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from common.api.cluster import is_made_for
from common.api.model import Json
from common.api.names import GROUP, MADE_FOR
from common.kube.client import Kube, api_version
from common.kube.errors import Conflict, KubeError
from common.units import exact

OPERATION = f"{GROUP}/operation"
QUEUE = f"{GROUP}/queue"
_ATTEMPTS = 20  # at a Lease that others keep writing
_LONGEST_ENTRY = 3600  # seconds; a queue entry that claims to last longer was not written by a contender


class _QueueEntry(BaseModel):
    operation: str
    priority: int
    since: FiniteFloat
    until: FiniteFloat


_QUEUE = TypeAdapter(dict[str, _QueueEntry])


class Priority(IntEnum):
    ROUTINE = 0
    URGENT = 1
    """Restore, repair and a space rescue."""


class LeaseBusy(Exception):
    """Someone else holds the Lease or is ahead in the queue. The message says who."""


class LeaseLost(Exception):
    """The holder must stop: it was pre-empted, or could not renew in time."""


class Lease:
    """One contender's handle. Keep it between attempts: it remembers how long the holder has been silent."""

    def __init__(self, kube: Kube, holder: str, seconds: float = 15) -> None:
        self._kube = kube
        self._clock = kube.clock
        self._holder = holder
        self._seconds = seconds
        self._deadline = 0.0
        self._loss = ""
        self._last_change: tuple[Json, float] = ({}, 0.0)
        self._queued: tuple[Json, float] | None = None

    def check(self) -> None:
        """Call it before each destructive call: a frozen process wakes up here, not at its timers."""
        if self._clock.monotonic() >= self._deadline:
            raise LeaseLost(self._loss)

    @asynccontextmanager
    async def hold(
        self, metadata: Json, operation: str, priority: Priority = Priority.ROUTINE, yields_to: Priority | None = None
    ) -> AsyncIterator[None]:
        """Runs the block under the Lease, or raises LeaseBusy.

        It is cut short for work of the priority `yields_to` or above. Routine work first waits a Lease's duration.
        """
        self._loss = f"the Lease {metadata['name']} could not be renewed"
        acquired = await self._acquire(metadata, operation, priority)
        try:
            async with asyncio.timeout_at(self._deadline) as limit:
                renewals = asyncio.create_task(self._keep_renewing(acquired, limit, yields_to))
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
                await self._rewrite(acquired, {"holderIdentity": ""})

    async def leave_queue(self, unless_asked_since: float = math.inf) -> None:
        """Gives up a place in the queue that is no longer wanted. If that fails, the entry expires by itself."""
        if not self._queued or self._queued[1] >= unless_asked_since:
            return
        (metadata, _), self._queued = self._queued, None
        with suppress(KubeError):
            lease = await self._get(metadata)
            if lease and (queue := _queue(lease["metadata"], self._time())).pop(self._holder, None):
                lease["metadata"]["annotations"][QUEUE] = json.dumps(queue)
                await self._kube.update(lease)

    async def _acquire(self, metadata: Json, operation: str, priority: Priority, attempt: int = 1) -> Json:
        lease = await self._get(metadata)
        found, spec = (lease["metadata"], lease.get("spec", {})) if lease else (metadata, {})
        # Leader election uses no queue: standbys need no fairness, and must not write for ever.
        queues = bool(metadata.get("ownerReferences"))
        if queues and not is_made_for(found, metadata["ownerReferences"][0]):
            raise LeaseBusy(f"the Lease {metadata['name']} exists and was not made by this operator")
        # Owners and labels are left to the cluster controller: admission could refuse them, and so stop every holder.
        made_for = {MADE_FOR: metadata["ownerReferences"][0]["name"]} if queues else {}
        annotations, queue = found.get("annotations", {}) | made_for, _queue(found, self._time())
        old = queue.pop(self._holder, {"since": self._time(), "until": 0})
        entry = old | {"priority": priority, "operation": operation}
        ahead = [
            f"{queue[who]['operation']} by {who}"
            for who in sorted(queue, key=lambda who: _rank(queue[who]))
            if _rank(queue[who]) < _rank(entry)
        ]
        if self._is_taken(spec):
            ahead.insert(0, f"{annotations.get(OPERATION, 'work')} by {spec['holderIdentity']}")
        started = self._clock.monotonic()
        self._queued = (metadata, started) if queues else None
        if ahead:
            queue[self._holder] = entry | {"until": self._time() + self._seconds}
        else:
            annotations[OPERATION] = operation
            spec = self._renewal() | {
                "acquireTime": exact(self._clock.now()),
                "leaseDurationSeconds": math.ceil(self._seconds),
            }
        if not ahead or (queues and (entry != old or old["until"] < self._time() + self._seconds * 2 / 3)):
            found = found | {"annotations": annotations | {QUEUE: json.dumps(queue)}}
            body = {"apiVersion": api_version("Lease"), "kind": "Lease", "metadata": found, "spec": spec}
            try:
                await (self._kube.update if lease else self._kube.create)(body)
            except Conflict:
                if attempt == _ATTEMPTS:
                    raise LeaseBusy(f"the Lease {metadata['name']} keeps changing") from None
                # Someone else wrote first. Look again, so as to get a place and to say whom we wait for.
                return await self._acquire(metadata, operation, priority, attempt + 1)
        if ahead:
            raise LeaseBusy(f"waiting for {ahead[0][:500]}")
        self._deadline, self._queued = started + self._seconds * 2 / 3, None
        return body

    def _is_taken(self, spec: Json) -> bool:
        if spec != self._last_change[0]:
            self._last_change = (spec, self._clock.monotonic())
        expired = self._clock.monotonic() - self._last_change[1] >= spec.get("leaseDurationSeconds", self._seconds)
        # Our own name there is a container that was killed, and this is its successor.
        return spec.get("holderIdentity", "") not in ("", self._holder) and not expired

    async def _keep_renewing(self, acquired: Json, limit: asyncio.Timeout, yields_to: Priority | None) -> None:
        name = acquired["metadata"]["name"]
        while not limit.expired():
            await asyncio.sleep(self._seconds / 7)
            started = self._clock.monotonic()
            try:
                # One call that hangs must leave time for another.
                async with asyncio.timeout(self._seconds / 4):
                    lease = await self._rewrite(acquired, self._renewal())
            except (KubeError, TimeoutError):
                continue
            successor = lease and self._successor(lease, yields_to)
            if successor or not lease:
                self._loss = f"gave way to {successor}" if successor else f"the Lease {name} was taken away"
                self._deadline = 0
            elif self._clock.monotonic() < self._deadline:
                self._deadline = started + self._seconds * 2 / 3
            if not limit.expired():
                limit.reschedule(self._deadline)

    def _successor(self, lease: Json, yields_to: Priority | None) -> str:
        """The waiting operation that the holder must give way to, if there is one."""
        now = self._time()
        for entry in _queue(lease["metadata"], now).values():
            is_due = entry["priority"] == Priority.URGENT or now - entry["since"] > self._seconds
            if yields_to is not None and entry["priority"] >= yields_to and is_due:
                return str(entry["operation"][:500])
        return ""

    async def _rewrite(self, acquired: Json, change: Json) -> Json | None:
        """Changes the Lease if it is still ours, and from the same acquisition."""
        for _ in range(_ATTEMPTS):
            lease = await self._get(acquired["metadata"])
            keys = ("holderIdentity", "acquireTime")
            if not lease or any(lease.get("spec", {}).get(key) != acquired["spec"][key] for key in keys):
                return None
            with suppress(Conflict):  # someone joined the queue
                return await self._kube.update(lease | {"spec": lease["spec"] | change})
        raise Conflict(f"the Lease {acquired['metadata']['name']} keeps changing", 409)

    async def _get(self, metadata: Json) -> Json | None:
        return await self._kube.get("Lease", metadata["namespace"], metadata["name"])

    def _time(self) -> float:
        return self._clock.now().timestamp()

    def _renewal(self) -> Json:
        return {"holderIdentity": self._holder, "renewTime": exact(self._clock.now())}


def _queue(metadata: Json, now: float) -> Json:
    try:
        entries = _QUEUE.validate_json(metadata.get("annotations", {}).get(QUEUE, "{}"), strict=True)
    except ValidationError:  # edited by hand; those who wait will line up again
        return {}
    return {who: entry.model_dump() for who, entry in entries.items() if 0 < entry.until - now < _LONGEST_ENTRY}


def _rank(entry: Json) -> tuple[int, float]:
    return -entry["priority"], entry["since"]
