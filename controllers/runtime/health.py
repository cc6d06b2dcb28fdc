"""A loop whose passes keep failing reports nothing, and its last word would stand. So the runtime speaks for it."""

from contextlib import suppress

from common.errors import CallError, SpecError
from common.lease import LeaseLost
from common.report import Owner, Verdict, report
from controllers.runtime.context import Context, Loop

_REASON = "PassFailed"


async def report_failure(loop: Loop, context: Context, error: Exception) -> None:
    # The text of an unforeseen error could hold a Secret's value.
    cause = str(error) if isinstance(error, CallError | SpecError | LeaseLost) else type(error).__name__
    message = f"The operator's {loop.owner.name} loop keeps failing: {cause}. See the operator's log."
    owner = _owner(loop)
    with suppress(Exception):  # whatever fails the pass may fail this too, and it has been logged
        await context.look_again()
        verdict = Verdict(owner.conditions[0], False, _REASON, message, warning=True)
        context.cluster = await report(context.kube, context.cluster, owner, {}, [verdict])
        if loop.live_conditions:
            await context.report({}, *(Verdict(type, None, _REASON, message) for type in loop.live_conditions))


async def clear_failure(loop: Loop, context: Context) -> None:
    owner = _owner(loop)
    context.cluster = await report(context.kube, context.cluster, owner, {}, (), drop=owner.conditions)


def _owner(loop: Loop) -> Owner:
    return Owner(f"{loop.owner.name}-health", conditions=(f"{loop.owner.name.title()}Reconciled",))
