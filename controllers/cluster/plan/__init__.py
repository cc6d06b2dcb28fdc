"""The planner: a pure function from the goal and a picture to one next step.

Whatever it decides keeps these true, wherever the controller is killed:

- A volume is given up only when a linearizable read has just shown that its member is none.
- An empty disk starts only as a learner that was added for it, or as a founder of an epoch that has not begun.
- A voter is disturbed only when the others hold a quorum without it (one or two cannot, and pause).
- Silence proves nothing.
- Until its epoch begins a restore can be called off, and gives up by itself when it makes no progress.
"""

from dataclasses import replace

from common.status import CHANGING
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Picture, Refusal
from controllers.cluster.plan import (
    birth,
    copies,
    healing,
    ledger,
    membership,
    outage,
    requests,
    restore,
    rollout,
    swap,
    versions,
)
from controllers.cluster.plan.needs import wait_for
from controllers.cluster.steps import Mend, Save, Step, Wait


def decide(goal: Goal, picture: Picture) -> Step | None:
    """None when what runs equals the spec. What is refused is named whenever there is nothing to do but wait."""
    step = _next_step(goal, picture)
    refusals = [Refusal("InvalidSpec", f"{goal.invalid}.")] * bool(goal.invalid) + list(picture.refusals)
    if not refusals or not isinstance(step, Wait | None):
        return step
    reason = refusals[0].reason if not step or step.reason == CHANGING or goal.invalid else step.reason
    return Wait(" ".join([*(refusal.message for refusal in refusals), step.why if step else ""]).strip(), reason)


def _next_step(goal: Goal, picture: Picture) -> Step | None:
    record = picture.record
    if picture.unreadable_record:
        return Wait(picture.unreadable_record, "RecordUnreadable")
    if step := restore.call_off(goal, picture):
        return step
    if name := picture.foreign_object:
        return Wait(f"{name} exists and was not made by this operator; it is left alone.", "ForeignObject")
    if goal.paused:
        return Wait("spec.paused is set, so nothing is changed.", "Paused")
    if goal.invalid and not record.epoch:
        return None
    if step := copies.notice(goal, picture):
        return step
    if record.epoch and goal.peer_url != record.peer_url:
        why = f"The members know each other as {record.peer_url}, but the spec says {goal.peer_url}."
        return Wait(f"{why} Peer TLS and the headless Service's name cannot change.", "InvalidSpec")
    if not goal.invalid and (news := _take_in_spec(goal, picture)):
        return news
    if picture.drift:
        return Mend("")
    if any(refusal.stops == "everything" for refusal in picture.refusals) and not (record.swap and record.epoch):
        return None
    if step := birth.adopt(goal, picture) or copies.stop_members(picture) or requests.take(goal, picture):
        return step
    if record.swap:
        return swap.advance(goal, picture, record.swap)
    if not record.epoch:
        return birth.conceive(goal, picture)
    if step := ledger.hibernate(goal, picture):
        return step
    if record.asleep:
        return restore.waiting(picture)
    if picture.quorum and (step := ledger.follow_membership(goal, picture)):
        return step
    if (
        step := healing.restart_gates(goal, picture)
        or healing.withdraw_permits(picture)
        or healing.restart_stalled(goal, picture)
    ):
        return step
    if not picture.quorum:
        return outage.respond(goal, picture)
    return (
        ledger.set_auth(goal, picture)
        or healing.repair(goal, picture)
        or restore.waiting(picture)
        or membership.resize(goal, picture)
        or versions.prepare(goal, picture)
        or rollout.roll(goal, picture)
        or wait_for(picture, (member for member in picture.members[record.size :] if member.pod))
        or versions.refusal(goal, picture)
        or ledger.refusal(goal, picture)
    )


def _take_in_spec(goal: Goal, picture: Picture) -> Save | None:
    """Several changes to the record, each building on the one before, as one write."""
    merged = None
    for rule in (ledger.follow_spec, versions.follow_format, versions.accept, ledger.pin):
        if step := rule(goal, picture):
            merged = replace(merged, record=step.record) if merged and merged.why else step
            picture = replace(picture, record=step.record)
    return merged
