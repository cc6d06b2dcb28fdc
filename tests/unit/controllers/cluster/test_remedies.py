"""What stands in the way of one change is named, and holds up no other."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from unittest.mock import AsyncMock, Mock

import pytest

from common.api.cluster import Cluster
from common.api.phase import Phase
from common.api.record import MemberIdentity, Record, Restore
from common.api.spec import BootstrapRestore
from common.api.status import Prepared
from common.etcd.members import MemberState, Peer
from common.etcd.versions import DEFAULT
from common.kube.errors import kube_error
from common.system import CLOCK
from controllers.cluster.observe.drift import list_writes
from controllers.cluster.observe.inventory import PVC_KIND, Inventory, take_inventory
from controllers.cluster.observe.kubelet import read_pod, read_pvc
from controllers.cluster.plan import actions, plan
from controllers.cluster.plan.desired import DesiredState, default_quota
from controllers.cluster.plan.member import PVC, Member, Pod
from controllers.cluster.plan.state import ObservedState

GIB = 2**30
NOW = datetime(2030, 1, 1, tzinfo=UTC)
URLS = tuple(f"http://main-{ordinal}:2380" for ordinal in range(9))
DESIRED = DesiredState(peer_urls=URLS, volume_size="4Gi", repository="etcd")
METADATA = {"name": "main", "namespace": "team", "uid": "1", "creationTimestamp": "2030-01-01T00:00:00Z"}
NOBODY = tuple(Member(ordinal, MemberIdentity(name=f"main-{ordinal}")) for ordinal in range(9))


def decide(desired, observed):
    """The first action that is no write of the record, and the state after those writes."""
    while isinstance(action := plan(desired, observed), actions.SaveRecord):
        observed = replace(observed, record=action.record)
    return action, observed


def changed(observed, *ordinals, pod=None, pvc=None, **fields):
    def change(member):
        return replace(member, pod=replace(member.pod, **pod or {}), pvc=replace(member.pvc, **pvc or {}), **fields)

    return replace(observed, members=tuple(change(m) if m.ordinal in ordinals else m for m in observed.members))


def serving(desired=DESIRED):
    """Three members that are as the spec says. The first leads."""
    voters = tuple(
        replace(
            member,
            pod=Pod("running", "", NOW - timedelta(days=1), started=True, ready=True, was_ready=True),
            pvc=PVC("growing", 4 * GIB, 4 * GIB, ours=True),
            peer=Peer(member.ordinal + 1, member.name, URLS[member.ordinal], learner=False),
            state=MemberState(member.ordinal + 1, 1, DEFAULT, leader_id=1),
            healthy=True,
        )
        for member in NOBODY[:3]
    )
    record = Record(format=2, phase=Phase.RUNNING, epoch="1-a", settled=True, peer_url=URLS[0], volume_size="4Gi")
    observed = ObservedState(NOW, "t", record, voters + NOBODY[3:], quorum=True, classes={"growing": True})
    _, observed = decide(desired, observed)
    observed = changed(observed, 0, 1, 2, pod={"template": observed.record.template, "peer_tls": record.peer_tls})
    assert plan(desired, observed) is None
    return observed


def expanding(desired):
    """The PVCs ask for 8Gi, and only the last has not got it."""
    _, observed = decide(desired, serving())
    observed = changed(observed, 0, 1, pvc={"request": 8 * GIB, "capacity": 8 * GIB})
    return changed(observed, 2, pvc={"request": 8 * GIB})


def test_the_quota_grows_only_when_every_volume_has():
    desired = replace(DESIRED, volume_size="8Gi")
    action, observed = decide(desired, expanding(desired))
    assert (action.reason, default_quota(observed.record)) == ("Changing", GIB)
    action, observed = decide(desired, changed(observed, 2, pvc={"capacity": 8 * GIB}))
    assert (action.reason, default_quota(observed.record)) == ("Restart", 2 * GIB)


@pytest.mark.parametrize(("minutes", "error"), [(4, ""), (0, "out of disk quota")])
def test_an_expansion_that_stalls_is_named_and_holds_up_no_restart(minutes, error):
    desired = replace(DESIRED, volume_size="8Gi", config="another flag")
    observed = changed(expanding(desired), 2, pvc={"expansion_error": error})
    observed = replace(observed, now=NOW + timedelta(minutes=minutes))
    assert plan(desired, observed).reason == "Restart"

    action, observed = decide(desired, changed(observed, 0, 1, 2, pod={"template": observed.record.template}))
    assert action.reason == "ExpansionStalled"
    assert error in action.why
    assert default_quota(observed.record) == GIB


def test_a_drivers_error_is_read_from_the_pvc():
    conditions = [{"type": "ControllerResizeError", "status": "True", "message": "the volume is attached"}]
    spec = {"resources": {"requests": {"storage": "8Gi"}}}
    pvc = {"metadata": {"uid": "1"}, "spec": spec, "status": {"conditions": conditions}}
    assert read_pvc(pvc, "").expansion_error == "the volume is attached"


async def test_an_expansion_that_the_api_server_refuses_stops_nothing_else():
    _, observed = decide(replace(DESIRED, volume_size="8Gi"), serving())
    cluster = Cluster({"metadata": METADATA, "spec": {}})
    pvc = {"kind": PVC_KIND, "metadata": {"name": "data-main-0", "resourceVersion": "1"}}
    inventory = Inventory(cluster, {(PVC_KIND, "data-main-0"): pvc}, {})

    async def patch(found, change):
        if "spec" in change:
            raise kube_error(403, "exceeded quota")
        return found

    kube = Mock(patch=patch)
    ctx = Mock(cluster=cluster, clock=CLOCK, state=cache(lambda kind: kind()), kube=kube)
    for kind, call in list_writes(ctx, inventory, observed, None).calls:
        if kind == PVC_KIND:
            await call()
    (refusal,) = (found for found in list_writes(ctx, inventory, observed, None).blockers if "quota" in found.message)
    assert not refusal.stops


def test_a_rebuild_that_is_refused_is_no_progress():
    desired = replace(DESIRED, bootstrap=BootstrapRestore())
    restore = Restore(id="r", point="latest", phase="Preparing", bootstrap=True)
    observed = ObservedState(NOW, "t", Record(format=2, restore=restore), NOBODY)
    assert decide(desired, observed)[0].reason == "PreparingRestore"
    action, _ = decide(desired, replace(observed, prepared=Prepared(id="r", error="There is no backup", missing=True)))
    assert action.reason == "RestoreRefused"
    assert "There is no backup" in action.why


async def test_the_aenix_operators_budget_goes_when_the_template_names_another():
    cluster = Cluster({"metadata": METADATA, "spec": {"podDisruptionBudgetTemplate": {"metadata": {"name": "new"}}}})
    kind = "PodDisruptionBudget"
    metadata = {"namespace": "team", "ownerReferences": [cluster.owner_reference], "resourceVersion": "1"}
    unlabelled = {(kind, name): {"kind": kind, "metadata": metadata | {"name": name}} for name in ("main", "new")}
    kube = AsyncMock()
    kube.get.side_effect = lambda kind, namespace, name: unlabelled.get((kind, name))
    kube.list.return_value = []
    kube.apply.return_value = kube.delete.return_value = None
    ctx = Mock(cluster=cluster, clock=CLOCK, state=cache(lambda kind: kind()), kube=kube, children=kube.list)
    ctx.read = lambda name, fetch: fetch()

    inventory, _ = await take_inventory(ctx)
    for written, call in list_writes(ctx, inventory, serving(), None).calls:
        if written == kind:
            await call()
    kube.delete.assert_awaited_once_with(unlabelled[kind, "main"])


def test_an_init_container_that_fails_before_the_gate_is_named():
    waiting = {"name": "gate", "state": {"waiting": {"reason": "PodInitializing"}}}
    done = {"name": "first", "state": {"terminated": {"exitCode": 0}}}
    failed = {"name": "chown", "state": {"terminated": {"exitCode": 1}}}
    spec = {"containers": [{"name": "etcd"}], "initContainers": [{"name": "gate"}]}
    pod = read_pod(
        {"metadata": METADATA, "spec": spec, "status": {"initContainerStatuses": [done, failed, waiting]}}, NOW
    )
    assert (pod.reason, pod.message) == ("Crashing", "the init container chown: exit code 1")
