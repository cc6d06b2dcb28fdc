"""The writes that a pass has to make, and what became of the last one to each object.

An object is compared with what the API server made of our last write, which spares us its defaults and its webhooks.
A write that is refused holds up that object alone, and is tried again with backoff.
"""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from common.cluster import digest
from common.kube import KubeError
from common.model import Json
from controllers.cluster.picture import Refusal

Write = Callable[[], Awaitable[Json | None]]

_LONGEST_PAUSE = 30
_SOURCES = {"StatefulSet": "spec.podTemplate or spec.storage", "Service": "spec.serviceTemplate"}
_SOURCES |= {"PodDisruptionBudget": "spec.podDisruptionBudgetTemplate"}
# A restore that the claims do not know of would run again if the EtcdCluster were made anew over them.
_NEEDED_BY_A_RESTORE = ("ConfigMap", "PersistentVolumeClaim")


@dataclass(frozen=True)
class Outcome:
    fingerprint: str = ""
    refusal: Refusal | None = None
    pause: float = 0.5
    retry_time: float = math.inf


@dataclass
class Repairs:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """Kept between passes."""
    calls: list[tuple[str, Write]] = field(default_factory=list)
    """Each with the kind that it writes."""
    refusals: list[Refusal] = field(default_factory=list)
    foreign_object: str = ""
    standing_template: str = ""

    def want(self, wanted: Json, found: Json | None, write: Write, verb: str = "update") -> bool:
        """Lists the write if it is due. False while it is refused."""
        kind, name = (found or wanted)["kind"], (found or wanted)["metadata"]["name"]
        what = f"{verb} {kind} {name}"
        last = self.outcomes.get(what, Outcome())
        if last.fingerprint != _fingerprint(wanted, found):
            last = Outcome(retry_time=0)
        if last.refusal:
            self.refusals.append(last.refusal)
        if time.monotonic() >= last.retry_time:
            self.calls.append((kind, partial(self._attempt, what, kind, wanted, found, write, last.pause)))
        return not last.refusal

    async def _attempt(
        self, what: str, kind: str, wanted: Json, found: Json | None, write: Write, pause: float
    ) -> Json | None:
        try:
            reply = await write()
        except KubeError as error:
            if error.status in (404, 409):  # the picture was stale
                raise
            pause, refusal = min(2 * pause, _LONGEST_PAUSE), _explain(what, kind, error)
            self.outcomes[what] = Outcome(_fingerprint(wanted, found), refusal, pause, time.monotonic() + pause)
            return found
        self.outcomes.pop(what, None)
        if reply:
            self.outcomes[what] = Outcome(_fingerprint(wanted, reply))
        return reply


def _explain(what: str, kind: str, error: KubeError) -> Refusal:
    if kind in _SOURCES and (error.status in (400, 422) or "failed to create typed patch" in str(error)):
        return Refusal("InvalidSpec", f"{_SOURCES[kind]}: {error}.")
    message = f"The operator cannot {what}, and keeps trying. {error}."
    return Refusal("ObjectRefused", message, "restores" if kind in _NEEDED_BY_A_RESTORE else "")


def _fingerprint(wanted: Json, found: Json | None) -> str:
    """Changes when we want something else, or someone has edited the object."""
    if found is None:
        return digest(wanted)
    metadata = [found["metadata"].get(key) for key in ("uid", "labels", "ownerReferences", "deletionTimestamp")]
    contents = [found["metadata"].get("annotations"), found.get("spec"), found.get("data")]
    return digest([wanted, metadata, found["kind"] == "Lease" or contents])
