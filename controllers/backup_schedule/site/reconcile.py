"""One pass: list the turns, write what is due, and report."""

from dataclasses import dataclass, field

from backup.errors import BackupError
from common.backoff import Backoff
from common.errors import SpecError
from controllers.backup_schedule.site import plan, status
from controllers.backup_schedule.site.act import act
from controllers.backup_schedule.site.observe import newest_start, observe
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop

_MAX_ACTIONS = 8
_MOVING = 0.5
_SHARED = 10
_ALONE = 60
"""Seconds between two listings: in a handover, if the folder is known to be shared, and otherwise."""
_OUTLOOK = 30


@dataclass
class _Memory:
    """Any change to the cluster starts a pass, and few of them are a reason to ask the stores again."""

    subject: object = None
    next_listing: float = 0
    outlook: status.Outlook | None = None
    next_outlook: float = 0
    refusals: Backoff = field(default_factory=lambda: Backoff(_MOVING, _SHARED, factor=1.3))


async def reconcile(ctx: Context) -> float | None:
    cluster = ctx.cluster
    record = cluster.status.record
    if not record.serial:  # status is new or lost, and says nothing yet
        return UNTIL_CHANGED
    if not cluster.spec.backup or record.unmanaged or not (record.epoch or record.standby):
        await status.report_unconfigured(ctx)
        return UNTIL_CHANGED
    memory = ctx.state(_Memory)
    subject = (cluster.generation, record.epoch, record.standby, record.standby and cluster.status.replicas)
    if subject != memory.subject or ctx.clock.monotonic() >= memory.next_listing:
        try:
            pause = await _advance(ctx, memory)
        except (SpecError, BackupError) as error:
            await status.report_failure(ctx, str(error))
            pause = 2 if record.standby or cluster.spec.standby else _SHARED
        memory.subject = subject
        memory.next_listing = ctx.clock.monotonic() + pause
    return memory.next_listing - ctx.clock.monotonic()


async def _advance(ctx: Context, memory: _Memory) -> float:
    """Returns the seconds until the next listing."""
    for _ in range(_MAX_ACTIONS):
        observed = await observe(ctx)
        action = plan.plan(observed)
        ctx.explain(action, observed.debug_fields)
        if not isinstance(action, plan.Put | plan.Spread) or ctx.cluster.spec.paused:
            break
        await act(ctx, observed, action)
    await status.report(ctx, observed, action, await _outlook(ctx, memory, observed))
    memory.refusals.reset_on_change(observed.catalog_error)
    if observed.catalog_error:  # each try lists the whole folder
        return memory.refusals.fail(ctx.clock)
    if action or (observed.standby and observed.standby.candidacy):
        return _MOVING
    spec = ctx.cluster.spec
    is_shared = observed.standby or spec.standby or observed.turns.objects or (spec.backup and spec.backup.folder)
    return _SHARED if is_shared else _ALONE


async def _outlook(ctx: Context, memory: _Memory, observed: plan.ObservedState) -> status.Outlook | None:
    if not observed.standby:
        memory.outlook = None
    elif observed.start:
        memory.outlook = status.Outlook(observed.start)
    elif not memory.outlook or (ctx.clock.monotonic() >= memory.next_outlook and not plan.grant(observed)):
        try:
            memory.outlook = status.Outlook(await newest_start(ctx, observed.turns))
        except BackupError as error:
            memory.outlook = status.Outlook(error=str(error))
        memory.next_outlook = ctx.clock.monotonic() + (_OUTLOOK if memory.outlook.start else _SHARED / 2)
    return memory.outlook


LOOP = Loop(status.OWNER, reconcile)
