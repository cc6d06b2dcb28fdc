"""Observed states that are built by hand, for tests of one decision of the cluster's planner."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from common.api.names import ORDINALS
from common.api.phase import Phase
from common.api.record import FORMAT, MemberIdentity, Record, Restore, Swap
from common.etcd.members import MemberState, Peer
from common.etcd.versions import DEFAULT
from common.gate import GateStatus
from controllers.cluster.plan import plan
from controllers.cluster.plan.actions import SaveRecord, is_bookkeeping
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.member import PVC, Member, Node, Pod
from controllers.cluster.plan.state import ObservedState

NOW = datetime(2030, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
HOUR_AGO = NOW - timedelta(hours=1)
URLS = tuple(f"http://main-{ordinal}.main-headless.team.svc:2380" for ordinal in ORDINALS)


def wanting(**spec):
    return DesiredState(repository="etcd", gate_image="agent", peer_urls=URLS, **spec)


def decide(desired, observed):
    """The planner's first action that is more than a note in the record."""
    return plan(desired, noted(desired, observed))


def noted(desired, observed):
    """With the notes that the planner makes in the record before it does anything."""
    for _ in range(10):
        action = plan(desired, observed)
        if not (isinstance(action, SaveRecord) and is_bookkeeping(action)):
            return observed
        observed = replace(observed, record=action.record)
    raise AssertionError("the record does not come to rest")


def running(**spec):
    """A cluster that has equalled that spec for an hour. Its first member leads."""
    desired = wanting(**spec)
    version = desired.version or DEFAULT
    members = [_voter(desired, ordinal) if ordinal < desired.replicas else _vacant(ordinal) for ordinal in ORDINALS]
    versions = {"version": str(version), "running": str(version), "image": f"etcd:{version}"}
    record = Record(
        format=FORMAT,
        phase=Phase.RUNNING,
        lineage="a",
        epoch="1-a",
        settled=True,
        volume_size="8Gi",
        peer_url=URLS[0],
        **versions,
    )
    observed = noted(desired, ObservedState(NOW, "token", record, tuple(members), quorum=True, quorum_since=HOUR_AGO))
    observed = noted(desired, with_pod(observed, *range(desired.replicas), template=observed.record.template))
    assert plan(desired, observed) is None
    return observed


def restoring(**spec):
    """The members have just stopped for a restore, and wait at their gates."""
    observed = running(**spec)
    voters = observed.record.voters
    swap = Swap(epoch="2-b", source="backup", initial_members=voters, since=NOW, started=NOW, served=True)
    restore = Restore(id="1", request="latest", point="latest", phase="Restoring", checksum="c", undo="undo")
    observed = with_record(observed, phase=Phase.RESTORING, swap=swap, restore=restore)
    return at_gate(without_quorum(observed), *voters)


def without_quorum(observed):
    return replace(with_member(observed, *ORDINALS, peer=None, healthy=False), quorum=False, quorum_since=None)


def silent(observed, *ordinals):
    """Their etcd has not answered for an hour."""
    return with_member(observed, *ordinals, state=None, healthy=False, listens=False, unhealthy_since=HOUR_AGO)


def crashing(observed, *ordinals, **pod):
    return with_pod(silent(observed, *ordinals), *ordinals, stage="down", ready=False, reason="Crashing", **pod)


def at_gate(observed, *ordinals, **gate):
    """Unless `gate` says otherwise, they have the cluster's present data."""
    record = observed.record
    found = {"disk": "data", "lineage": record.lineage, "epoch": record.epoch} | gate
    status = GateStatus(epoch_seen=record.epoch, next_epoch_seen=record.next_epoch, **found)
    pod = Pod("gate", record.template, observed.now, record.gate_image)
    return with_member(silent(observed, *ordinals), *ordinals, pod=pod, gate=status)


def with_record(observed, **changes):
    return replace(observed, record=observed.record.model_copy(update=changes))


def with_member(observed, *ordinals, **changes):
    members = (replace(member, **changes) if member.ordinal in ordinals else member for member in observed.members)
    return replace(observed, members=tuple(members))


def with_part(observed, part, *ordinals, **changes):
    """`part` names a field of Member, such as "pvc"."""
    for ordinal in ordinals:
        changed = replace(getattr(observed.member(ordinal), part), **changes)
        observed = with_member(observed, ordinal, **{part: changed})
    return observed


def with_pod(observed, *ordinals, **changes):
    return with_part(observed, "pod", *ordinals, **changes)


def _vacant(ordinal):
    return Member(ordinal, MemberIdentity(name=f"main-{ordinal}", peer_url=URLS[ordinal], pvc=f"data-main-{ordinal}"))


def _voter(desired, ordinal):
    version = desired.version or DEFAULT
    id = ordinal + 1
    return replace(
        _vacant(ordinal),
        pod=Pod("running", "", HOUR_AGO, desired.gate_image, started=True, ready=True, was_ready=True),
        pvc=PVC(None, 8 * 2**30, 8 * 2**30, ours=True, provisioned=True) if desired.persistent else None,
        node=Node(f"node-{ordinal}"),
        peer=Peer(id, f"main-{ordinal}", URLS[ordinal], learner=False),
        state=MemberState(id, 1, version, leader_id=1, storage_series=version.series),
        healthy=True,
        listens=True,
    )
