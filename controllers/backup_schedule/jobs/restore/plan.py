"""The next action in the preparation of a restore. No I/O.

The point is fixed in a RestorePlan, a Job verifies it, a safety backup is taken, and status.prepared gives the answer.
The cluster controller stops no member before that answer. A standby mostly does without the Job: see `needs_job`.
"""

from dataclasses import dataclass
from datetime import datetime

from backup.catalog.restore_point import RestorePoint
from backup.restore.plan import RestorePlan, VerifyResult
from common.api.cluster import Cluster
from common.api.record import SKIP_SAFETY_BACKUP, Restore
from common.api.status import Prepared
from controllers.backup_schedule.jobs import steps

MAX_ATTEMPTS = 3
"""After this many attempts, a restore of a cluster that is down stops waiting for its members."""
_RESIGN_AFTER = 300  # a URL dies with the temporary credentials that signed it


@dataclass(frozen=True)
class ObservedState:
    now: datetime
    restore: Restore
    epoch: str
    answer: Prepared | None = None
    """What status.prepared says about this restore."""
    plan: RestorePlan | None = None
    job: steps.JobState | None = None
    has_warned: bool = False
    """An Event has said that this restore has no safety backup. A standby needs none."""


@dataclass(frozen=True)
class SignPlan:
    """Give the plan new presigned URLs."""

    plan: RestorePlan


@dataclass(frozen=True)
class AnnounceChecksum:
    """A plan that was lost and made again gives another checksum than the one that some gates have built from.

    All members must have the same data, so the cluster controller first has to make every gate start again.
    """

    checksum: str


@dataclass(frozen=True)
class SaveVerified:
    plan: RestorePlan


@dataclass(frozen=True)
class ReportVerified:
    """The members are held already, so only the condition is left to set."""

    plan: RestorePlan


@dataclass(frozen=True)
class WarnOfNoSafetyBackup:
    why: str


@dataclass(frozen=True)
class Answer:
    """Write status.prepared for a restore that needs no safety backup."""

    plan: RestorePlan


@dataclass(frozen=True)
class BackUpAndAnswer:
    """Take the safety backup, and write status.prepared."""

    plan: RestorePlan


Action = (
    steps.MakePlan
    | steps.AwaitJob
    | steps.RetryJob
    | SignPlan
    | AnnounceChecksum
    | SaveVerified
    | WarnOfNoSafetyBackup
    | ReportVerified
    | Answer
    | BackUpAndAnswer
)


def open_restore(cluster: Cluster) -> Restore | None:
    """The restore that needs a plan. A survivor with a volume keeps its data in place, and needs none."""
    restore = cluster.status.record.restore
    in_place = restore and restore.from_survivor and cluster.spec.is_persistent
    return restore if restore and restore.is_open and not in_place else None


def needs_job(cluster: Cluster, source: RestorePoint | str) -> bool:
    """A standby stops nothing, and keeps what its volumes hold until the new data has a quorum.

    So its gates' own build is the verification. But only a Job learns the revision of a snapshot taken under writes.
    """
    is_exact = isinstance(source, RestorePoint) and source.revision == source.reached
    return not (cluster.status.record.standby and is_exact)


def may_lack_a_handover(cluster: Cluster, source: RestorePoint) -> bool:
    """The point of a handover means the whole log, of which the stores that answer may have only a part."""
    granted = cluster.status.site.grant
    return bool(cluster.status.record.standby) and not (granted and source.reached >= granted.revision)


def is_done(cluster: Cluster, restore: Restore) -> bool:
    """Every gate has its data, or the restore was refused. Only a bootstrap is tried again after a refusal."""
    record = cluster.status.record
    answer = cluster.status.prepared
    if record.is_restoring:
        return not record.swap
    return bool(answer and answer.id == restore.id and answer.error and not restore.bootstrap)


def next_action(observed: ObservedState) -> Action | steps.Step | None:
    """Returns None when status.prepared is already up to date."""
    plan = observed.plan
    if not plan:
        return steps.MakePlan()
    # An unverified plan keeps its URLs, because new ones would replace a Job that is still running.
    if not plan.checksum:
        return _verify(observed, plan)
    if observed.now.timestamp() - plan.signed > _RESIGN_AFTER:
        return SignPlan(plan)
    if observed.restore.phase == "Restoring":
        return _warning(observed) or ReportVerified(plan)
    return _answer(observed, plan)


def _warning(observed: ObservedState) -> WarnOfNoSafetyBackup | None:
    restore = observed.restore
    if not observed.epoch or restore.safety_backup or observed.has_warned:
        return None
    cause = f"the request says {SKIP_SAFETY_BACKUP}" if restore.skip_safety_backup else "no member has data to give"
    return WarnOfNoSafetyBackup(f"Restoring without a safety backup: {cause}.")


def _answer(observed: ObservedState, plan: RestorePlan) -> Answer | BackUpAndAnswer | None:
    answer = observed.answer
    is_current = answer and not answer.error and answer.checksum == plan.checksum and answer.epoch == observed.epoch
    if observed.restore.skip_safety_backup or not observed.epoch:
        return None if is_current else Answer(plan)
    return None if is_current and answer and answer.safety_backup else BackUpAndAnswer(plan)


def _verify(observed: ObservedState, plan: RestorePlan) -> Action | steps.Step:
    restore = observed.restore
    unverified = VerifyResult(revision=plan.revision, checksum=plan.stand_in)
    result = unverified if plan.stand_in else steps.follow(plan, observed.job)
    if isinstance(result, steps.AwaitJob):
        # A bootstrap that tries again keeps showing why it has to.
        was_refused = observed.answer and observed.answer.error
        return steps.AwaitJob("" if was_refused else f"Verifying {plan.backup}: {result.why}.")
    if not isinstance(result, VerifyResult):
        return result
    if result.error:
        return steps.Fail(result.error)
    if restore.phase == "Restoring" and result.revision != restore.revision:
        why = f"{plan.backup} now gives revision {result.revision}, and the restore is of {restore.revision}"
        return steps.Fail(why)
    if restore.phase == "Restoring" and result.checksum != restore.checksum:
        return AnnounceChecksum(result.checksum)
    caveat = f"{plan.caveat} {result.caveat}".strip()
    verified = {
        "checksum": result.checksum,
        "revision": result.revision,
        "caveat": caveat,
        "verified_size": result.size,
    }
    return SaveVerified(plan.model_copy(update=verified))


def may_serve(cluster: Cluster) -> bool:
    """If only the operator is locked out, Ready is Unknown and clients may still be served."""
    ready = cluster.condition("Ready")
    return cluster.status.ready or (ready.status == "Unknown" and bool(ready.reason))


def keeps_trying(cluster: Cluster, failures: int) -> bool:
    """A cluster that serves has something to lose, so for that one a transient error is never a reason to give up."""
    return may_serve(cluster) or failures < MAX_ATTEMPTS
