"""Growing and shrinking, one member at a time. Whoever is missing joins before anyone leaves."""

from common.lease import Priority
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Picture
from controllers.cluster.plan.needs import is_hindered, next_to_join, outdated, remove, wait_for, wait_until_fit, wanted
from controllers.cluster.steps import Instruct, Join, Promote, Step, Wait


def resize(goal: Goal, picture: Picture) -> Step | None:
    if learner := next((member for member in picture.members if member.peer and member.peer.learner), None):
        # It has a name once it has started. Its permit is withdrawn by then, so no voter ever has one.
        # Promoted, it is ready for the Service, and etcd may open its client port seconds after it has caught up.
        pod = learner.pod
        if learner.peer and learner.peer.name and learner.listens and pod and not pod.terminating:
            return Promote(f"Promoting {learner.name} to a voter.", learner.ordinal, lease=Priority.ROUTINE)
        # A busy kubelet can miss the permit, and would look at the Pod again only after more than a minute.
        if pod and pod.permit and learner.finding and learner.finding.disk == "empty":
            return Instruct("", {learner.ordinal: pod.permit})
        return wait_for(picture, [learner])
    if joiner := next_to_join(goal, picture):
        if fault := goal.certificate_faults.get(joiner.ordinal):
            return Wait(f"{joiner.name} is not added. {fault}.", "BadCertificate")
        if joiner.ordinal in picture.record.kept:
            why = f"The volume of {joiner.name} may hold writes that the survivor lacked, so it is kept."
            way = f"Copy what you need, then delete the claim data-{joiner.name} to let a new member join."
            return Wait(f"{why} {way}", "VolumeKept")
        if picture.has_foreign_data(joiner):
            return wait_for(picture, [joiner], "ForeignVolume")
        at_gate = joiner.finding and joiner.finding.disk == "empty" and joiner.pod and not joiner.pod.terminating
        # etcd itself refuses a new member while a voter is down.
        late = [voter for voter in picture.voters if not voter.healthy] + ([] if at_gate else [joiner])
        return wait_for(picture, late) or Join(
            f"Adding {joiner.name} as a learner.", joiner.ordinal, lease=Priority.ROUTINE
        )
    if any(is_hindered(voter) and outdated(picture, voter) for voter in picture.voters):
        return None  # the rollout first, or the Service might lose its last member
    if extra := [voter for voter in picture.voters if voter.ordinal not in wanted(goal, picture)]:
        return wait_until_fit(picture) or remove(goal, picture, extra[-1], "it is no longer wanted", Priority.ROUTINE)
    return None
