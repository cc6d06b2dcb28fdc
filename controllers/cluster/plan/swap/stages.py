"""The swap, which bootstrap and restore share: hold every gate, build new data directories, then begin the epoch.

Until that last write nothing has changed, and releasing the gates brings the old data back.
After it no permit to build is given again, so no initial member can start twice from nothing.
"""

from datetime import timedelta

from common.api.phase import Phase
from common.api.record import Beginning, Restore
from common.etcd.members import quorum
from common.kube.lease import Priority
from controllers.cluster.plan import deletions, standby
from controllers.cluster.plan.actions import STOP_SECONDS, Action, DeletePVC, RestartPods, SetPermits, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.gates import waits_at_old_gate
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.predicates import (
    initial_ordinals,
    is_absent,
    names,
    next_epoch,
    outdated,
    permit_for,
    pvc_mismatch,
    wait_for,
)
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap import seal, survivor, template
from controllers.cluster.plan.swap.restore import begin_swap, fail_restore

_SCHEDULING = timedelta(minutes=2)


class Stages:
    def __init__(self, desired: DesiredState, observed: ObservedState) -> None:
        assert observed.record.swap
        self.desired = desired
        self.observed = observed
        self.record = observed.record
        self.swap = observed.record.swap
        self.initial_members = [observed.member(ordinal) for ordinal in self.swap.initial_members]
        absent = (member for member in observed.members if is_absent(desired, observed, member))
        self.passed_over = [member for member in absent if member not in self.initial_members]

    def notice_begun_epoch(self) -> Action | None:
        """A gate already has the new data in place, so the copies of the record that knew it are lost."""
        new = (self.record.lineage, self.swap.epoch)
        begun = any(m.gate and (m.gate.lineage, m.gate.epoch) == new for m in self.observed.members)
        return self._begin_epoch() if begun else None

    def restart_if_outdated(self) -> Action | None:
        """In another epoch, no gate keeps what it has built."""
        restore = self.record.restore
        answer = self.observed.prepared
        initial = set(self.swap.initial_members)
        able = set(initial_ordinals(self.desired, self.observed))
        unfit = initial - able or len(initial) < quorum(self.desired.replicas)
        if self.swap.source != "survivor" and self.desired.replicas and unfit:
            return self._begin_again(restore)
        # The plan was lost, and its successor gives other bytes.
        if restore and answer and answer.id == restore.id and answer.checksum not in ("", restore.checksum):
            restore = restore.model_copy(update={"checksum": answer.checksum})
            return self._begin_again(restore)
        return None

    def follow_login(self) -> Action | None:
        """Data that comes from no backup is built again if the login changes before any member has it."""
        login = self.observed.first_login
        if self.swap.source == "backup":
            return None
        if login is None and self.swap.source == "empty":
            return Wait("Waiting until the login that the members start with is stored.")
        # A recovery does without it if need be. A Pod template that is kept may not mount it.
        wanted = "" if self.record.kept_template else login or ""
        again = self.swap.model_copy(update={"epoch": next_epoch(self.observed), "login": wanted})
        return save(self.record, swap=again) if wanted != self.swap.login else None

    def _begin_again(self, restore: Restore | None) -> Action | None:
        if members := deletions.newly_overwritten(self.desired, self.observed, self.swap):
            why = f"The restore now needs the volumes of {names(members)}, which may hold writes that no backup has."
            return fail_restore(self.record, f"{why} The old data stays. Ask again, so that it is backed up first.")
        return begin_swap(self.desired, self.observed, self.swap.source, restore)

    def advance(self) -> Action | None:
        """Each stage has nothing to do once it is complete."""
        return (
            template.wait_until_kept(self.observed)
            or self._stop_members()
            or self._permit_early()
            or self._wait_until_stopped()
            or self._delete_unused_pvcs()
            or self._wait_for_gates()
            or self._choose_survivor()
            or self._build(self.initial_members)
            or standby.wait_for_turn_to_begin(self.desired, self.observed)
            or self._begin_epoch()
        )

    def _stop_members(self) -> Action | None:
        """Stops the members. The unhealthy ones, which may not come back, go first, while the others still serve."""
        stop = list(filter(self._must_stop, self.observed.members))
        unhealthy = [member for member in stop if not member.healthy]
        if stop and not unhealthy and (action := self._wait_for_unhealthy()):
            return action
        others_serve = unhealthy and self.observed.quorum
        if not others_serve and (action := seal.before_restore(self.observed)):
            return action
        ordinals = tuple(member.ordinal for member in unhealthy or stop)
        why = f"Stopping {names(unhealthy or stop)} to replace the data."
        return RestartPods(why, ordinals, STOP_SECONDS, lease=Priority.URGENT) if stop else None

    def _must_stop(self, member: Member) -> bool:
        if not (pod := member.pod) or pod.terminating:
            return False
        # A stalled Pod that the swap skips must not start later with the configuration from before the swap.
        stale = self._is_stalled(member) and not (self.swap.started and pod.created >= self.swap.started)
        return pod.past_gate or stale or outdated(self.observed, member) or waits_at_old_gate(self.observed, member)

    def _is_stalled(self, member: Member) -> bool:
        """It has a node, but its gate does not start, as when its disk is gone. The new epoch can do without it."""
        waited = member.pod and member.pod.stage == "pending" and self.observed.now > member.pod.created + _SCHEDULING
        return bool(waited and self.swap.started and member not in self.initial_members)

    def _wait_for_unhealthy(self) -> Action | None:
        unhealthy = (member for member in self.observed.members if not (member.healthy or member in self.passed_over))
        late = (m for m in unhealthy if (m.pod and m.pod.terminating) or (m in self.initial_members and not m.gate))
        return wait_for(self.observed, late) or self._build_while_others_serve()

    def _build_while_others_serve(self) -> Action | None:
        """If what is wrong with a member keeps it from building its data, the restore fails without an outage."""
        waiting = [member for member in self.initial_members if member.gate]
        if not (waiting and self.observed.quorum) or self.record.seal:
            return None
        return self._wake_gates(waiting) or self._wait_for_own_data(waiting) or self._build(waiting)

    def _permit_early(self) -> Action | None:
        """Building changes nothing, so a gate need not wait for the other members."""
        early = list(filter(self._may_build_early, self.initial_members))
        return self._permit(early) if self.swap.source != "survivor" else None

    def _may_build_early(self, member: Member) -> bool:
        pod = member.pod
        pvc = member.pvc
        if not pod or pod.terminating or (pod.permit and pod.permit.epoch == self.swap.epoch):
            return False
        if pvc and not (pvc.ours and pvc.capacity):
            return False
        if member.gate:
            return self.observed.gate_is_current(member) and not self.observed.has_foreign_data(member)
        return True  # a permit that is there before the gate spares the outage a round through the kubelet

    def _wait_until_stopped(self) -> Action | None:
        """Stopped means that the kubelet said so. A Pod on an unreachable node may still serve."""
        stopping = (m for m in self.observed.members if m.pod and m.pod.terminating and m not in self.passed_over)
        return wait_for(self.observed, stopping)

    def _delete_unused_pvcs(self) -> Action | None:
        for member in self.observed.members:
            unused = deletions.is_unused(self.observed, member) and not member.gate
            going = member.pvc and member.pvc.deleting and not member.pod
            if unused and not going and (why := pvc_mismatch(self.observed, member)):
                return DeletePVC(f"Deleting the unused PVC of {member.name}: {why}.", member.ordinal)
        return None

    def _wait_for_gates(self) -> Action | None:
        needed = list(filter(self._gate_is_needed, self.observed.members))
        return (
            self._wait_for_own_data(self.initial_members)
            or self._wake_gates(needed)
            or wait_for(self.observed, (member for member in needed if not member.gate))
        )

    def _wait_for_own_data(self, members: list[Member]) -> Wait | None:
        return wait_for(self.observed, filter(self.observed.has_foreign_data, members), "ForeignVolume")

    def _wake_gates(self, members: list[Member]) -> SetPermits | None:
        behind = [member.ordinal for member in members if member.gate and not self.observed.gate_is_current(member)]
        return SetPermits("", dict.fromkeys(behind)) if behind else None

    def _gate_is_needed(self, member: Member) -> bool:
        """A Pod that no node takes is not running. But it gets a moment while it may be the best survivor."""
        choosing = self.swap.source == "survivor" and not self.initial_members
        unscheduled = member.pod and member.pod.stage == "unscheduled"
        hopeless = member.volume_node and member.volume_node.retired
        awaited = choosing and not hopeless and self.observed.now < self.swap.since + _SCHEDULING
        skipped = (unscheduled or member in self.passed_over) and not awaited
        present = member.ordinal < self.record.size and not (skipped or self._is_stalled(member))
        return present or member in self.initial_members

    def _choose_survivor(self) -> Action | None:
        chosen = any(member.gate and not member.gate.damaged for member in self.initial_members)
        return survivor.choose(self.desired, self.observed) if self.swap.source == "survivor" and not chosen else None

    def _build(self, members: list[Member]) -> Action | None:
        gates = [(member, member.gate) for member in members if member.gate]
        if not (unfinished := [(member, gate) for member, gate in gates if gate.staged != self.swap.epoch]):
            return None
        for member, gate in gates:
            if gate.error:
                return Wait(f"{member.name} cannot build its data: {gate.error}.", "BuildFailed")
        idle = [member for member, gate in unfinished if not gate.building]
        return self._permit(idle) or Wait(f"Waiting for {names(members)} to build the new data.")

    def _permit(self, members: list[Member]) -> SetPermits | None:
        permit = permit_for(self.desired, self.observed, self.swap)
        return SetPermits("", {member.ordinal: permit for member in members}) if members else None

    def _begin_epoch(self) -> Action | None:
        record = self.record
        swap = self.swap
        newly_kept = deletions.kept_by_backup(self.observed, swap, self.passed_over)
        kept = sorted({*record.kept, *(member.ordinal for member in newly_kept)})
        return save(
            record,
            f"Starting {names(self.initial_members)} on the new data.",
            "EpochBegun",
            phase=Phase.STARTING,
            epoch=swap.epoch,
            voters=swap.initial_members,
            members=[],
            kept=kept,
            discardable=deletions.unneeded_in(self.observed, swap.epoch, [*swap.initial_members, *kept]),
            revision_ceiling=max(record.revision_ceiling, swap.revision + 1),
            began=self._beginning(),
            seal=None,
            handled=record.handled
            if record.epoch
            else record.requests.add("bootstrap", self.desired.bootstrap_request),
            root_has_password=False,
            adopting=[],
            positions={},
            tried_point="",
        )

    def _beginning(self) -> Beginning:
        grant = self.observed.site.grant if self.record.standby else None
        own_folder = "" if self.record.epoch and not grant else self.desired.own_folder
        cause = grant.cause if grant else ""
        began = Beginning(source=self.swap.source, time=self.observed.now, own_folder=own_folder, cause=cause)
        if self.swap.source == "empty" or not (restore := self.record.restore):
            return began
        restored = restore.model_dump(include={"folder", "timeline", "revision"})
        return began.model_copy(update={"request": restore.point, **restored})
