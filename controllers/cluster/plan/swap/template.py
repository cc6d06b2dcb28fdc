"""A restore restarts every member at once, so it must not be the first to try a Pod template.

The StatefulSet goes back to the template that serves, until the members serve again. The rollout then goes on.
"""

from datetime import timedelta

from common.api.record import KeptTemplate
from common.etcd.versions import Version
from controllers.cluster.plan.actions import SaveRecord, Wait, save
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
    if all(voter.healthy for voter in observed.voters):
        return save(record, kept_template=None)
    if not kept.until:
        until = observed.now.replace(microsecond=0) + _TO_COME_BACK
        return save(record, kept_template=kept.model_copy(update={"until": until}))
    is_loading = any(v.pod and v.pod.stage == "running" and not v.pod.started for v in observed.voters)
    return save(record, kept_template=None) if observed.now > kept.until and not is_loading else None
