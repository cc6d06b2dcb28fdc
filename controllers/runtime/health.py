"""A loop whose passes keep failing cannot update its status, which would go stale. So the runtime reports that."""

from contextlib import suppress

from common.api.status import PASS_FAILED, Health, Status
from common.errors import OperatorError
from common.kube.lease import LeaseLost
from common.kube.report import ConditionUpdate, Owner, report
from controllers.runtime.context import Context, Loop


async def report_failure(loop: Loop, ctx: Context, error: Exception) -> None:
    # The text of an unforeseen error could hold a Secret's value.
    cause = str(error) if isinstance(error, OperatorError | LeaseLost) else type(error).__name__
    message = f"The operator's {loop.owner.name} loop keeps failing: {cause}. See the operator's log."
    owner = _owner(loop)
    with suppress(Exception):  # whatever fails the pass may fail this too, and it has been logged
        await ctx.refresh()
        update = ConditionUpdate(owner.conditions[0], False, PASS_FAILED, message, warning=True)
        ctx.cluster = await report(ctx.kube, ctx.cluster, owner, None, [update])
        if loop.live_conditions:
            unknown = (ConditionUpdate(type, None, PASS_FAILED, message) for type in loop.live_conditions)
            await ctx.report(Status(health=Health(state="Unknown", reason=PASS_FAILED)), *unknown)


async def clear_failure(loop: Loop, ctx: Context) -> None:
    owner = _owner(loop)
    ctx.cluster = await report(ctx.kube, ctx.cluster, owner, None, (), drop=owner.conditions)


def _owner(loop: Loop) -> Owner:
    return Owner(f"{loop.owner.name}-health", conditions=(f"{loop.owner.name.title()}Reconciled",))
