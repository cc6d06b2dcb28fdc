"""One planner for each phase. Each lists its rules by priority, and the first rule that has an action wins."""

from collections.abc import Callable

from common.api.phase import Phase
from controllers.cluster.plan import deletions, gates, hibernation, record_updates, requests, security, standby
from controllers.cluster.plan.actions import Action
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.membership import healing, outage, sizing
from controllers.cluster.plan.migration import adoption, join
from controllers.cluster.plan.predicates import wait_for
from controllers.cluster.plan.rollout import peer_tls, quota, restarts, versions, volumes, window
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap import bootstrap, copies, deadline, restore, staging
from controllers.cluster.plan.swap.stages import Stages


def _new(desired: DesiredState, observed: ObservedState) -> Action | None:
    return (
        gates.renew(desired, observed)
        or bootstrap.recover_record(desired, observed)
        or requests.take(desired, observed)
        or restore.wait_for_preparation(desired, observed)
        or bootstrap.begin(desired, observed)
    )


def _bootstrapping(desired: DesiredState, observed: ObservedState) -> Action | None:
    stages = Stages(desired, observed)
    return (
        gates.renew(desired, observed)
        or bootstrap.recover_record(desired, observed)
        or requests.take(desired, observed)
        or stages.notice_begun_epoch()
        or standby.begin_without_data(desired, observed)
        or bootstrap.follow_source(desired, observed)
        or stages.restart_if_outdated()
        or stages.follow_login()
        or _build_first_data(desired, observed, stages)
    )


def _build_first_data(desired: DesiredState, observed: ObservedState, stages: Stages) -> Action | None:
    """A standby gives up and plans again, which may find another store. A new cluster has nothing to go back to."""
    action = stages.advance() if desired.replicas else None
    if not observed.record.standby:
        return action
    return deadline.limit(desired, observed, stages.swap, stages.passed_over, action)


def _restoring(desired: DesiredState, observed: ObservedState) -> Action | None:
    stages = Stages(desired, observed)
    return (
        requests.take(desired, observed)
        or stages.notice_begun_epoch()
        or stages.restart_if_outdated()
        or stages.follow_login()
        or deadline.limit(desired, observed, stages.swap, stages.passed_over, stages.advance())
    )


def _starting(desired: DesiredState, observed: ObservedState) -> Action | None:
    return (
        requests.take(desired, observed)
        or standby.leave(desired, observed)
        or hibernation.begin(desired, observed)
        or record_updates.follow_membership(desired, observed)  # with a quorum, this ends the phase
        or healing.heal_pods(desired, observed)
        or outage.start_over(desired, observed)
        or outage.respond(desired, observed)
    )


def _running(desired: DesiredState, observed: ObservedState) -> Action | None:
    return (
        requests.take(desired, observed)
        or standby.leave(desired, observed)
        or hibernation.begin(desired, observed)
        or record_updates.follow_membership(desired, observed)
        or healing.heal_pods(desired, observed)
        or (_with_quorum if observed.quorum else outage.respond)(desired, observed)
    )


def _with_quorum(desired: DesiredState, observed: ObservedState) -> Action | None:
    return (
        security.follow_login(desired, observed)
        or healing.heal_membership(desired, observed)
        or sizing.grow_beside_restore(desired, observed)
        or staging.begin(desired, observed)
        or restore.wait_for_preparation(desired, observed)
        or adoption.end(observed)
        or standby.wait_for_seal(observed)
        or peer_tls.step(desired, observed)
        or quota.raise_while_full(desired, observed)
        or sizing.resize(desired, observed)
        or peer_tls.update_urls(desired, observed)
        or versions.prepare(desired, observed)
        or restarts.roll(desired, observed)
        or window.end_requested_restart(desired, observed)
        or security.note_ended_watches(desired, observed)
        or wait_for(observed, (member for member in observed.members[observed.record.size :] if member.pod))
        or standby.wait_for_stores(desired, observed)
        or versions.reject_unsafe_jump(desired, observed)
        or record_updates.reject_invalid_storage(desired, observed)
        or peer_tls.reject_other_urls(desired, observed)
        or hibernation.reject_on_empty_dirs(desired)
        or sizing.wait_for_kept(desired, deletions.kept(observed))
        or volumes.report_stalled(desired, observed)
        or window.wait(desired, observed)
        or security.reject_what_is_left(desired, observed)
    )


def _joining(desired: DesiredState, observed: ObservedState) -> Action | None:
    share = join.share(desired, observed)
    return (
        join.follow_source(observed)
        or requests.take(desired, observed)
        or record_updates.follow_membership(share, observed)
        or healing.heal_pods(share, observed)
        or restore.wait_for_preparation(desired, observed)
        or join.advance(share, observed)
    )


def _hibernating(desired: DesiredState, observed: ObservedState) -> Action | None:
    return (
        requests.take(desired, observed)
        or standby.leave_hibernation(desired, observed)
        or hibernation.end_or_wait(desired, observed)
        or restore.wait_for_preparation(desired, observed)
    )


def _standby(desired: DesiredState, observed: ObservedState) -> Action | None:
    return (
        standby.follow_spec(desired, observed)
        or standby.follow_volumes(observed)
        or standby.follow_stores(desired, observed)
        or requests.take(desired, observed)
        or restore.wait_for_preparation(desired, observed)
        or standby.promote(desired, observed)
    )


def _copied(desired: DesiredState, observed: ObservedState) -> Action | None:
    """Without members there is no quorum, so status then advises a restore."""
    return copies.stop_members(observed) or _running(desired, observed)


PLANNERS: dict[Phase, Callable[[DesiredState, ObservedState], Action | None]] = {
    Phase.NEW: _new,
    Phase.BOOTSTRAPPING: _bootstrapping,
    Phase.STARTING: _starting,
    Phase.RUNNING: _running,
    Phase.RESTORING: _restoring,
    Phase.HIBERNATING: _hibernating,
    Phase.STANDBY: _standby,
    Phase.COPIED: _copied,
    Phase.JOINING: _joining,
}
