"""Reads Kubernetes and asks etcd, and builds the observed state from the answers."""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import datetime

from common.api.cluster import Cluster
from common.api.model import Json
from common.api.names import ORDINALS
from common.api.record import Record
from common.api.status import CERTIFICATES_READY
from common.errors import SpecError
from common.etcd.errors import EtcdError, HandshakeFailed, LoginRefused
from common.etcd.logs import DIVERGED
from common.etcd.target import Probe, membership
from common.kube.credentials import Credentials
from common.kube.target import list_external_pods, target_of
from controllers.cluster import rollout_slots
from controllers.cluster.observe.aenix import aenix_settings, left_behind
from controllers.cluster.observe.drift import check_storage, list_safeguards, list_writes
from controllers.cluster.observe.evidence import Comparison, ask_gate, compare_hashes, crash_log, with_crash_log
from controllers.cluster.observe.external import external_members
from controllers.cluster.observe.inventory import Inventory, take_inventory
from controllers.cluster.observe.kubelet import read_pod, read_pvc
from controllers.cluster.observe.login import ask_login, with_login_secret
from controllers.cluster.observe.memory import Memory
from controllers.cluster.observe.mounts import missing_secrets
from controllers.cluster.observe.namespace import assigned_ids, user_of_aenix
from controllers.cluster.observe.nodes import with_nodes
from controllers.cluster.observe.revisions import kept_stateful_set
from controllers.cluster.observe.spec import check_source, invalidated, minimal_spec, read_spec
from controllers.cluster.observe.writes import Writes
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import ExternalMember, Member, match_peers
from controllers.cluster.plan.migration.join import without_stranger
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.resources.stateful_set import stateful_set
from controllers.runtime.context import Context
from controllers.runtime.links import unlinked


@dataclass(frozen=True)
class Observation:
    """The planner's inputs, and the objects and connections behind them for acting."""

    state: ObservedState
    desired: DesiredState
    inventory: Inventory
    credentials: Credentials
    probes: dict[str, Probe]
    writes: Writes
    safeguards: Writes


@dataclass
class _LastCredentials:
    """They still reach the members while a Secret is missing."""

    credentials: Credentials = field(default_factory=Credentials)


async def observe(ctx: Context) -> Observation:
    cluster = ctx.cluster
    inventory, record = await take_inventory(ctx)
    invalid = None
    last = ctx.state(_LastCredentials)
    try:
        last.credentials = await ctx.credentials(record)
    except SpecError as error:
        invalid = error
    credentials = last.credentials
    are_fresh = invalid is None
    if are_fresh and credentials.password_error:
        invalid = credentials.password_error
    try:
        external = await list_external_pods(ctx.kube, cluster, record)
    except SpecError as error:
        invalid = error
        external = []
    pods = inventory.own_pods
    answers = await target_of(cluster, record, [*pods, *external], credentials.access).probe(ctx.clients)
    probes = {probe.name: probe for probe in answers}
    observed = without_stranger(await _state(ctx, inventory, record, probes, external))
    members = None
    try:
        if not invalid:
            desired = read_spec(cluster, credentials, ctx.settings, observed.now, pods)
            if not record.epoch:
                check_source(cluster.spec)
            check_storage(inventory, record)
            members = _stateful_set(cluster, record, desired, credentials)
    except SpecError as error:
        invalid = error
    if invalid:
        desired = invalidated(minimal_spec(cluster, credentials, ctx.settings, observed.now, pods), invalid)
    members = await kept_stateful_set(ctx, inventory, record, members) or members
    writes = list_writes(ctx, inventory, observed, members)
    observed = await with_login_secret(ctx, observed, credentials if are_fresh else None, writes)
    safeguards = list_safeguards(ctx, inventory, observed)
    observed = replace(
        ctx.state(Memory).add_to(observed, cluster, inventory, ctx.clock.monotonic()),
        lacks_safeguards=bool(safeguards.calls),
        drift=bool(writes.calls),
        foreign_object=writes.foreign_object,
        blockers=tuple(writes.blockers),
        stuck_template=writes.stuck_template,
        has_old_gate_image=writes.has_old_gate_image,
    )
    return Observation(observed, desired, inventory, credentials, probes, writes, safeguards)


def _stateful_set(cluster: Cluster, record: Record, desired: DesiredState, credentials: Credentials) -> Json | None:
    """Before an adoption it is never written, but what is wrong with its template must show."""
    if record.unmanaged:
        record = record.model_copy(update={"volume_size": desired.volume_size})
    return stateful_set(cluster, record, credentials) if record.version and not desired.external else None


async def _state(
    ctx: Context, inventory: Inventory, record: Record, probes: dict[str, Probe], external_pods: list[Json]
) -> ObservedState:
    cluster = ctx.cluster
    status = cluster.status
    ready = cluster.condition("Ready")
    # Our own members are believed first, because no gate keeps the others from starting a cluster of their own.
    own_probes = [probes[pod["metadata"]["name"]] for pod in inventory.own_pods]
    peers = membership(own_probes) or membership(probes.values())
    lookups = (_member(ctx, inventory, record, i, probes.get(cluster.member_name(i))) for i in ORDINALS)
    declared_urls = [member.peer_url for member in cluster.declared_members]
    own_peers = () if cluster.spec.external else peers or ()
    members, unknown = match_peers(await asyncio.gather(*lookups), declared_urls, own_peers)
    external: tuple[ExternalMember, ...] = ()
    if cluster.external_pods(record) or record.join:
        others = peers and (peers if cluster.spec.external else unknown)
        external = external_members(cluster, external_pods, probes, others)
        unknown = ()
    members = await asyncio.gather(*(with_nodes(ctx, inventory, member) for member in members))

    healthy = [probe for probe in probes.values() if probe.healthy]
    alarms = {alarm for probe in healthy if probe.state for alarm in probe.state.alarms if alarm.kind == "CORRUPT"}
    hashes = Comparison()
    size = sum(member.is_voter for member in members) + sum(member.is_voter for member in external)
    if healthy and (alarms or any(member.diverged for member in members)):
        hashes = await compare_hashes(healthy, size, frozen=bool(alarms))
        damage = "its data differs from the majority's"
        members = [replace(m, damage=damage) if m.name in hashes.outliers and alarms else m for m in members]
    if hashes.agree:  # otherwise a member that will not start beside a different peer may be the one that is right
        members = [replace(m, damage=DIVERGED) if m.diverged else m for m in members]
    backup_ready = cluster.condition("BackupReady")
    may_have_left = cluster.spec.is_persistent and not record.epoch
    return ObservedState(
        now=ctx.clock.now(),
        token=ctx.ports.randomness.token(4),
        record=record,
        created=datetime.fromisoformat(cluster.raw["metadata"]["creationTimestamp"]),
        unreadable_record=inventory.unreadable_record(status.record),
        members=tuple(members),
        quorum=peers is not None,
        quorum_since=ready.last_transition_time if ready.status == "True" else None,
        unlinked=await unlinked(ctx, own_probes, inventory.own_pods),
        unknown_members=unknown,
        external_members=external,
        aenix=aenix_settings(inventory) if inventory.awaits_adoption(record) else None,
        left_behind=left_behind(inventory, await user_of_aenix(ctx)) if may_have_left else (),
        corrupt_alarms=tuple(sorted(alarms, key=lambda alarm: alarm.member_id)),
        hashes_agree=hashes.agree,
        hashes_differ=hashes.differ,
        login=await ask_login(ctx, record, healthy),
        revocation=status.revocation,
        certificates=cluster.condition(CERTIFICATES_READY),
        classes=inventory.classes,
        missing_secrets=await missing_secrets(ctx, record, inventory.own_pods),
        assigned_ids=await assigned_ids(ctx, record),
        has_rollout_slot=rollout_slots.has_rollout_slot(ctx),
        prepared=status.prepared,
        is_verifying=cluster.condition("RestorePrepared").reason == "Proving",
        backup_taken_for=status.backup.taken_for,
        backup_ready=backup_ready if backup_ready.observed_generation == cluster.generation else None,
        empty_folder=status.backup.empty_folder,
        sealed=status.sealed if status.sealed and record.seal and status.sealed.id == record.seal.id else None,
        site=status.site,
        handled_elsewhere=status.handled,
    )


async def _member(ctx: Context, inventory: Inventory, record: Record, ordinal: int, probe: Probe | None) -> Member:
    identity = record.identity(ctx.cluster.declared_members[ordinal])
    raw = inventory.pod(ordinal)
    reported = next((member for member in ctx.cluster.status.members if member.name == identity.name), None)
    unhealthy = reported and reported.reason not in ("Healthy", "Starting")
    member = Member(
        ordinal,
        identity,
        pod=read_pod(raw, ctx.clock.now()) if raw else None,
        pvc=read_pvc(pvc, record.lineage) if (pvc := inventory.pvc(ordinal)) else None,
        unhealthy_since=reported.last_transition_time if reported and unhealthy else None,
    )
    if not (probe and member.pod and raw):
        return member
    pod = member.pod
    if pod.stage == "gate" and not pod.terminating:
        member = replace(member, gate=await ask_gate(ctx, raw))
    elif pod.stage == "down" and not probe.state and (log := await crash_log(ctx, raw)):
        member = with_crash_log(member, pod, log)
    return replace(
        member,
        state=probe.state,
        healthy=probe.healthy,
        error=_stable_text(probe.error),
        login_refused=isinstance(probe.error, LoginRefused),
        listens=probe.state is not None or bool(probe.error and probe.error.answered),
    )


def _stable_text(error: EtcdError | None) -> str:
    """gRPC's text varies from call to call, and status must not."""
    if error is None or isinstance(error, LoginRefused):
        return str(error or "")
    return "the TLS handshake fails" if isinstance(error, HandshakeFailed) else "no answer"
