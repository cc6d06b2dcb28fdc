"""One pass: observe, decide, act, report."""

import time
from contextlib import suppress

from common.errors import CallError
from common.kube import KubeError
from common.lease import LeaseBusy
from common.names import SERVING
from common.status import CHANGING
from controllers.cluster import repeats, signals, status, turns
from controllers.cluster.act import act, unstick
from controllers.cluster.mend import retain_claims
from controllers.cluster.observe import Observation, observe
from controllers.cluster.plan import decide
from controllers.cluster.steps import Mend, Save, Step, Wait
from controllers.runtime.context import Context

_WAITING, _WATCHING = 3.0, 0.2
_BOOKKEEPING_LIMIT = 8
_DEFRAG_GRACE = 20
_UNWATCHED = ("InvalidSpec", "BadCertificate", "LoginRefused", "ForeignObject", "ObjectRefused")
"""Waits that a Secret, a quota or another's object can end."""


async def reconcile(context: Context) -> float | None:
    (seen, step), failed = await _look(context), False
    try:
        if await retain_claims(context, seen.inventory):
            seen, step = await _look(context)
        # Bookkeeping is no change to the cluster, so status does not flicker for it.
        for _ in range(_BOOKKEEPING_LIMIT):
            if not (isinstance(step, Mend | Save) and not step.why):
                break
            await act(context, seen, step)
            await context.look_again(keep=context.reads)
            seen, step = await _look(context)
        if step and step.lease is not None:
            async with context.maintenance(step.why.rstrip("."), step.lease):
                seen, step = await _look(context)
                await _take(context, seen, step)
        else:
            await _take(context, seen, step)
    except (LeaseBusy, CallError) as error:
        if isinstance(error, KubeError) and error.status in (404, 409):
            raise  # the picture was stale
        context.forget_all()
        reason = "ObjectRefused" if isinstance(error, KubeError) and error.refused else CHANGING
        step, failed = Wait(f"{step.why if step else ''} Not yet: {error}".strip(), reason), True

    picture = seen.picture
    await context.report(
        status.fields(context.cluster, picture, step), *status.verdicts(context.cluster, seen.goal, picture, step)
    )
    await signals.publish(context, seen)
    await _readmit(context, seen)
    await unstick(seen)
    if step is None:
        await turns.give_back(context)
    elif not isinstance(step, Wait):
        return 0 if step.why else _WATCHING
    elif step.reason in _UNWATCHED:
        context.forget_all(but=context.watched)
        return _WAITING
    elif failed:
        return _pace(context, step)
    # While nothing runs there is nobody to ask, and the watches tell of all else.
    if not any(probe.pod.get("status", {}).get("podIP") for probe in seen.probes.values()):
        return None
    return _pace(context, step) if step and step.reason != "Paused" else context.until_poll


async def _look(context: Context) -> tuple[Observation, Step | None]:
    seen = await observe(context)
    step = decide(seen.goal, seen.picture)
    return seen, repeats.held_back(context, seen.picture, step) or step


async def _take(context: Context, seen: Observation, step: Step | None) -> None:
    if step is None or isinstance(step, Wait) or (step.rolls and not turns.take(context)):
        return
    await act(context, seen, step)
    repeats.note(context, seen.picture, step)
    if isinstance(step, Save) and step.why:
        await context.event(step.reason, step.why, step.warning)
    elif step.why:
        await context.event(type(step).__name__, step.why)


def _pace(context: Context, wait: Wait) -> float:
    """Looks often while a wait is new, and ever less often while it stays the same."""
    same, delay = context.notes.get("wait", (None, 0.0))
    delay = min(delay * 1.07, _WAITING) if same == wait else _WATCHING
    context.notes["wait"] = (wait, delay)
    return delay if wait.reason in (CHANGING, "NoQuorum") else _WAITING


async def _readmit(context: Context, seen: Observation) -> None:
    """Puts back into the Service a member that a defrag controller took out before it died."""
    pods = [probe.pod for probe in seen.probes.values() if probe.pod["metadata"]["labels"].get(SERVING) != "true"]
    # While it is a defrag's own doing, we would only hold up the next member's turn.
    out = [pod["metadata"]["uid"] for pod in pods]
    before, since = context.notes.get("out of service", ([], 0.0))
    context.notes["out of service"] = (out, since := since if before == out else time.monotonic())
    if pods and time.monotonic() - since > _DEFRAG_GRACE:
        with suppress(LeaseBusy):
            async with context.maintenance("Returning a member to the Service"):
                for pod in pods:
                    await context.kube.patch(pod, {"metadata": {"labels": {SERVING: "true"}}})
