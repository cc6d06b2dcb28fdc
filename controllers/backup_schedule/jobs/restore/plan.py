"""The next action in the preparation of a restore. No I/O.

The point is fixed in a RestorePlan, a Job verifies it, a safety backup is taken, and status.prepared gives the answer.
The cluster controller stops no member before that answer.
"""

from dataclasses import dataclass
from datetime import datetime

from backup.restore.plan import RestorePlan, VerifyResult
from common.api.cluster import Cluster
from common.api.record import Restore
from common.api.status import Prepared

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
    result: VerifyResult | str | None = None
    """The Job's result, or what the Job waits for. None until this pass has looked."""


@dataclass(frozen=True)
class MakePlan:
    pass


@dataclass(frozen=True)
class SignPlan:
    """Give the plan new presigned URLs."""

    plan: RestorePlan


@dataclass(frozen=True)
class RunJob:
    plan: RestorePlan


@dataclass(frozen=True)
class Wait:
    why: str
    """If this is empty, the condition stays as it is."""


@dataclass(frozen=True)
class Refuse:
    why: str


@dataclass(frozen=True)
class RetryJob:
    """The point stays as it was fixed. New URLs make it another plan, which gets another Job."""

    plan: RestorePlan
    why: str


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
class BackUpAndAnswer:
    """Take the safety backup, and write status.prepared."""

    plan: RestorePlan


Action = (
    MakePlan
    | SignPlan
    | RunJob
    | Wait
    | Refuse
    | RetryJob
    | AnnounceChecksum
    | SaveVerified
    | ReportVerified
    | BackUpAndAnswer
)


def open_restore(cluster: Cluster) -> Restore | None:
    """The restore that needs a plan. A survivor with a volume keeps its data in place, and needs none."""
    restore = cluster.status.record.restore
    in_place = restore and restore.from_survivor and cluster.spec.is_persistent
    return restore if restore and restore.is_open and not in_place else None


def is_done(cluster: Cluster, restore: Restore) -> bool:
    """Every gate has its data, or the restore was refused. Only a bootstrap is tried again after a refusal."""
    record, answer = cluster.status.record, cluster.status.prepared
    if record.is_restoring:
        return not record.swap
    return bool(answer and answer.id == restore.id and answer.error and not restore.bootstrap)


def next_action(observed: ObservedState) -> Action | None:
    """Returns None when status.prepared is already up to date."""
    restore, plan, answer = observed.restore, observed.plan, observed.answer
    if not plan:
        return MakePlan()
    # An unverified plan keeps its URLs, because new ones would replace a Job that is still running.
    if not plan.signed or (plan.checksum and observed.now.timestamp() - plan.signed > _RESIGN_AFTER):
        return SignPlan(plan)
    if not plan.checksum:
        return _verify(observed, plan)
    if restore.phase == "Restoring":
        return ReportVerified(plan)
    answered = answer and not answer.error and answer.checksum in ("", plan.checksum)
    current = answer and answer.epoch == observed.epoch
    backed_up = (answer and answer.safety_backup) or restore.skip_safety_backup or not observed.epoch
    return None if answered and current and backed_up else BackUpAndAnswer(plan)


def _verify(observed: ObservedState, plan: RestorePlan) -> Action:
    restore, result = observed.restore, observed.result
    if result is None:
        return RunJob(plan)
    if isinstance(result, str):
        # A bootstrap that tries again keeps showing why it has to.
        return Wait("" if observed.answer and observed.answer.error else f"Verifying {plan.backup}: {result}.")
    if result.error:
        return Refuse(result.error) if result.final else RetryJob(plan, result.error)
    if restore.phase == "Restoring" and result.revision != restore.revision:
        return Refuse(f"{plan.backup} now gives revision {result.revision}, and the restore is of {restore.revision}")
    if restore.phase == "Restoring" and result.checksum != restore.checksum:
        return AnnounceChecksum(result.checksum)
    caveat = f"{plan.caveat} {result.caveat}".strip()
    verified = {"checksum": result.checksum, "revision": result.revision, "caveat": caveat}
    return SaveVerified(plan.model_copy(update=verified))


def may_serve(cluster: Cluster) -> bool:
    """If only the operator is locked out, Ready is Unknown and clients may still be served."""
    ready = cluster.condition("Ready")
    return cluster.status.ready or (ready.status == "Unknown" and bool(ready.reason))


def keeps_trying(cluster: Cluster, failures: int) -> bool:
    """A cluster that serves has something to lose, so for that one a transient error is never a reason to give up."""
    return may_serve(cluster) or failures < MAX_ATTEMPTS
