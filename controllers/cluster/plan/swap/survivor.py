"""Which member a `survivor` restore rebuilds the cluster from, and which volumes it must spare."""

from common.api.record import MEMBER_OPTION
from controllers.cluster.plan import deletions
from controllers.cluster.plan.actions import Action, Wait
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.predicates import START_OVER, names, restore_command
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap.restore import begin_swap, fail_restore


def choose(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    restore = observed.record.restore
    assert restore
    logs = {
        m.ordinal: (gate.log_term, gate.log_index, m.ordinal in record.voters, -m.ordinal)
        for m in observed.members
        if (gate := m.gate) and gate.epoch == record.epoch and not gate.damaged
    }
    choices = [ordinal for ordinal in logs if restore.member in ("", observed.member(ordinal).name)]
    if not choices and restore.member:
        return fail_restore(record, f"{restore.member} has no usable data, or its gate does not answer.")
    if not choices:
        return fail_restore(record, _without_a_survivor(observed))
    best = observed.member(max(choices, key=logs.__getitem__))
    kept = deletions.kept_by_survivor(observed, best)
    ahead = [m for m in kept if not m.gate and record.positions.get(m.name, 0) > logs[best.ordinal][1]]
    if ahead and not restore.member:
        command = restore_command(desired, record, f"survivor {MEMBER_OPTION}={best.name}")
        why = f"{ahead[0].name} has writes that {best.name} lacks, but its Pod does not start. Repair its node"
        return Wait(f"{why}. To give those writes up, run: {command}", "SurvivorUnavailable")
    listed = names(kept)
    caveat = listed and f"The volumes of {listed} may hold later writes than {best.name}'s, and are kept."
    restore = restore.model_copy(update={"caveat": caveat})
    ordinals = sorted({*record.kept, *(member.ordinal for member in kept)})
    return begin_swap(desired, observed, "survivor", restore, [best.ordinal], kept=ordinals)


def _without_a_survivor(observed: ObservedState) -> str:
    why = "No member has usable data. Restore a backup instead."
    learners = [member for member in observed.members if member.gate and member.gate.no_vote]
    if learners:
        why += f" {names(learners)} had no vote, but you can copy member/snap/db from there and restore that file."
    return f"{why} Without either, nothing is left. {START_OVER}"
