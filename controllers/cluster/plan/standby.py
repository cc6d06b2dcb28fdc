"""Two sites that share a folder. The backup controller says whose turn it is, and these rules stop and start members.

A site that has stopped for another never wakes its own data. It serves again only by a restore, in a turn of its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from common.api.phase import Phase
from common.api.record import SKIP_SAFETY_BACKUP, Record, Restore
from common.api.requests import TIMELINE_OPTION, without_comment
from common.api.standby import AWAITING_HANDOVER, STANDBY, TAKEN_OVER, TAKEOVER, Grant, Standby
from common.units import timestamp
from controllers.cluster.plan import deletions
from controllers.cluster.plan.actions import Action, SaveRecord, StopMembers, Wait, save
from controllers.cluster.plan.desired import LONGEST_TEXT, DesiredState
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.predicates import discard_command, names, wait_for
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap import restore, seal

_RETRY = timedelta(minutes=1)

# Becoming a standby


def begin_without_data(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    answer = observed.prepared
    is_shared = bool(record.restore and answer and answer.id == record.restore.id and answer.shared)
    if record.standby or not (desired.standby or is_shared):
        return None
    why = "The cluster is a standby, so it serves nothing."
    if not desired.standby:
        why = "Another site shares the folder and may be serving, so the cluster waits for its turn."
    return save(record, why, STANDBY, phase=Phase.STANDBY, standby=_new(observed), restore=None)


def leave(desired: DesiredState, observed: ObservedState) -> Action | None:
    """Asks for the seal, and stops the members when it is made. Meanwhile they are healed as ever."""
    record = observed.record
    cause = seal.cause_for_another_site(desired, observed)
    if not cause or (observed.quorum and not record.settled):
        return None
    if not record.seal or record.seal.cause != cause:
        return save(record, seal=seal.new(observed, cause))
    if observed.sealed and observed.sealed.point:
        if observed.quorum and not observed.fenced:  # someone has cleared the alarm since
            return save(record, seal=seal.new(observed, cause))
        return _stop(desired, observed, observed.sealed.timeline)
    # A handover waits for as long as it takes. After a takeover the members must stop, and their volumes keep the rest.
    is_late = observed.now > max(record.seal.since, observed.watched_since) + seal.PATIENCE
    may_stop = not observed.survivors or (is_late and deletions.may_stop_all(desired, observed))
    return _stop(desired, observed, "") if cause == "takeover" and may_stop else None


def leave_hibernation(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    if observed.taken_over:
        return _stop(desired, observed, record.sealed_timeline)
    if not seal.cause_for_another_site(desired, observed):
        return None
    return save(record, "Starting the members, so that they can hand over.", "Waking", phase=record.interrupted_phase)


def wait_for_seal(observed: ObservedState) -> Wait | None:
    return seal.wait(observed) if observed.record.seal and observed.record.seal.cause else None


def wait_for_stores(desired: DesiredState, observed: ObservedState) -> Wait | None:
    if not desired.standby:
        return None
    why = observed.site.waiting or "Waiting for the backup controller to reach the stores."
    return Wait(f"The cluster goes on serving. {why}", AWAITING_HANDOVER)


def _stop(desired: DesiredState, observed: ObservedState, timeline: str) -> Action:
    """`timeline` is the one that was sealed. Without one, the volumes may have the only copy of a write."""
    record = observed.record
    is_archived = timeline or (record.swap and record.restore and record.restore.undo)
    unarchived = [] if is_archived else observed.survivors
    taken_over = observed.taken_over
    changes = {"timeline": timeline, "folder": desired.own_folder, "taken_over": taken_over}
    why = "Stopping every member, because " + ("another site has taken over." if taken_over else "spec.standby is set.")
    stopped = record.changed(
        phase=Phase.STANDBY,
        standby=_new(observed).model_copy(update=changes),
        seal=None,
        restore=_ended(record, why),
        kept=sorted({*record.kept, *(member.ordinal for member in unarchived)}),
        running="",  # this data will not run again, so it binds the version no more
    )
    action = SaveRecord if desired.paused else StopMembers
    return action(why, stopped, TAKEN_OVER if taken_over else STANDBY, warning=taken_over is not None)


def _new(observed: ObservedState) -> Standby:
    return Standby(since=observed.now.replace(microsecond=0))


def _ended(record: Record, why: str) -> Restore | None:
    return restore.restore_changed(record, "Failed", why, staging=None) if record.has_open_restore else record.restore


# Being one


def call_off(desired: DesiredState, observed: ObservedState) -> Action | None:
    """No restore may begin an epoch in another site's turn."""
    record = observed.record
    is_ousted = observed.taken_over is not None
    if not (record.has_open_restore and (is_ousted or (record.standby and not _may_build(desired, observed)))):
        return None
    if record.is_restoring and not record.swap:
        return None
    why = "The restore was called off, because it is not this site's turn to serve."
    if is_ousted and record.swap and not observed.quorum:  # the old data must not start again either
        return _stop(desired, observed, "")
    standby = record.standby and record.standby.model_copy(update={"tried": None})  # the point has not failed
    return restore.fail_restore(record.model_copy(update={"standby": standby}), why)


def _may_build(desired: DesiredState, observed: ObservedState) -> bool:
    standby = observed.record.standby
    assert standby
    if standby.early_point:
        return standby.early_point == _point(desired, observed)
    return grant(desired, observed) is not None


def _point(desired: DesiredState, observed: ObservedState) -> str:
    """What this site starts from, in its turn or in the one that it expects."""
    if granted := grant(desired, observed):
        return granted.point
    return observed.site.next_point if _is_next(observed) and _wants_to_serve(desired) else ""


def _is_next(observed: ObservedState) -> bool:
    standby = observed.record.standby
    return bool(standby and standby.candidacy and standby.candidacy == observed.site.next_candidacy)


def wait_for_turn_to_begin(desired: DesiredState, observed: ObservedState) -> Wait | None:
    """The data may be built at any time. It serves only in a turn of this site."""
    if not observed.record.standby or grant(desired, observed):
        return None
    reason, why = describe(desired, observed)
    return Wait(why, reason)


def follow_spec(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    standby = record.standby
    assert standby
    is_withdrawn = standby.takeover and not desired.requests.get(TAKEOVER) and not grant(desired, observed)
    is_candidate = _wants_to_serve(desired) and not _kept(desired, observed)
    if is_candidate == bool(standby.candidacy) and not is_withdrawn:
        return None
    candidacy = observed.token if is_candidate else ""
    return save(record, standby=standby.model_copy(update={"candidacy": candidacy, "takeover": "", "tried": None}))


def follow_volumes(observed: ObservedState) -> Action | None:
    """A volume that is made for the next restore must not pass for the one that was kept."""
    kept = map(observed.member, observed.record.kept)
    return save(observed.record, kept=[member.ordinal for member in kept if member.pvc or member.pod])


def _kept(desired: DesiredState, observed: ObservedState) -> list[Member]:
    """Those whose volumes a restore would overwrite. While there are any, the site takes no turn from another."""
    kept = map(observed.member, observed.record.kept)
    return [member for member in kept if deletions.gets_restored_data(desired, observed, member)]


def follow_stores(desired: DesiredState, observed: ObservedState) -> Action | None:
    """The Pods get their nodes, images and volumes while the other site still serves."""
    standby = observed.record.standby
    assert standby
    has_stopped = not any(member.pod and member.pod.past_gate for member in observed.members)
    has_pods = _is_next(observed) and has_stopped and observed.site.newest_revision > 0
    return save(observed.record, standby=standby.model_copy(update={"has_pods": has_pods}))


def take_takeover(desired: DesiredState, observed: ObservedState, value: str) -> Action | None:
    """A request that waited for its moment could turn a later handover into a takeover, so it is refused at once."""
    record = observed.record
    standby = record.standby
    handled = record.requests.add(TAKEOVER, value)
    if not standby:
        cause = "this cluster is no standby"
    elif not _wants_to_serve(desired):
        cause = "spec.standby must be false and spec.replicas above 0. Change that, and ask again with another value"
    elif kept := _kept(desired, observed):
        cause = f"{_how_to_give_up(desired, kept)} ; then ask again with another value"
    elif grant(desired, observed):
        cause = "it is this site's turn already"
    else:
        request = without_comment(value)[:LONGEST_TEXT] or TAKEOVER
        changed = standby.model_copy(update={"candidacy": observed.token, "takeover": request, "tried": None})
        return save(record, "A takeover was requested.", "TakeoverRequested", standby=changed, handled=handled)
    return save(record, f"etcd.aenix.io/{TAKEOVER}: {cause}.", "RequestRefused", True, handled=handled)


def grant(desired: DesiredState, observed: ObservedState) -> Grant | None:
    standby = observed.record.standby
    granted = observed.site.grant
    return (
        granted if standby and granted and granted.candidacy == standby.candidacy and _wants_to_serve(desired) else None
    )


def request_restore(observed: ObservedState, point: str, why: str, is_early: bool = False) -> Action | None:
    """What the volumes hold is archived. A site with volumes that are kept is no candidate."""
    record = observed.record
    assert record.standby
    standby = record.standby.model_copy(update={"tried": observed.now, "early_point": point if is_early else ""})
    tried = record.model_copy(update={"standby": standby})
    value = f"{without_comment(point)} {SKIP_SAFETY_BACKUP}"
    action = restore.request_restore(tried, observed.token, value, why)
    return action and replace(action, record=action.record.model_copy(update={"handled": record.handled}))


def promote(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    standby = record.standby
    assert standby
    granted = grant(desired, observed)
    point = _point(desired, observed)
    has_just_failed = standby.tried and record.restore and observed.now < standby.tried + _RETRY
    if not granted and point and standby.has_pods and not has_just_failed:
        return request_restore(observed, point, f"Building {point!r} while the other site stops.", is_early=True)
    if not granted:
        return _wait_for_turn(desired, observed)
    if has_just_failed and record.restore:
        return Wait(f"The operator tries again within two minutes. {record.restore.message}", "RestoreRefused")
    return request_restore(observed, point, f"Starting from {point!r} after a {granted.cause}.")


def _wait_for_turn(desired: DesiredState, observed: ObservedState) -> Wait | None:
    standby = observed.record.standby
    assert standby
    running = [member for member in observed.members if member.pod]
    if running and not standby.has_pods:
        stuck = (member for member in running if member.is_stranded)
        return wait_for(observed, stuck) or Wait(f"Waiting for {names(running)} to stop.")
    if desired.standby or not desired.replicas:
        return Wait(observed.site.waiting, AWAITING_HANDOVER) if observed.site.waiting else None
    if kept := _kept(desired, observed):
        return Wait(_how_to_give_up(desired, kept), "VolumeKept")
    reason, why = describe(desired, observed)
    return Wait(why, reason)


def _wants_to_serve(desired: DesiredState) -> bool:
    return bool(desired.replicas) and not desired.standby


def describe(desired: DesiredState, observed: ObservedState) -> tuple[str, str]:
    """The reason and the message of Ready."""
    standby = observed.record.standby
    if not standby:
        assert observed.taken_over
        since = timestamp(observed.taken_over.time)
        return TAKEN_OVER, f"Another site took over at {since}. {_next(desired, observed)}"
    kept = _kept(desired, observed)
    rest = f"{_writes_left_behind(desired, standby)} {_how_to_give_up(desired, kept)}".strip()
    if not _wants_to_serve(desired):
        return STANDBY, f"The cluster is a standby, so it serves nothing. {rest}".strip()
    if grant(desired, observed):
        return "Restoring", "It is this site's turn, and the members are getting the other site's data."
    if standby.taken_over and not standby.takeover:
        why = "This site serves again only after a handover. Unless you are moving back, set spec.standby: true."
        return TAKEN_OVER, f"{why} {rest}"
    if kept:
        return AWAITING_HANDOVER, rest
    why = observed.site.waiting or "Waiting for the backup controller to read the stores."
    if standby.takeover:
        return AWAITING_HANDOVER, f"A takeover was requested. {why}"
    return AWAITING_HANDOVER, f"{why} If the other site is lost, run: kubectl etcd takeover {desired.target}"


def _next(desired: DesiredState, observed: ObservedState) -> str:
    if desired.paused:
        return "This one goes on taking writes too, which the other lacks, until you unset spec.paused."
    if not (desired.persistent or observed.quorum):
        pods = " ".join(member.name for member in observed.survivors)
        why = "Without a quorum this one cannot archive its last writes, and its emptyDirs would go with the Pods."
        return f"{why} Copy what you need, and then run: {desired.kubectl} delete pod {pods}"
    return "This one archives its last writes, and stops."


def _how_to_give_up(desired: DesiredState, kept: Sequence[Member]) -> str:
    if not kept:
        return ""
    why = f"The volumes of {names(kept)} may hold writes that no store has, which keeps this site from serving."
    return f"{why} Copy what you need, and then run: {discard_command(desired, kept)}"


def _writes_left_behind(desired: DesiredState, standby: Standby) -> str:
    taken_over = standby.taken_over
    if not taken_over:
        return ""
    what = f"Another site took over at {timestamp(taken_over.time)}, from revision {taken_over.revision}."
    if not standby.timeline:
        return what
    point = f"latest {TIMELINE_OPTION}={standby.timeline}"
    seeing = f"kubectl etcd diff {desired.target} rev:{taken_over.revision} {point} --match='*'"
    restoring = f"kubectl etcd restore NAME {point} --key=KEY"
    what += " The writes that only this site had are archived."
    return f"{what} To see them, run: {seeing} ; to bring one back, run at the site that serves: {restoring}"
