"""Joining a running etcd, and the cutover that removes its members.

Until the cutover, the source's voters are a quorum by themselves and one of them leads. So we have one voter fewer than
the source, and one more member waits as a learner.
"""

from collections.abc import Iterator
from dataclasses import replace

from common.api.names import GROUP
from common.api.phase import Phase
from common.api.record import Join
from common.api.status import AWAITING_CUTOVER
from common.etcd.members import quorum
from common.etcd.versions import SERIES, Version
from common.kube.lease import Priority
from common.units import format_bytes
from controllers.cluster.plan import deletions
from controllers.cluster.plan.actions import Action, MoveLeader, MoveLeaderToExternal, RemoveExternal, Wait, save
from controllers.cluster.plan.desired import DesiredState, default_quota
from controllers.cluster.plan.member import ExternalMember, Problem
from controllers.cluster.plan.membership import healing, sizing
from controllers.cluster.plan.migration.source import external_outage, join_outage
from controllers.cluster.plan.predicates import can_spare, next_to_join, remove, wait_for, wait_until_in_service
from controllers.cluster.plan.requests import open_request
from controllers.cluster.plan.rollout import restarts, versions
from controllers.cluster.plan.state import ObservedState

_FIELD = "spec.bootstrap.join"
_WITHDRAWN = Wait("The source has no member of this cluster. You can delete the EtcdCluster.", "Withdrawn")
_UNREADY_LEARNERS = Version(3, 5, 19)


def begin(desired: DesiredState, observed: ObservedState) -> Action | None:
    if not desired.replicas:
        return _WITHDRAWN
    if wait := _blocked(desired, observed):
        return wait
    cluster_id = next(f"{member.state.cluster_id:x}" for member in observed.external_members if member.state)
    epoch = f"1-{observed.token}"
    return save(
        observed.record,
        f"Joining the etcd {cluster_id}, which has {len(observed.external_voters)} voters.",
        "Joining",
        phase=Phase.JOINING,
        join=Join(cluster_id=cluster_id),
        epoch=epoch,
        settled=True,
        running=observed.record.version,
        discardable=deletions.unneeded_in(observed, epoch, staying=()),
    )


def without_stranger(observed: ObservedState) -> ObservedState:
    """A source that has lost its data comes back under its old cluster ID and member IDs, but without our members.

    Its quorum is not this cluster's, so nothing may be concluded from it.
    """
    if not (observed.record.join and observed.quorum) or any(member.peer for member in observed.members):
        return observed
    if all(member.ordinal in observed.record.kept for member in deletions.in_doubt(observed)):
        return observed
    problem = Problem("NoQuorum", "its membership has none of this cluster's members")
    source = tuple(replace(member, peer=None, healthy=False, problem=problem) for member in observed.external_members)
    return replace(observed, quorum=False, forgotten=True, external_members=source, corrupt_alarms=())


def follow_source(observed: ObservedState) -> Action | None:
    """It is written down, because it stays true while that etcd is down, and because no backup may be taken of it."""
    join = observed.record.join
    assert join
    if not (observed.quorum or observed.forgotten):
        return None
    return save(observed.record, join=join.model_copy(update={"forgotten": observed.forgotten}))


def share(desired: DesiredState, observed: ObservedState) -> DesiredState:
    """With only as many members as may join now."""
    if not observed.quorum or _is_cutting_over(observed):
        return desired
    return replace(desired, replicas=min(desired.replicas, len(observed.external_voters)))


def _is_cutting_over(observed: ObservedState) -> bool:
    """Someone may also have removed the source's members by hand."""
    return bool(observed.record.join and observed.record.join.cutover) or not observed.external_voters


def advance(desired: DesiredState, observed: ObservedState) -> Action | None:
    """`desired` is the `share`."""
    join = observed.record.join
    assert join
    if not observed.quorum:
        reason, why = join_outage(desired, observed)
        return Wait(why, reason)
    if (cutting_over := _is_cutting_over(observed)) and not desired.replicas:
        return Wait("spec.replicas: the cutover has begun, and needs at least one member.", "InvalidSpec")
    stays = desired.replicas and (cutting_over or len(observed.external_voters) > 1)
    serving = bool(stays and observed.voters and (join.serving or any(v.in_service for v in observed.voters)))
    return (
        save(observed.record, join=join.model_copy(update={"serving": serving}))
        or healing.heal_membership(desired, observed)
        or (_cut_over if cutting_over else _join)(desired, observed)
    )


def _join(desired: DesiredState, observed: ObservedState) -> Action | None:
    record = observed.record
    learners = [m for m in observed.members if m.peer and m.peer.learner]
    if action := _leave_the_source_in_charge(desired, observed):
        return action
    if not desired.replicas:
        return wait_for(observed, (m for m in observed.members if m.pod)) or _WITHDRAWN
    # A cutover has no way back, and the source gets no further member beside one that serves no client.
    if wait := wait_until_in_service(observed):
        may_restart = all(can_spare(observed, voter) for voter in observed.voters if voter.healthy)
        return (_roll_out(desired, observed) if may_restart else None) or wait
    if next_to_join(desired, observed) or not all(map(observed.awaits_cutover, learners)):
        return _blocked(desired, observed) or _wait_for_pods(desired, observed) or sizing.resize(desired, observed)
    if (request := open_request(desired, record, "cutover")) and record.join:
        changes = {"join": record.join.model_copy(update={"cutover": True})}
        why = "A cutover was requested."
        return save(record, why, "CutoverRequested", handled=record.requests.add("cutover", request), **changes)
    why = f"Both Services serve the same data. Move the clients, then run: {desired.annotate} {GROUP}/cutover=yes"
    if found := list(_obstacles(desired, observed)):
        return Wait(f"{why} (meanwhile no member is changed, because {'; '.join(found)})", AWAITING_CUTOVER)
    return _roll_out(desired, observed) or Wait(why, AWAITING_CUTOVER)


def _roll_out(desired: DesiredState, observed: ObservedState) -> Action | None:
    return versions.prepare(desired, observed) or restarts.roll(desired, observed)


def _wait_for_pods(desired: DesiredState, observed: ObservedState) -> Wait | None:
    """Before the first member changes the source, the Pods of all show that they get a node, a volume and a gate."""
    joiners = observed.members[: desired.replicas]
    if any(member.peer for member in observed.members):
        return None
    if fault := desired.certificate_fault(range(desired.replicas)):
        return Wait(f"No member joins. {fault}.", "BadCertificate")
    foreign = wait_for(observed, filter(observed.has_foreign_data, joiners), "ForeignVolume")
    return foreign or wait_for(observed, (m for m in joiners if not (m.gate or m.ordinal in observed.record.kept)))


def _leave_the_source_in_charge(desired: DesiredState, observed: ObservedState) -> Action | None:
    """A leader of ours would compact the source's history by our settings, and its failure would pause the source."""
    healthy = [voter for voter in observed.external_voters if voter.healthy]
    if healthy and (peer := healthy[0].peer) and any(voter.is_leader for voter in observed.voters):
        why = f"Moving leadership to {healthy[0].name}, because the source leads until the cutover."
        return MoveLeaderToExternal(why, peer.id, lease=Priority.ROUTINE)
    last = observed.voters[-1:]
    if not (last and (last[0].ordinal >= desired.replicas or len(observed.voters) >= len(observed.external_voters))):
        return None
    others = [v.healthy for v in observed.voters[:-1]] + [voter.healthy for voter in observed.external_voters]
    if sum(others) < quorum(len(others)):
        return Wait(f"{last[0].name} has to leave, but the quorum needs it while other members are down.")
    return remove(desired, observed, last[0], "it is no longer wanted", Priority.ROUTINE)


def _cut_over(desired: DesiredState, observed: ObservedState) -> Action | None:
    """A member that is down goes first, because etcd adds none beside it. So does one that has added itself again."""
    left = [member for member in observed.external_members if member.peer]
    if not left:
        why = "The source's members are gone. You can delete their Pods."
        return save(observed.record, why, "CutOver", phase=Phase.RUNNING)
    is_healthy = [voter.healthy for voter in observed.voters] + [voter.healthy for voter in observed.external_voters]
    down = [member for member in left if not member.healthy]
    if down and sum(is_healthy) >= quorum(len(is_healthy) - down[0].is_voter):
        return _remove(down[0])
    if action := sizing.resize(desired, observed):
        return action
    if wait := wait_until_in_service(observed):
        return (None if down else _roll_out(desired, observed)) or wait
    if down or not observed.voters:
        return Wait("Waiting for more members to be healthy, so that the quorum can do without the source's.")
    if not any(voter.is_leader for voter in observed.voters):
        first = observed.voters[0]
        return MoveLeader(f"Moving leadership to {first.name} for the cutover.", first.ordinal, lease=Priority.ROUTINE)
    return _remove(left[-1])


def _remove(member: ExternalMember) -> Action:
    assert member.peer
    why = f"Removing {member.name} from the membership for the cutover. Its Pod and its volume stay."
    return RemoveExternal(why, member.peer.id, lease=Priority.URGENT)


def _blocked(desired: DesiredState, observed: ObservedState) -> Wait | None:
    found = list(_obstacles(desired, observed))
    return Wait(f"No member joins, because {'; '.join(found)}.", "CannotJoin") if found else None


def _obstacles(desired: DesiredState, observed: ObservedState) -> Iterator[str]:
    """A gate checks trust and routes, which only the new member's own Pod can do."""
    record = observed.record
    source = observed.external_members
    if not (observed.quorum and desired.joins):
        yield external_outage(observed, _FIELD)[1].rstrip(".") if desired.joins else f"{_FIELD} was removed"
        return
    yield from (f"the source's {m.name} is not healthy: {m.problem.message}" for m in source if not m.healthy)
    if not observed.external_voters:
        yield f"{_FIELD}.podSelector matches no voter of another etcd"
    states = [member.state for member in source if member.state]
    ours = Version.parse(record.version)
    for kind in sorted({alarm.kind for state in states for alarm in state.alarms}):
        remedy = "compact and defragment every member" if kind == "NOSPACE" else "replace the member that it names"
        yield f"the source has the alarm {kind} ({remedy}, and run etcdctl alarm disarm)"
    if len(series := sorted({state.version.series for state in states})) > 1 or not set(series) <= set(SERIES):
        yield f"the source runs etcd {' and '.join(series)}, and must run just one of {', '.join(SERIES)}"
    elif series and {ours.series, (desired.version or ours).series} != {series[0]}:
        yield f"the source runs etcd {series[0]}, so spec.version must be a {series[0]} release until the cutover"
    elif ours < _UNREADY_LEARNERS:
        yield f"before etcd {_UNREADY_LEARNERS} the Service would send clients to a learner; raise spec.version"
    # For each login at such a member, one with simple tokens would accept a token that is easy to guess.
    if any(member.signs_tokens for member in source) and not desired.signs_tokens:
        yield "the source signs its tokens, so spec.options.auth-token must be jwt too"
    # Any member that reaches its quota raises NOSPACE for all.
    needed = max((max(member.quota, member.state.db_size) for member in source if member.state), default=0)
    if (quota := desired.quota or default_quota(record)) < needed:
        advice = "give spec.storage.size four times that, and above 8Gi also set spec.options.quota-backend-bytes"
        yield f"the quota of {format_bytes(quota)} is below the source's {format_bytes(needed)}; {advice}"
