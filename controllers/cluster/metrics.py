"""Metrics, and the warnings that no condition carries."""

from dataclasses import dataclass
from datetime import timedelta

from common.api.metadata import RESERVED, declared
from common.api.status import AWAITING_WINDOW, CAN_GROW
from common.metrics import ClusterGauge
from common.units import timestamp
from controllers.cluster.observe import Observation
from controllers.cluster.security.certificates.faults import expiries
from controllers.cluster.status import SPREAD
from controllers.runtime.context import Context

_EXPIRY_NOTICE = timedelta(days=14)

ready = ClusterGauge("cluster_ready", "1 while a quorum serves clients.")
initialized = ClusterGauge("cluster_initialized", "1 once the cluster has formed.")
synchronized = ClusterGauge("cluster_synchronized", "1 while what runs equals the spec.")
awaiting_window = ClusterGauge("cluster_awaiting_window", "1 while a change waits for the maintenance window.")
paused = ClusterGauge("cluster_paused", "1 while spec.paused is set.")
wanted = ClusterGauge("members_wanted", "How many voters there should be, which is usually spec.replicas.")
healthy = ClusterGauge("members_ready", "Voters that serve linearizable reads.")
spread = ClusterGauge("members_spread", "0 while one node or zone holds a quorum.")
cannot_grow = ClusterGauge("storage_cannot_grow", "1 for the reason why the volumes will not grow.", "reason")
restore = ClusterGauge("restore_phase", "1 for the phase of the last restore.", "phase")
expiry = ClusterGauge("certificate_expiry_timestamp_seconds", "When a certificate ends.", "field")


@dataclass
class _Warned:
    messages: frozenset[str] = frozenset()


async def publish(ctx: Context, seen: Observation) -> None:
    cluster = ctx.cluster
    ready.set(cluster, seen.state.serves_clients)
    initialized.set(cluster, cluster.condition("Initialized").status == "True")
    synchronized.set(cluster, cluster.condition("Synchronized").status == "True")
    awaiting_window.set(cluster, cluster.condition("Synchronized").reason == AWAITING_WINDOW)
    paused.set(cluster, cluster.spec.paused)
    is_missed = not (seen.state.serves or cluster.spec.standby)
    wanted.set(cluster, cluster.wanted_voters or (cluster.spec.replicas if is_missed else 0))
    healthy.set(cluster, cluster.status.ready_replicas)
    spread.clear(cluster)
    if cluster.condition(SPREAD).status != "Unknown":
        spread.set(cluster, cluster.condition(SPREAD).status == "True")
    cannot_grow.clear(cluster)
    if cluster.condition(CAN_GROW).status == "False":
        cannot_grow.set(cluster, 1, cluster.condition(CAN_GROW).reason)
    restore.clear(cluster)
    if cluster.status.restore and cluster.status.restore.phase:
        restore.set(cluster, 1, cluster.status.restore.phase)

    warnings = {}
    if cluster.spec.replicas and cluster.spec.replicas % 2 == 0 and not cluster.spec.external:
        count = cluster.spec.replicas
        warnings[f"spec.replicas: {count} members tolerate no more failures than {count - 1}."] = "EvenReplicas"
    for field, part, given in declared(cluster.raw.get("spec", {})):
        overridden = {key for key, own in cluster.selector.items() if part == "labels" and given.get(key, own) != own}
        if reserved := sorted(given.keys() & RESERVED | overridden):
            warnings[f"{field}: these keys are reserved, and are not applied: {', '.join(reserved)}."] = "ReservedKey"
    expiry.clear(cluster)
    for field, end in expiries(seen.credentials):
        expiry.set(cluster, end.timestamp(), field)
        if end < seen.state.now + _EXPIRY_NOTICE:
            warnings[f"{field}: the certificate expires at {timestamp(end)}."] = "CertificateExpiring"
    warned = ctx.state(_Warned)
    for message in sorted(warnings.keys() - warned.messages):
        await ctx.event(warnings[message], message, warning=True)
    warned.messages = frozenset(warnings)
