"""Which member a `survivor` restore founds the cluster from, and which volumes it must spare."""

from common.record import MEMBER_OPTION
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Picture
from controllers.cluster.plan.needs import restore_command
from controllers.cluster.plan.restore import begin, fail_restore
from controllers.cluster.steps import Step, Wait


def choose(goal: Goal, picture: Picture) -> Step | None:
    record, restore = picture.record, picture.record.restore
    assert restore
    logs = {
        m.ordinal: (found.log_term, found.log_index, m.ordinal in record.voters, -m.ordinal)
        for m in picture.members
        if (found := m.finding) and found.epoch == record.epoch and not found.damaged
    }
    choices = [ordinal for ordinal in logs if restore.member in ("", picture.member(ordinal).name)]
    if not choices and restore.member:
        return fail_restore(record, f"{restore.member} has no data that works, or its gate does not answer.")
    if not choices:
        return fail_restore(record, "No member has data that works. Restore a backup.")
    best = picture.member(max(choices, key=logs.__getitem__))
    unseen = [voter for voter in picture.voters if voter.claim and voter.claim.has_been_used and not voter.finding]
    ahead = [voter for voter in unseen if record.positions.get(voter.name, 0) > logs[best.ordinal][1]]
    if ahead and not restore.member:
        command = restore_command(goal, record, f"survivor {MEMBER_OPTION}={best.name}")
        why = (
            f"{ahead[0].name} has writes that {best.name} lacks, but its Pod does not start. Uncordon or mend its node"
        )
        return Wait(f"{why}. To give those writes up, run: {command}", "SurvivorUnavailable")
    whole = [(m, m.finding) for m in picture.members if m.finding and (m.ordinal in logs or m.finding.no_vote)]
    kept = unseen + [member for member, found in whole if (found.log_term, found.log_index) > logs[best.ordinal][:2]]
    names = ", ".join(member.name for member in kept)
    caveat = names and f"The volumes of {names} may hold later writes than {best.name}'s, and are kept."
    return begin(
        goal,
        picture,
        "survivor",
        restore.model_copy(update={"caveat": caveat}),
        [best.ordinal],
        kept=sorted({*record.kept, *(member.ordinal for member in kept)}),
    )
