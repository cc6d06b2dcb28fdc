"""What the loop reports: status.restoreKeys, and an Event at the start and the end."""

from contextlib import suppress
from typing import Any

from backup.restore.plan import KeyCounts
from common.api.key_request import KeyRequest
from common.api.model import Json
from common.api.status import KeyRestoreStatus, Status
from common.errors import SpecError
from common.kube.report import Owner
from controllers.runtime.context import Context

OWNER = Owner("restore-keys", ("restoreKeys",))
_LONGEST_CAUSE = 1700  # leaves room for the undo
_LEASED = "because they have or had a lease, as locks do; to write those too, request it again with leased."


def current(ctx: Context) -> KeyRestoreStatus:
    assert ctx.cluster.status.restore_keys
    return ctx.cluster.status.restore_keys


async def update(ctx: Context, message: str, counts: KeyCounts | None = None, **changes: Any) -> None:
    await _report(ctx, current(ctx), message, counts, changes)


async def _report(
    ctx: Context, restore: KeyRestoreStatus, message: str, counts: KeyCounts | None, changes: Json
) -> None:
    """An attempt counts from 0 again, and status keeps the furthest."""
    if counts and counts.revision and counts.put + counts.deleted >= restore.put + restore.deleted:
        changes |= counts.for_status()
    await ctx.report(Status(restore_keys=restore.model_copy(update={"message": message[:2000], **changes})))


async def succeed(ctx: Context, counts: KeyCounts, caveat: str) -> None:
    left = ", ".join(counts.examples) + " and more" * (counts.conflicts > len(counts.examples))
    spared = counts.conflicts + counts.expired + counts.leased
    sentences = (
        f"Put {counts.put} and deleted {counts.deleted} keys, as they were at revision {counts.revision}.",
        not counts.total + counts.unchanged + spared and "No key matches the choice.",
        counts.conflicts and f"Clients changed {counts.conflicts} keys meanwhile, which were left alone: {left}.",
        counts.expired and f"{counts.expired} keys were left out, because their leases have ended.",
        counts.leased and f"{counts.leased} keys were left alone, {_LEASED}",
        caveat,
    )
    message = " ".join(sentence for sentence in sentences if isinstance(sentence, str) and sentence)[:_LONGEST_CAUSE]
    if counts.put + counts.deleted:
        message += f" {_undo(current(ctx))}"
    await update(ctx, message, None, phase="Succeeded", **counts.for_status())
    await ctx.event("KeysRestored", message, warning=bool(counts.conflicts))


async def fail(
    ctx: Context, restore: KeyRestoreStatus, why: str, counts: KeyCounts | None = None, may_have_written: bool = True
) -> None:
    partly = may_have_written and restore.phase == "Restoring"
    outcome = f"Some keys may have been written. {_undo(restore)}" if partly else "No key was written."
    message = f"{why[:_LONGEST_CAUSE].rstrip('.')}. {outcome}".rstrip()
    await _report(ctx, restore, message, counts, {"phase": "Failed"})
    await ctx.event("KeyRestoreFailed", message, warning=True)


def _undo(restore: KeyRestoreStatus) -> str:
    if not restore.undo:
        return ""
    words = [f"To undo it, and any later write to them, restore the same keys from {restore.undo}"]
    with suppress(SpecError):  # someone may have edited status or the plan
        request = KeyRequest.parse(restore.request)
        if request.leased:
            words.append("with leased")
        if request.only_missing:
            words.append("without onlyMissing")
        if request.unchanged_since:
            words.append("without unchangedSince")
    return ", ".join(words) + "."
