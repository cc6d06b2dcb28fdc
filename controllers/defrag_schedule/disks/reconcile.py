"""The end of a pass of the defrag loop: sample, plan, move leadership, report."""

from common.etcd.errors import EtcdError
from controllers.defrag_schedule import observe as members
from controllers.defrag_schedule.disks import status
from controllers.defrag_schedule.disks.observe import observe, sample
from controllers.defrag_schedule.disks.plan import plan
from controllers.runtime.context import Context


async def look_after_disks(ctx: Context, seen: members.Observation) -> None:
    if ctx.cluster.status.record.unmanaged:  # the port of their metrics is not known
        return
    status.leader_changes.add(ctx.cluster, await sample(ctx, seen))
    observed = observe(ctx, seen)
    await status.report(ctx, observed)
    if action := plan(observed):
        async with ctx.maintenance(f"moving leadership off {action.leader}"):
            await _move_leader(ctx)


async def _move_leader(ctx: Context) -> None:
    seen = await members.observe(ctx)
    observed = observe(ctx, seen)
    action = plan(observed)
    if not action:
        return
    # First, because a move that fails or whose caller dies has cost writes too.
    await status.report_move(ctx, observed)
    successor = next(member for member in observed.members if member.name == action.successor)
    ctx.check()
    try:
        await seen.client(action.leader).move_leader(int(successor.id, 16))
    except EtcdError as error:
        await ctx.event("LeadFailed", f"{action.why} etcd has not confirmed that: {error}", warning=True)
        return
    await ctx.event("Lead", action.why)
