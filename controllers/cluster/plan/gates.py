"""The operator works only with gates of its own image. A serving Pod keeps an older one, which passes by itself."""

from common.kube.lease import Priority
from controllers.cluster.plan import deletions
from controllers.cluster.plan.actions import RestartPods
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.state import ObservedState


def waits_at_old_gate(observed: ObservedState, member: Member) -> bool:
    """The gate holds it, or cannot run. And the StatefulSet would give its next Pod today's gate."""
    pod = member.pod
    if not pod or pod.terminating or not pod.has_gate or observed.has_old_gate_image:
        return False
    is_held = member.gate is not None or (pod.stage == "pending" and member.fails_to_start)
    return is_held and pod.gate_image != observed.record.gate_image


def renew(desired: DesiredState, observed: ObservedState) -> RestartPods | None:
    """A Pod that would take data with it is left to healing, which first removes its member."""
    for member in observed.members:
        if desired.invalid and member.ordinal in desired.certificate_faults:
            continue  # a new Pod may be unable to mount its Secret
        if waits_at_old_gate(observed, member) and deletions.may_delete_waiting_pod(desired, member):
            why = f"Restarting {member.name}, which waits to start with the image of an earlier operator."
            return RestartPods(why, (member.ordinal,), lease=Priority.URGENT)
    return None
