"""A cluster without data: found it, or take up the data that its volumes turn out to hold."""

from common.gate import epoch_number
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Picture
from controllers.cluster.plan.needs import wait_for, with_handled
from controllers.cluster.plan.restore import begin, request_restore, waiting
from controllers.cluster.steps import Restart, Step, Wait, save


def conceive(goal: Goal, picture: Picture) -> Step | None:
    if step := waiting(picture):
        return step
    if fault := goal.certificate_fault(range(goal.replicas)):
        return Wait(f"{fault}.", "BadCertificate")
    if goal.bootstrap and goal.replicas:
        why = f"The first data comes from {goal.bootstrap.point!r}."
        return request_restore(
            picture.record, picture.token, goal.bootstrap.point, why, bootstrap=True, origin=goal.origin
        )
    return begin(goal, picture, "empty", picture.record.restore) if goal.replicas else None


def adopt(goal: Goal, picture: Picture) -> Step | None:
    """Every copy of the record is lost, but the volumes hold a cluster."""
    record, findings = picture.record, {m.ordinal: m.finding for m in picture.members if m.finding}
    marks = {(found.lineage, found.epoch) for found in findings.values() if found.disk == "data"}
    if record.epoch:
        return None
    if not goal.persistent and any(m.state or (m.pod and m.pod.ready) for m in picture.members):
        why = "Members serve from emptyDirs, but every copy of their record is lost. They are left alone."
        return Wait(f"{why} Save a snapshot, delete the Pods, and import it.", "ForeignObject")
    for member in (m for m in picture.members if m.claim and m.claim.deleting):
        if member.pod and not member.pod.terminating and not member.pod.past_gate:
            return Restart(f"Letting the deleted claim of {member.name} go.", (member.ordinal,))
        return Wait(f"Waiting for the deleted claim of {member.name} to go.")
    if not marks:
        return None
    if len({lineage for lineage, _ in marks}) > 1:
        return Wait("The volumes hold the data of different clusters; they are left alone.", "ForeignVolume")
    if step := wait_for(picture, (m for m in picture.members[: record.size] if not m.finding)):
        return step
    lineage, epoch = max(marks, key=lambda mark: epoch_number(mark[1]))
    voters = [m.ordinal for m in picture.members if m.claim]
    changes = {"lineage": lineage, "epoch": epoch, "voters": voters, "size": max(record.size, *(v + 1 for v in voters))}
    handled = with_handled(record, "restore", goal.requests.get("restore", ""))
    why = "The volumes hold this cluster's data, which is taken up again. A restore annotation is recorded, not run."
    return save(record, why, "Adopted", swap=None, restore=None, handled=handled, **changes)
