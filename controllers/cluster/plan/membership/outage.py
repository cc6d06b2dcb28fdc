"""Without a quorum: say exactly why, and touch no data unless `onQuorumLoss: Recover` allows it."""

from common.api.phase import Phase
from common.api.status import CHANGING
from common.etcd.logs import TOO_OLD
from common.etcd.members import quorum
from common.gate import epoch_number
from controllers.cluster.plan import deletions
from controllers.cluster.plan.actions import Action, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.predicates import START_OVER, restore_command
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap import restore


def start_over(desired: DesiredState, observed: ObservedState) -> Action | None:
    """A wrong spec kept members on emptyDirs from ever starting, and their next Pods will have no data."""
    record = observed.record
    if not deletions.may_start_over(desired, observed):
        return None
    if epoch_number(record.epoch) == 1:
        why = "Bootstrapping again with the new spec, because no member has ever served."
        return save(record, why, "Rebirth", phase=Phase.NEW, restore=None)
    return restore.begin_swap(desired, observed, "backup", record.restore) if record.is_restoring else None


def respond(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    if action := restore.wait_for_preparation(desired, observed):
        return action
    # A record that was read from a PVC can be older than the last growth.
    sizes = (m.ordinal + 1 for m in observed.members if m.pvc and m.pvc.ours and m.pvc.capacity and not m.pvc.deleting)
    if record.settled and (grown := save(record, size=max([record.size, *sizes]))):
        return grown
    reason, why = diagnose(desired, observed)
    # The member that is furthest may be out of sight by the time that someone asks for the survivor.
    worth_noting = reason in ("QuorumLost", "NoQuorum") and len(observed.voters) > 1
    if worth_noting and (noted := save(record, positions=observed.positions | record.positions)):
        return noted
    if reason == "QuorumLost" and desired.recover and not observed.taken_over:
        point = _recovery_point(desired, observed)
        # Once for each loss: if it has failed, a person has to look.
        if point and point != record.tried_point:
            why = f"Restoring {point!r}, because a majority have lost their data and onQuorumLoss is Recover."
            trying = record.model_copy(update={"tried_point": point})
            return restore.request_restore(trying, observed.token, point, why, automatic=True)
    return Wait(why, CHANGING if reason == "Starting" else reason)


def diagnose(desired: DesiredState, observed: ObservedState) -> tuple[str, str]:
    """The reason and the message of a cluster that serves no linearizable read."""
    if source := observed.record.copied_from:
        command = restore_command(desired, observed.record, _recovery_point(desired, observed) or "survivor")
        why = f"The volumes are a copy of the cluster {source}, and the members would dial it, so they are held."
        return "CopiedData", f"{why} To make this a cluster of its own, run: {command}"
    voters = observed.voters
    needed = quorum(len(voters))
    problems = "; ".join(f"{voter.name}: {observed.problem(voter).message}" for voter in voters)
    if not voters:
        return "NoQuorum", "The aenix operator's StatefulSet has no Pod."
    if len(observed.survivors) < needed and not observed.aenix:
        why = "A majority of the members have lost their data."
        return "QuorumLost", f"{why} {_advice(desired, observed)} ({problems})"
    if any(voter.login_refused for voter in voters):
        why = "etcd does not accept the password or certificate in spec.security as root's."
        return "LoginRefused", f"{why} {problems}."
    if fault := desired.certificate_fault(voter.ordinal for voter in voters):
        return "BadCertificate", f"{fault}."
    if observed.operator_locked_out:
        why = "The kubelet says that a majority of the members are ready, but the operator gets no answer from them."
        return "Unreachable", f"{why} {problems}."
    if not observed.record.running and any(voter.pod and TOO_OLD in voter.pod.message for voter in voters):
        why = "The members formed on a newer etcd before the version was changed. Go back to that spec.version."
        return "UnsafeVersion", f"{why} {problems}."
    if not observed.record.settled:
        return "Starting", f"The cluster is starting on its new data. {problems}."
    why = f"A quorum needs {needed} of the {len(voters)} members. {problems}."
    if len(voters) < 3 and any(voter.diverged for voter in voters):
        command = restore_command(desired, observed.record, "latest" if desired.backs_up else "survivor")
        why += f" Two members with different data have no third to say which is right. To start again, run: {command}"
    return "NoQuorum", why


def _advice(desired: DesiredState, observed: ObservedState) -> str:
    answer = observed.prepared
    if not observed.survivors and answer and answer.missing and answer.epoch == observed.record.epoch:
        why = "The last restore found no backup, so check spec.backup.s3. If that is right, nothing is left."
        return f"{why} {START_OVER}"
    if point := _recovery_point(desired, observed):
        return f"To recover, which can lose the latest writes: {restore_command(desired, observed.record, point)}"
    if observed.survivors:
        return f"{observed.survivors[0].name} may hold the last copy. Keep its Pod, and set spec.backup."
    return f"Nothing is left to restore from. {START_OVER}"


def _recovery_point(desired: DesiredState, observed: ObservedState) -> str:
    if observed.survivors and (desired.persistent or desired.backs_up):
        return "survivor"
    return "latest" if desired.backs_up else ""
