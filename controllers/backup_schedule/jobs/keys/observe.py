"""Finds a key restore that status has lost. Status ends with its EtcdCluster, and the plan's Secret does not."""

from backup.errors import BackupRefused
from common.api.key_request import LONGEST
from common.api.status import KeyRestoreStatus
from common.digest import digest
from controllers.backup_schedule.jobs.runner import VerifyJob
from controllers.runtime.context import Context

_NONE_LEFT = "no plan was left behind"
_LONGEST_NAME = 100  # a tenant can edit the plan, and its texts go into status


async def interrupted(ctx: Context, job: VerifyJob) -> KeyRestoreStatus | None:
    status = ctx.cluster.status
    if status.restore_keys or not status.record.epoch or ctx.notes.get(_NONE_LEFT):
        return None
    try:
        plan = await job.plan()
    except BackupRefused:  # someone else's Secret has that name
        plan = None
    if not (plan and plan.target):
        ctx.notes[_NONE_LEFT] = True
        return None
    request = plan.target.request[:LONGEST]
    return KeyRestoreStatus(
        request=request,
        id=digest(request),
        epoch=plan.target.epoch[:_LONGEST_NAME],
        phase="Restoring",
        undo=plan.target.found.backup[:_LONGEST_NAME],
    )
