"""Without a quorum: say exactly why, and touch no data unless `onQuorumLoss: Recover` allows it."""

from common.gate import epoch_number
from common.members import quorum
from common.status import CHANGING
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Picture
from controllers.cluster.plan import restore
from controllers.cluster.plan.needs import never_started, outdated, restore_command
from controllers.cluster.steps import Step, Wait, save


def respond(goal: Goal, picture: Picture) -> Step | None:
    record = picture.record
    if _stillborn(goal, picture):
        if epoch_number(record.epoch) == 1:
            why = "Starting over with the new spec: no member has ever served."
            return save(record, why, "Rebirth", epoch="", restore=None)
        if record.is_restoring:
            return restore.begin(goal, picture, "backup", record.restore)
    if step := restore.waiting(picture):
        return step
    # A record that was read from a claim can be older than the last growth.
    claimed = (
        m.ordinal + 1 for m in picture.members if m.claim and m.claim.ours and m.claim.capacity and not m.claim.deleting
    )
    if record.settled and (grown := save(record, size=max([record.size, *claimed]))):
        return grown
    reason, why = diagnose(goal, picture)
    # The member that is furthest may be out of sight by the time that someone asks for the survivor.
    worth_noting = reason in ("QuorumLost", "NoQuorum") and len(picture.voters) > 1
    if worth_noting and (noted := save(record, positions=picture.positions | record.positions)):
        return noted
    if reason == "QuorumLost" and goal.recover:
        point = _way_back(goal, picture)
        id = f"{record.epoch}-{point}"
        # Once for each loss: if it has failed, a person has to look.
        if point and not (record.restore and record.restore.id == id):
            why = f"A majority's data is gone, and onQuorumLoss is Recover: restoring {point!r}."
            return restore.request_restore(record, id, point, why, automatic=True)
    return Wait(why, CHANGING if reason == "Starting" else reason)


def diagnose(goal: Goal, picture: Picture) -> tuple[str, str]:
    """The reason and the message of a cluster that serves no linearizable read."""
    if source := picture.record.copied_from:
        command = restore_command(goal, picture.record, _way_back(goal, picture) or "survivor")
        why = f"The data is a copy of {source}'s, and its members would dial that cluster. They are held."
        return "CopiedData", f"{why} To make it a cluster of its own: {command}"
    voters = picture.voters
    needed = quorum(len(voters))
    troubles = "; ".join(f"{voter.name}: {picture.trouble(voter)[1]}" for voter in voters)
    if len(picture.survivors) < needed:
        return "QuorumLost", f"A majority's data is gone. {_advice(goal, picture)} ({troubles})"
    if any(voter.refused_login for voter in voters):
        return "LoginRefused", f"The password or certificate in spec.security is not root's in etcd. {troubles}."
    if fault := goal.certificate_fault(voter.ordinal for voter in voters):
        return "BadCertificate", f"{fault}."
    if picture.shut_out:
        return (
            "Unreachable",
            f"The kubelet says that the members are ready, but the operator gets no answer. {troubles}.",
        )
    why = f"{needed} of {len(voters)} members must be up. {troubles}."
    return ("NoQuorum" if picture.record.settled else "Starting"), why


def _advice(goal: Goal, picture: Picture) -> str:
    if point := _way_back(goal, picture):
        return f"To recover, which can lose the latest writes: {restore_command(goal, picture.record, point)}"
    if picture.survivors:
        return f"{picture.survivors[0].name} may have the last copy: keep its Pod, and set spec.backup to recover it."
    return "Nothing is left to restore from: delete the EtcdCluster and its claims to start empty."


def _way_back(goal: Goal, picture: Picture) -> str:
    if picture.survivors and (goal.persistent or goal.backs_up):
        return "survivor"
    return "latest" if goal.backs_up else ""


def _stillborn(goal: Goal, picture: Picture) -> bool:
    """emptyDir founders that a wrong spec kept from starting. Their next Pods will have no data."""
    if goal.persistent or picture.record.settled or picture.record.copied_from:
        return False
    if any(voter.state or (voter.pod and voter.pod.was_ready) for voter in picture.voters):
        return False  # etcd answers only once it has had a quorum
    others = [voter for voter in picture.voters if not (never_started(voter) and outdated(picture, voter))]
    return len(others) < quorum(len(picture.voters))
