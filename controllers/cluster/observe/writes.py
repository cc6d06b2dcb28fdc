"""The writes that a pass has to make, and what became of the last one to each object.

An object is compared with what the API server made of our last write, which spares us its defaults and its webhooks.
A write that is refused holds up that object alone, and is tried again with backoff.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from pydantic_core import to_json

from common.api.model import Json
from common.backoff import Backoff
from common.kube.errors import InvalidObject, KubeError, StaleObject
from common.ports import Clock
from controllers.cluster.plan.state import Blocker

Write = Callable[[], Awaitable[Json | None]]

_SOURCES = {"StatefulSet": "spec.podTemplate or spec.storage", "Service": "spec.serviceTemplate"}
_SOURCES |= {"PodDisruptionBudget": "spec.podDisruptionBudgetTemplate"}
# A restore that the PVCs do not know of would run again if the EtcdCluster were made anew over them.
_NEEDED_BY_A_RESTORE = ("write ConfigMap", "update PersistentVolumeClaim")


@dataclass(frozen=True)
class Outcome:
    fingerprint: int | None = None
    blocker: Blocker | None = None
    backoff: Backoff = field(default_factory=lambda: Backoff(1, 30))


class Outcomes(dict[str, Outcome]):
    """By verb, kind and name. They are kept between passes."""


@dataclass
class Writes:
    clock: Clock
    outcomes: Outcomes = field(default_factory=Outcomes)
    calls: list[tuple[str, Write]] = field(default_factory=list)
    """Each with the kind that it writes."""
    blockers: list[Blocker] = field(default_factory=list)
    foreign_object: str = ""
    stuck_template: str = ""
    has_old_gate_image: bool = False

    def want(self, wanted: Json, found: Json | None, write: Write, verb: str = "update") -> bool:
        """Lists the write if it is due. False while it is refused."""
        kind = (found or wanted)["kind"]
        name = (found or wanted)["metadata"]["name"]
        what = f"{verb} {kind} {name}"
        last = self.outcomes.get(what, Outcome())
        if changed := last.fingerprint != _fingerprint(wanted, found):
            last = Outcome()
        if last.blocker:
            self.blockers.append(last.blocker)
        if changed or (last.blocker and not last.backoff.remaining(self.clock)):
            self.calls.append((kind, partial(self._attempt, what, kind, wanted, found, write, last.backoff)))
        return not last.blocker

    def note_written(self, wanted: Json, reply: Json) -> None:
        """For an object that was written by other means, so that it is not written again."""
        self.outcomes[f"write {wanted['kind']} {wanted['metadata']['name']}"] = Outcome(_fingerprint(wanted, reply))

    async def _attempt(
        self, what: str, kind: str, wanted: Json, found: Json | None, write: Write, backoff: Backoff
    ) -> Json | None:
        try:
            reply = await write()
        except StaleObject:
            raise
        except KubeError as error:
            backoff.fail(self.clock)
            self.outcomes[what] = Outcome(_fingerprint(wanted, found), _explain(what, kind, error), backoff)
            return found
        self.outcomes.pop(what, None)
        if reply:
            self.outcomes[what] = Outcome(_fingerprint(wanted, reply))
        return reply


def _explain(what: str, kind: str, error: KubeError) -> Blocker:
    if kind in _SOURCES and isinstance(error, InvalidObject):
        return Blocker("InvalidSpec", f"{_SOURCES[kind]}: {error}.")
    message = f"The operator cannot {what}, and keeps trying. {error}."
    return Blocker("ObjectRefused", message, "restores" if what.startswith(_NEEDED_BY_A_RESTORE) else "")


def _fingerprint(wanted: Json, found: Json | None) -> int:
    """Changes when we want something else, or someone has edited the object."""
    if found is None:
        return hash(to_json(wanted))
    metadata = [found["metadata"].get(key) for key in ("uid", "labels", "ownerReferences", "deletionTimestamp")]
    contents = [found["metadata"].get("annotations"), found.get("spec"), found.get("data")]
    return hash(to_json([wanted, metadata, found["kind"] == "Lease" or contents]))
