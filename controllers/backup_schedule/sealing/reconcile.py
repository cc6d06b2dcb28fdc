"""One pass: one attempt at the seal, under the maintenance Lease."""

from dataclasses import dataclass, field

from backup.capture.snapshot import DEADLINE
from backup.errors import BackupError
from common.api.status import Sealed, Status
from common.backoff import Backoff
from common.errors import SpecError
from common.etcd.errors import EtcdError
from common.kube.errors import Conflict
from common.kube.lease import Priority
from common.kube.report import Owner
from controllers.backup_schedule.sealing import act, plan
from controllers.backup_schedule.source import locator
from controllers.runtime.context import UNTIL_CHANGED, Context, Loop

OWNER = Owner("seal", ("sealed",))


@dataclass
class _Memory:
    backoff: Backoff = field(default_factory=lambda: Backoff(0.5, 10))


async def reconcile(ctx: Context) -> float | None:
    asked = plan.open_request(ctx.cluster)
    if not asked:
        return UNTIL_CHANGED
    backoff = ctx.state(_Memory).backoff
    backoff.reset_on_change(asked.id, ctx.cluster.status.ready)
    if backoff.remaining(ctx.clock):
        return backoff.remaining(ctx.clock)
    try:
        if asked.cause == "takeover":
            await act.stop_writes(ctx)
        async with ctx.maintenance("archiving the last writes", Priority.URGENT):
            if ctx.cluster.status.record.seal != asked:
                raise Conflict("the members go on", 409)  # this ends the pass quietly
            seal = await act.attempt(ctx, await locator(ctx).own(), asked.id)
            await ctx.report(
                Status(sealed=Sealed(id=asked.id, point=seal.point, timeline=ctx.cluster.status.backup.timeline))
            )
    except (BackupError, EtcdError, SpecError) as error:
        if backoff.failures + 1 >= plan.ATTEMPTS:
            await ctx.report(Status(sealed=Sealed(id=asked.id, error=f"{str(error)[:600].rstrip('.')}.")))
        return backoff.fail(ctx.clock)
    await ctx.event("Sealed", f"The members take no more writes. {seal.point} has them all, up to {seal.revision}.")
    return UNTIL_CHANGED


LOOP = Loop(OWNER, reconcile, DEADLINE + 600)
