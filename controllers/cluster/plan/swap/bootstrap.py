"""A cluster without data: bootstrap it, or take up the data that its volumes turn out to hold."""

from common.api.phase import Phase
from common.api.record import PeerTls, Record
from common.api.spec import Tls
from common.api.status import BACKUPS_EXIST
from common.gate import epoch_number
from controllers.cluster.plan import deletions
from controllers.cluster.plan.actions import Action, RestartPods, Wait, save
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.migration import adoption, join
from controllers.cluster.plan.predicates import next_epoch, wait_for
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.plan.swap.restore import begin_swap, request_restore


def begin(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    if fault := desired.certificate_fault(range(desired.replicas)):
        return Wait(f"{fault}.", "BadCertificate")
    if desired.joins:
        return join.begin(desired, observed)
    if desired.bootstrap and desired.replicas:
        point = desired.bootstrap.point
        why = f"Bootstrapping the cluster from {point!r}, as spec.bootstrap.restore says."
        return request_restore(record, observed.token, point, why, bootstrap=True, origin=desired.origin)
    if not desired.replicas:
        return None
    if not deletions.may_start_empty(desired, observed):
        return _wait_for_decision(observed)
    return begin_swap(desired, observed, "empty", record.restore)


def _wait_for_decision(observed: ObservedState) -> Wait:
    backups = observed.backup_ready
    if not (backups and backups.status == "False"):
        return Wait("Waiting for the backup controller to look for backups of an earlier cluster of this name.")
    if backups.reason == BACKUPS_EXIST:
        return Wait(backups.message, BACKUPS_EXIST)
    why = "The cluster does not start, because its folder cannot be listed and may hold the backups of a lost cluster."
    advice = "Mend that, or set spec.bootstrap.empty: true to start empty all the same."
    return Wait(f"{why} {advice} {backups.message}", "StoreUnavailable")


def follow_source(desired: DesiredState, observed: ObservedState) -> Action | None:
    """Starts over if spec.bootstrap.restore changes while the gates build."""
    record = observed.record
    swap = observed.record.swap
    if record.standby:
        return None
    if swap and desired.joins:
        return save(record, phase=Phase.NEW, restore=None)
    if swap and swap.source == "empty" and not (desired.bootstrap or deletions.may_start_empty(desired, observed)):
        return save(record, phase=Phase.NEW)
    if not (swap and desired.bootstrap):
        return None
    if desired.origin != swap.origin:
        why = "spec.bootstrap.restore has changed, so the bootstrap starts over."
        return save(record, why, "BootstrapChanged", phase=Phase.NEW, restore=None)
    return save(record, phase=Phase.NEW) if swap.source == "empty" and desired.bootstrap.if_missing == "Wait" else None


def recover_record(desired: DesiredState, observed: ObservedState) -> Action | None:
    """Every copy of the record is lost, but the volumes hold a cluster."""
    record = observed.record
    markers = {(m.gate.lineage, m.gate.epoch) for m in observed.members if m.gate and m.gate.disk == "data"}
    if not desired.persistent and any(m.state or (m.pod and m.pod.ready) for m in observed.members):
        why = "Members serve from emptyDirs, but every copy of their record is lost, so the operator leaves them alone."
        return Wait(f"{why} Save a snapshot with etcdctl, delete the Pods, and restore the snapshot.", "ForeignObject")
    for member in (m for m in observed.members if m.pvc and m.pvc.deleting):
        if member.pod and not member.pod.terminating and not member.pod.past_gate:
            return RestartPods(f"Deleting the Pod {member.name}, so that its deleted PVC can go.", (member.ordinal,))
        why = f"Waiting for the deleted PVC {member.identity.pvc} to go."
        if member.pod and not member.pod.terminating:
            why += f" An etcd still runs on it. To give its data up, run: {desired.kubectl} delete pod {member.name}"
        return Wait(why)
    if observed.left_behind and (action := adoption.inspect_volumes(observed)):
        return action
    if not (markers or observed.left_behind):
        return None
    if len({lineage for lineage, _ in markers}) > 1:
        why = "The PVCs hold the data of different clusters, so the operator leaves them alone."
        return Wait(f"{why} Delete those that do not belong to this cluster.", "ForeignVolume")
    if action := wait_for(observed, (m for m in observed.members[: record.size] if not m.gate)):
        return action
    first = (record.lineage, next_epoch(observed))
    lineage, epoch = max(markers, key=lambda marker: epoch_number(marker[1]), default=first)
    return _take_up(desired, observed, lineage, epoch)


def _as_the_data_was(desired: DesiredState, observed: ObservedState) -> Record | Wait:
    """This is no new cluster after all. If the spec asks for more TLS, it gets that by the usual steps."""
    record = observed.record
    found = {member.gate.peer_tls for member in observed.members if member.gate}
    if found - {""} == {"Secret"} and not (desired.tls.peer_secret or observed.left_behind):
        why = "The PVCs hold the data of members that use peer TLS, and the spec has none."
        return Wait(
            f"{why} Name a peerSecret or remove spec.security.tls.enabled, and change that later.", "InvalidSpec"
        )
    if observed.left_behind or not found & {"Plain", "SelfSigned"}:
        return record
    before = PeerTls("https", "SelfSigned") if "SelfSigned" in found else PeerTls("http", "")
    changed = record.with_peer_tls(before, record.peer_url)
    return changed.model_copy(update={"closed": bool(desired.tls_enabled), "tls": Tls()})


def _take_up(desired: DesiredState, observed: ObservedState, lineage: str, epoch: str) -> Action | None:
    record = _as_the_data_was(desired, observed)
    if isinstance(record, Wait):
        return record
    voters = [member.ordinal for member in observed.members if member.pvc]
    unmarked = [member.name for member in observed.members if member.gate and member.gate.adoptable]
    handled = record.requests.add("restore", desired.requests.get("restore", ""))
    for kind in ("restore-keys", "adopt", "takeover"):
        if request := desired.requests.get(kind):
            handled = handled.add(kind, request)
    outcome = "" if record.standby else ", so the members start on it"
    return save(
        record,
        f"The PVCs hold this cluster's data{outcome}. An existing restore annotation is not run.",
        "Adopted",
        phase=Phase.STANDBY if record.standby else Phase.STARTING,
        lineage=lineage,
        epoch=epoch,
        voters=voters,
        size=max(record.size, *(ordinal + 1 for ordinal in voters)),
        kept=deletions.kept_without_record(observed, epoch),
        adopting=unmarked if observed.left_behind else [],
        restore=None,
        handled=handled,
    )
