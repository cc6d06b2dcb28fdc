"""Restarts and replacements of members that are well: one at a time, only when all are fit, the leader last."""

from dataclasses import replace
from datetime import timedelta

from common.lease import Priority
from common.units import parse_quantity
from controllers.cluster.goal import Goal
from controllers.cluster.picture import Member, Picture
from controllers.cluster.plan.needs import is_hindered, outdated, remove, replacement, wait_for
from controllers.cluster.steps import Grow, Restart, Step, Wait

_ONLINE_GROWTH = timedelta(minutes=3)


def roll(goal: Goal, picture: Picture) -> Step | None:
    voters = sorted(picture.voters, key=lambda voter: (voter.leads, -voter.ordinal))
    leaving = [voter for voter in voters if replacement(goal, picture, voter)]
    behind = [voter for voter in voters if outdated(picture, voter) or _grows_only_offline(picture, voter)]
    if fault := goal.certificate_fault(voter.ordinal for voter in voters):
        return Wait(f"{fault}. No member is restarted until that is put right.", "BadCertificate")
    # The quota grows with the next restart, so the volumes come first.
    if not leaving and (step := _grow(picture)):
        return step
    # A Pod that its old spec keeps out of the Service would never become ready. It goes first, which costs no client.
    going = leaving + behind
    hindered = [voter for voter in going if is_hindered(voter)]
    if wait := wait_for(picture, (voter for voter in picture.voters if not (voter.fit or voter in hindered))):
        return wait
    if not going:
        return None
    if wait := wait_for(picture, (v for v in picture.voters if v not in going and v.pod and not v.pod.steady)):
        return wait
    if not picture.may_roll:
        return Wait("Waiting for other clusters to finish their rollouts (--max-rollouts).", "Queued")
    first = (hindered or going)[0]
    if why := replacement(goal, picture, first):
        return replace(remove(goal, picture, first, why, Priority.ROUTINE), rolls=True)
    pause = " With fewer than three members, clients see a short pause." if len(voters) < 3 else ""
    why = f"Restarting {first.name} with the new spec.{pause}"
    return Restart(why, (first.ordinal,), lease=Priority.ROUTINE, rolls=True)


def _grows_only_offline(picture: Picture, voter: Member) -> bool:
    since = voter.claim and voter.claim.awaits_restart_since
    return bool(since and voter.pod and voter.pod.created < since < picture.now - _ONLINE_GROWTH)


def _grow(picture: Picture) -> Step | None:
    size = picture.record.volume_size
    small = [(v, v.claim) for v in picture.voters if v.claim and 0 < v.claim.capacity < parse_quantity(size)]
    for voter, claim in small:
        if claim.request < parse_quantity(size):
            return Grow(f"Growing the volume of {voter.name} to {size}.", voter.ordinal)
    if growing := [voter.name for voter, _ in small if not _grows_only_offline(picture, voter)]:
        return Wait(f"Waiting for the volumes of {', '.join(growing)} to grow.")
    return None
