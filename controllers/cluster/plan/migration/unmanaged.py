"""Members that someone else runs. The operator changes none of them, and keeps a record only for backups' sake."""

from common.api.names import GROUP
from common.api.phase import Phase
from common.digest import digest
from common.etcd.versions import SERIES
from controllers.cluster.plan import record_updates, requests
from controllers.cluster.plan.actions import Action, SaveRecord, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.migration import adoption
from controllers.cluster.plan.migration.source import external_outage
from controllers.cluster.plan.state import ObservedState


def plan(desired: DesiredState, observed: ObservedState) -> Action | None:
    return (
        (_follow_external if desired.external else _follow_aenix)(desired, observed)
        or record_updates.remember_requests(desired, observed)
        or _refuse_requests(desired, observed)
        or (_describe_external if desired.external else adoption.begin)(desired, observed)
    )


def _follow_external(desired: DesiredState, observed: ObservedState) -> Action | None:
    states = [member.state for member in observed.external_members if member.state and member.healthy]
    if not states:
        return None if observed.record.epoch else _describe_external(desired, observed)
    if (version := min(state.version for state in states)).series not in SERIES:
        return Wait(f"spec.external: etcd {version} is not supported, only {', '.join(SERIES)}.", "InvalidSpec")
    # An EtcdCluster that is created again for the same etcd continues its backups.
    first = _first_record(desired, observed, "External", states[0].cluster_id)
    return first or save(observed.record, version=str(version), running=str(version))


def _describe_external(desired: DesiredState, observed: ObservedState) -> Wait | None:
    if desired.invalid:
        return Wait(f"{desired.invalid}.", "InvalidSpec")
    if observed.quorum:
        return None
    reason, why = external_outage(observed, "spec.external")
    return Wait(why, reason)


def _follow_aenix(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    settings = observed.aenix
    versions = [str(min(states))] if (states := [m.state.version for m in observed.members if m.state]) else []
    with_pods = [member.ordinal for member in observed.members if member.pod]
    voters = [voter.ordinal for voter in observed.voters] if observed.quorum else record.voters or with_pods
    return _first_record(desired, observed, "Aenix", desired.cluster_uid) or save(
        record,
        voters=voters,
        size=1 + max(voters, default=-1),
        inherited=(settings and settings.inherited) or record.inherited,
        **dict.fromkeys(("version", "running"), next(iter(versions), record.version)),
    )


def _first_record(desired: DesiredState, observed: ObservedState, kind: str, identity: object) -> SaveRecord | None:
    """Status has the only copy, so its names must come out the same if that is lost, and no old request may run."""
    record = observed.record
    lineage = digest(identity)[:8]
    if record.epoch:
        return None
    why = "Someone else runs these members. The operator reports on them, and backs them up."
    handled = record.requests
    if keys := desired.requests.get("restore-keys"):
        why += " The existing restore-keys annotation is not run."
        handled = handled.add("restore-keys", keys)
    changes = {"lineage": lineage, "epoch": f"1-{lineage}", "settled": True, "handled": handled, "closed": False}
    return save(record, why, "Unmanaged", phase=Phase.UNMANAGED, unmanaged=kind, **changes)


def _refuse_requests(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    way = "export a point with kubectl etcd export, and give that to etcdutl" if desired.external else "adopt them"
    if value := requests.open_request(desired, record, "restore"):
        why = "A whole restore stops the members, and someone else runs these"
        return requests.refuse_restore(observed, value, f"{why}. Restore chosen keys with --prefix, or {way}.")
    refused = ("restart", "replace-member", "cutover")
    for kind in (*refused, "adopt") if desired.external else refused:
        if value := requests.open_request(desired, record, kind):
            why = f"{GROUP}/{kind}: someone else runs the members, so the operator changes none."
            return save(record, why, "RequestRefused", True, handled=record.requests.add(kind, value))
    return None
