"""What the loop reports: status.prepared and RestorePrepared."""

from datetime import datetime

from backup.errors import NoBackup
from backup.restore.plan import RestorePlan
from common.api.cluster import Cluster
from common.api.model import Json
from common.api.record import Restore
from common.api.status import Prepared, Status
from common.errors import PermanentError
from common.kube.report import ConditionUpdate, Owner
from controllers.backup_schedule.restore.plan import ObservedState

PREPARED = "RestorePrepared"
OWNER = Owner("restore", ("prepared",), (PREPARED,))


def unprepared(reason: str, message: str) -> ConditionUpdate:
    return ConditionUpdate(PREPARED, False, reason, message, warning=reason == "Retrying")


def refusal(cluster: Cluster, restore: Restore, error: PermanentError) -> ConditionUpdate:
    """Where the spec allows an empty start, the cluster controller gives the one warning."""
    source = cluster.spec.bootstrap_restore
    allowed = restore.bootstrap and isinstance(error, NoBackup) and source and source.if_missing == "Empty"
    return ConditionUpdate(PREPARED, False, "Refused", str(error), warning=not allowed)


def verified(restore: Restore, plan: RestorePlan) -> ConditionUpdate:
    message = f"{restore.request or restore.point} is verified: {plan.backup}, at revision {plan.revision}."
    return ConditionUpdate(PREPARED, True, "Proven", message)


def answer(observed: ObservedState, plan: RestorePlan, safety_backup: str, safety_time: datetime | None) -> Status:
    prepared = Prepared(
        id=observed.restore.id,
        epoch=observed.epoch,
        backup=plan.backup,
        lineage=plan.lineage,
        revision=plan.revision,
        time=plan.time,
        caveat=plan.caveat,
        checksum=plan.checksum,
        safety_backup=safety_backup,
        safety_time=safety_time,
        safety_round=observed.restore.safety_round,
    )
    return Status(prepared=prepared)


def refused(restore: Restore, epoch: str, error: PermanentError) -> Status:
    missing = isinstance(error, NoBackup)
    return Status(prepared=Prepared(id=restore.id, epoch=epoch, error=str(error)[:1000], missing=missing))


def debug_fields(observed: ObservedState) -> Json:
    """For the debug log. The plan itself holds keys and signed URLs."""
    plan = observed.plan
    return {"point": observed.restore.point, "backup": plan and plan.backup, "verified": bool(plan and plan.checksum)}
