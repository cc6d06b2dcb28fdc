"""What the loop reports: status.prepared and RestorePrepared."""

from functools import partial

from backup.errors import ChoiceNeeded, NoBackup, SharedFolder
from backup.format.layout import Manifest
from backup.restore.plan import RestorePlan
from common.api.cluster import Cluster
from common.api.model import Json
from common.api.record import Restore
from common.api.status import Prepared, Status
from common.errors import PermanentError
from common.kube.report import ConditionUpdate, Owner
from controllers.backup_schedule.commands import bootstrap_command, restore_command
from controllers.backup_schedule.jobs.restore.plan import ObservedState
from controllers.runtime.context import Context

PREPARED = "RestorePrepared"
OWNER = Owner("restore", ("prepared",), (PREPARED,))


async def report_idle(ctx: Context) -> None:
    last = ctx.cluster.condition(PREPARED)
    if not ctx.cluster.status.record.restore:  # a bootstrap may have been withdrawn
        await ctx.report(Status(prepared=None), drop=(PREPARED,))
    elif last.reason == "Refused":
        await ctx.report(None, ConditionUpdate.repeating(last))
    elif last.reason:
        await ctx.report(None, unprepared("Idle", "No restore is being prepared."))


def unprepared(reason: str, message: str) -> ConditionUpdate:
    return ConditionUpdate(PREPARED, False, reason, message, warning=reason == "Retrying")


def refusal(cluster: Cluster, restore: Restore, error: PermanentError) -> ConditionUpdate:
    """Where the spec allows an empty start, the cluster controller gives the one warning."""
    source = cluster.spec.bootstrap_restore
    allowed = restore.bootstrap and isinstance(error, NoBackup) and source and source.if_missing == "Empty"
    return ConditionUpdate(PREPARED, False, "Refused", _explained(cluster, restore, error), warning=not allowed)


def verified(restore: Restore, plan: RestorePlan) -> ConditionUpdate:
    how = "is left to the members to verify" if plan.stand_in else "is verified"
    message = f"{restore.request or restore.point} {how}: {plan.backup}, at revision {plan.revision}."
    return ConditionUpdate(PREPARED, True, "Proven", message)


def answer(observed: ObservedState, plan: RestorePlan, safety: Manifest | None) -> Status:
    facts = {"backup", "folder", "timeline", "revision", "highest_revision", "time", "caveat", "checksum"}
    prepared = Prepared(
        id=observed.restore.id,
        epoch=observed.epoch,
        safety_backup=safety.name if safety else "",
        safety_revision=safety.revision if safety else 0,
        size=max(plan.size, plan.verified_size),
        **plan.model_dump(include=facts),
    )
    return Status(prepared=prepared)


def refused(cluster: Cluster, restore: Restore, error: PermanentError) -> Status:
    prepared = Prepared(
        id=restore.id,
        epoch=cluster.status.record.epoch,
        error=_explained(cluster, restore, error)[:1000],
        missing=isinstance(error, NoBackup),
        shared=isinstance(error, SharedFolder),
        needs_choice=isinstance(error, ChoiceNeeded),
    )
    return Status(prepared=prepared)


def _explained(cluster: Cluster, restore: Restore, error: PermanentError) -> str:
    if not isinstance(error, ChoiceNeeded):
        return str(error)
    return error.explained(partial(bootstrap_command if restore.bootstrap else restore_command, cluster))


def debug_fields(observed: ObservedState) -> Json:
    """For the debug log. The plan itself holds keys and signed URLs."""
    plan = observed.plan
    return {"point": observed.restore.point, "backup": plan and plan.backup, "verified": bool(plan and plan.checksum)}
