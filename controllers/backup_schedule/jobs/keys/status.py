"""What the loop reports: status.restoreKeys, and an Event at the start and the end."""

from contextlib import suppress
from typing import Any

from backup.restore.plan import KeyCounts
from common.api.key_request import KeyRequest
from common.api.model import Json
from common.api.status import KeyRestoreStatus, Status
from common.errors import SpecError
from common.kube.report import Owner
from controllers.backup_schedule.jobs.keys.observe import current
from controllers.runtime.context import Context

OWNER = Owner("restore-keys", ("restoreKeys",))
_LONGEST_CAUSE = 1700  # leaves room for the undo
_LEASED = "because they have or had a lease, as locks do; to write those too, request it again with leased."


async def report_taken(ctx: Context, restore: KeyRestoreStatus, point: str) -> None:
    await ctx.report(Status(restore_keys=restore))
    await ctx.event("KeyRestoreRequested", f"Restoring keys from {point!r} was requested.")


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
    sentences = [f"Put {counts.put} and deleted {counts.deleted} keys, as they were at revision {counts.revision}."]
    if not counts.total + counts.unchanged + counts.conflicts + counts.expired + counts.leased:
        sentences.append("No key matches the choice.")
    if counts.conflicts:
        left = ", ".join(counts.examples)
        if counts.conflicts > len(counts.examples):
            left += " and more"
        sentences.append(f"Clients changed {counts.conflicts} keys meanwhile, which were left alone: {left}.")
    if counts.expired:
        sentences.append(f"{counts.expired} keys were left out, because their leases have ended.")
    if counts.leased:
        sentences.append(f"{counts.leased} keys were left alone, {_LEASED}")
    if caveat:
        sentences.append(caveat)
    message = " ".join(sentences)[:_LONGEST_CAUSE]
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
