"""A restore restarts every member at once, so it must not be the first to try a Pod template.

The StatefulSet goes back to the template that serves, until the members serve again. The rollout then goes on.
"""

from datetime import timedelta

from common.api.record import KeptTemplate
from common.etcd.versions import Version
from controllers.cluster.plan.actions import SaveRecord, Wait, save
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.state import ObservedState

_TO_COME_BACK = timedelta(minutes=2)


def to_keep(observed: ObservedState) -> KeptTemplate | None:
    """None if the spec's template has served, or if none serves: then the spec's may be the cure."""
    record = observed.record
    if record.swap:
        return record.kept_template
    serving = [(voter.pod, voter.state) for voter in observed.voters if voter.healthy and voter.pod and voter.state]
    if any(pod.template == record.template for pod, _ in serving):
        return None
    for pod, state in serving:
        # The new data is built for the record's version and peer URLs.
        fits = pod.peer_tls == record.peer_tls and state.version.series == Version.parse(record.version).series
        if pod.template and fits:
            return KeptTemplate(template=pod.template)
    return None


def mount_error(observed: ObservedState) -> str:
    """A Pod goes on running after a Secret that it has mounted is deleted, but no new one like it would start."""
    kept = to_keep(observed)
    template = kept.template if kept else observed.record.template
    if not (secret := observed.missing_secrets.get(template)):
        return ""
    advice = "Put it back, or let a spec that does without it roll out, and ask again."
    return f"The members could not start again, because their Pods mount the missing Secret {secret!r}. {advice}"


def wait_until_kept(observed: ObservedState) -> Wait | None:
    kept = observed.record.kept_template
    if not kept or observed.stuck_template == kept.template:
        return None
    why = "The StatefulSet cannot be given the Pod template that the members run with."
    return Wait(f"{why} If that lasts, revert the pending change of the spec, or let it roll out before the restore.")


def release(observed: ObservedState) -> SaveRecord | None:
    record = observed.record
    kept = record.kept_template
    if not kept or record.swap:
        return None
    voters = observed.voters
    if all(voter.healthy for voter in voters) or all(_stays_pending(observed, voter) for voter in voters):
        return save(record, kept_template=None)
    if not kept.until:
        until = observed.now.replace(microsecond=0) + _TO_COME_BACK
        return save(record, kept_template=kept.model_copy(update={"until": until}))
    is_loading = any(v.pod and v.pod.stage == "running" and not v.pod.started for v in observed.voters)
    return save(record, kept_template=None) if observed.now > kept.until and not is_loading else None


def _stays_pending(observed: ObservedState, member: Member) -> bool:
    """A Pod that has only just been made does not count: a restore may be cancelled at any moment."""
    pod = member.pod
    return bool(pod and pod.stage == "pending" and (pod.is_refused or observed.now > pod.created + _TO_COME_BACK))
