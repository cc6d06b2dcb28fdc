"""Before serving members stop on purpose, the backup controller fences them and archives their last write.

Only this controller decides that they stop, so it also lifts the fence whenever they go on instead.
"""

from datetime import timedelta

from common.api.record import Seal, SiteCause
from common.etcd.members import FENCE
from controllers.cluster.plan import deletions
from controllers.cluster.plan.actions import Action, DisarmAlarm, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.state import ObservedState

PATIENCE = timedelta(minutes=10)
_WAITING = "Waiting for the backup controller to archive the last writes."


def cause_for_another_site(desired: DesiredState, observed: ObservedState) -> SiteCause:
    """Why the members should stop for another site now. A store that does not answer stops nobody."""
    record = observed.record
    if observed.taken_over:
        return "takeover"
    is_free = not (record.has_open_restore or record.copied_from or record.join)
    return "handover" if desired.standby and observed.site.may_hand_over and is_free else ""


def should_hibernate(desired: DesiredState, observed: ObservedState) -> bool:
    has_work = observed.record.has_open_restore or cause_for_another_site(desired, observed)
    return deletions.may_stop_all(desired, observed) and not (desired.replicas or has_work)


def _is_wanted(desired: DesiredState, observed: ObservedState, seal: Seal) -> bool:
    if seal.cause == "takeover":
        return True
    if seal.cause == "handover":
        return not desired.paused and bool(cause_for_another_site(desired, observed))
    return not desired.paused and bool(observed.record.swap or should_hibernate(desired, observed))


def release(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    if record.seal and not _is_wanted(desired, observed, record.seal):
        return save(record, seal=None)
    restore = record.restore
    if restore and restore.undo and record.swap and observed.quorum and not record.seal:
        return save(record, restore=restore.model_copy(update={"undo": ""}))  # later writes would be missing from it
    if observed.fenced and not (record.seal or record.asleep or record.standby or observed.taken_over):
        return DisarmAlarm("Letting the members take writes again.", (FENCE,))
    return None


def before_restore(observed: ObservedState) -> Action | None:
    """None once the members may stop."""
    record = observed.record
    restore = observed.record.restore
    answer = observed.sealed
    if not (record.epoch and restore) or restore.skip_safety_backup or restore.from_survivor:
        return None
    if not observed.quorum:
        lost = restore.needs_undo and not restore.undo
        return Wait("The quorum was lost before the last writes were archived.") if lost else None
    if not record.seal or (answer and answer.point and not observed.fenced):
        return save(record, seal=new(observed), restore=restore.model_copy(update={"needs_undo": True, "undo": ""}))
    if not (answer and answer.point):
        return Wait(f"{_WAITING} {answer.error if answer else ''}".strip())
    return save(record, restore=restore.model_copy(update={"undo": answer.point}))


def before_hibernation(observed: ObservedState) -> Action | None:
    """The volumes stay, so a store that fails does not keep the members running."""
    record = observed.record
    if not record.seal:
        return save(record, seal=new(observed))
    if observed.sealed or observed.now > record.seal.since + PATIENCE:
        return None
    return wait(observed)


def wait(observed: ObservedState) -> Wait:
    return Wait(f"{_WAITING} {observed.sealed.error if observed.sealed else ''}".strip(), "AwaitingBackup")


def new(observed: ObservedState, cause: SiteCause = "") -> Seal:
    return Seal(
        id=observed.token, since=observed.now.replace(microsecond=0), cause=cause, taken_over=observed.taken_over
    )
