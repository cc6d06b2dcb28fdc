"""The next action in a restore of chosen keys. No I/O."""

from dataclasses import dataclass

from backup.catalog.points import parse_point
from backup.errors import BackupRefused
from backup.restore.plan import KeyCounts, RestorePlan, VerifyResult
from common.api.cluster import Cluster
from common.api.key_request import KIND, LONGEST, KeyRequest
from common.api.status import KeyRestoreStatus
from common.digest import digest
from common.errors import SpecError
from controllers.backup_schedule.jobs import steps

_DELETED = "It was interrupted, because the EtcdCluster was deleted"


@dataclass(frozen=True)
class CleanUp:
    """Delete the Job and the plan of a restore that has ended."""


@dataclass(frozen=True)
class Take:
    restore: KeyRestoreStatus
    point: str


@dataclass(frozen=True)
class Wait:
    why: str


@dataclass(frozen=True)
class Fail:
    restore: KeyRestoreStatus
    why: str


@dataclass(frozen=True)
class Run:
    restore: KeyRestoreStatus


Action = CleanUp | Take | Wait | Fail | Run


def next_action(
    cluster: Cluster, interrupted: KeyRestoreStatus | None = None, may_have_objects: bool = False
) -> Action | None:
    """`interrupted` is a restore that an earlier EtcdCluster of this name left unfinished."""
    restore = cluster.status.restore_keys
    record = cluster.status.record
    # It does not go on: any time may have passed, and it would put back what clients have deleted since.
    if interrupted and interrupted.epoch == record.epoch:
        return Fail(interrupted, f"{_DELETED}. To finish it, request it again with another id.")
    if interrupted:
        return Fail(interrupted.model_copy(update={"undo": ""}), f"{_DELETED}, and this one has other data.")
    if restore and not restore.is_open and may_have_objects:
        return CleanUp()
    if not (restore and restore.is_open):
        request = cluster.open_request(KIND)
        # Without an epoch, the record may be yet to come from the volumes, and it may know the request.
        return _take(request, record.epoch) if record.epoch and request else None
    if digest(cluster.annotation(KIND)) != restore.id:
        return Fail(restore, "It was cancelled, because the annotation was removed or replaced.")
    if record.epoch != restore.epoch or record.swap:
        return Fail(restore, "It was given up, because the whole cluster is being restored.")
    if record.standby:
        return Fail(restore, "It was given up, because this cluster is a standby. Ask at the site that serves.")
    if cluster.spec.paused or record.asleep:
        return Wait("Waiting until spec.paused is unset." if cluster.spec.paused else "The cluster hibernates.")
    if not record.requests.has(KIND, restore.request):  # status alone would not outlive the EtcdCluster
        return Wait("Waiting for the cluster controller to record the request.")
    if restore.phase == "Preparing" and not (cluster.status.ready and record.has_data):
        return Wait("Waiting for the cluster to have a quorum.")
    return Run(restore)


def _take(request: str, epoch: str) -> Take | Fail:
    restore = KeyRestoreStatus(request=request[:LONGEST], id=digest(request), epoch=epoch, phase="Preparing")
    try:
        point = KeyRequest.parse(request).point
        if parse_point(point) == "survivor":
            return Fail(restore, "survivor is no point to restore keys from")
    except (BackupRefused, SpecError) as error:
        return Fail(restore, str(error))
    return Take(restore, point)


@dataclass(frozen=True)
class Destination:
    """What a quorum of the members says."""

    cluster_id: int
    is_full: bool = False
    """The NOSPACE alarm is raised."""
    room: int | None = None
    """The bytes that are left under the quota, if that is known."""


@dataclass(frozen=True)
class Progress:
    """A restore that runs."""

    restore: KeyRestoreStatus
    secret: str
    """The name of its plan's Secret."""
    plan: RestorePlan | None = None
    destination: Destination | None = None
    """It is asked for only while there is no plan, and is None without a quorum."""
    job: steps.JobState | None = None
    counts: KeyCounts | None = None
    """What the running Job has last logged."""


@dataclass(frozen=True)
class MakePlan:
    """Find the point, and then store the present as the undo."""

    destination: Destination


@dataclass(frozen=True)
class Begin:
    """Status names the undo before any key is written."""

    undo: str


@dataclass(frozen=True)
class Succeed:
    counts: KeyCounts
    caveat: str


@dataclass(frozen=True)
class EndInFailure:
    why: str
    counts: KeyCounts
    may_have_written: bool


RunAction = MakePlan | Begin | steps.AwaitJob | steps.RetryJob | Succeed | EndInFailure


def next_step(progress: Progress) -> RunAction | steps.Step:
    plan = progress.plan
    if not (plan and plan.target):
        return _make_plan(progress)
    if progress.restore.phase == "Preparing":
        return Begin(plan.target.undo)
    # A Job that is replaced may have written, which the next one must know.
    retry = plan.model_copy(update={"target": plan.target.model_copy(update={"is_retry": True})})
    step = steps.follow(plan, progress.job)
    match step:
        case steps.AwaitJob() if progress.counts:
            return steps.AwaitJob("Writing the keys.")
        case steps.AwaitJob():
            return steps.AwaitJob(f"Reading the point: {step.why.rstrip('.')}.")
        case steps.StartJob() if progress.restore.total and not plan.target.is_retry:
            return steps.RestartJob(retry)  # an earlier Job was deleted, or had another image or template
        case steps.RestartJob():
            return steps.RestartJob(retry)
        case steps.RetryJob():
            return steps.RetryJob(retry, step.why)
        case VerifyResult() if step.error:
            counts = step.counts or KeyCounts()
            writes = counts.put + counts.deleted if counts.is_complete else progress.restore.total + counts.total
            return EndInFailure(step.error, counts, may_have_written=plan.target.is_retry or writes > 0)
        case VerifyResult():
            return Succeed(step.counts or KeyCounts(), plan.caveat)
    return step


def _make_plan(progress: Progress) -> MakePlan | steps.Fail:
    if progress.restore.phase == "Restoring":  # `latest` may mean something else by now
        return steps.Fail(f"its plan, the Secret {progress.secret}, was deleted or edited")
    if not progress.destination:
        return steps.Fail("no member has a quorum", final=False)
    if progress.destination.is_full:
        return steps.Fail("etcd refuses writes, because it has reached its quota; see SpaceAvailable")
    return MakePlan(progress.destination)
