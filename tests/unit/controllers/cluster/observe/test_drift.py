"""A write that is refused or undone holds up that object alone."""

from dataclasses import replace
from datetime import timedelta
from functools import cache
from unittest.mock import AsyncMock, Mock

import pytest

from common.api.cluster import Cluster
from common.api.record import Inherited, MemberIdentity
from common.errors import SpecError
from common.kube.credentials import Credentials
from common.kube.errors import kube_error
from common.system import CLOCK
from common.units import timestamp
from controllers.cluster.observe.drift import list_safeguards, list_writes
from controllers.cluster.observe.inventory import Inventory
from controllers.cluster.observe.kubelet import read_pod
from controllers.cluster.observe.memory import Memory
from controllers.cluster.observe.spec import read_spec
from controllers.cluster.plan import actions, plan, repeats
from controllers.cluster.plan.desired import DesiredState
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.resources.pod import pod_template
from controllers.cluster.resources.stateful_set import stateful_set
from controllers.runtime.settings import Settings
from tests.support.states import running

RECORD = running().record
METADATA = {"name": "main", "namespace": "team", "uid": "1", "generation": 1}


class Namespace:
    """Keeps what is applied, unless `refuses` has its kind and name."""

    def __init__(self):
        self.objects, self.refuses = {}, {}
        self.state = cache(lambda kind: kind())

    async def write(self, body, change=None):
        key = (body["kind"], body["metadata"]["name"])
        if key in self.refuses:
            raise kube_error(self.refuses[key], "exceeded quota")
        self.objects[key] = body | {"metadata": body["metadata"] | {"resourceVersion": "1"}}
        return self.objects[key]

    async def scale(self, found, change):
        found["spec"] |= change["spec"]
        return found

    async def sync(self, record=RECORD, **spec):
        cluster = Cluster({"metadata": METADATA, "spec": spec, "status": {"record": record.dump()}})
        delete = AsyncMock(
            side_effect=lambda found: self.objects.pop((found["kind"], found["metadata"]["name"])) and None
        )
        context = Mock(
            cluster=cluster, clock=CLOCK, state=self.state, kube=Mock(apply=self.write, patch=self.scale, delete=delete)
        )
        for _ in range(4):
            inventory, members = (
                Inventory(cluster, dict(self.objects), {}),
                stateful_set(cluster, record, Credentials()),
            )
            if not (writes := list_writes(context, inventory, ObservedState(CLOCK.now(), "", record), members)).calls:
                return writes
            for _, call in writes.calls:
                await call()
        raise AssertionError("the writes do not end")


@pytest.fixture
def clock(monkeypatch):
    clock = Mock(return_value=1000)
    monkeypatch.setattr(CLOCK, "monotonic", clock)
    return clock


@pytest.mark.parametrize("status", [403, 500, 0])
@pytest.mark.parametrize("key", [("Service", "main"), ("Lease", "main-maintenance"), ("PodDisruptionBudget", "main")])
async def test_a_refused_object_is_named_waits_alone_and_is_tried_again(key, status, clock):
    namespace = Namespace()
    namespace.refuses[key] = status
    (refusal,) = (await namespace.sync()).blockers
    assert (refusal.reason, refusal.stops) == ("ObjectRefused", "") and " ".join(key) in refusal.message
    assert ("StatefulSet", "main") in namespace.objects
    namespace.refuses.clear()
    clock.return_value += 30
    assert not (await namespace.sync()).blockers and key in namespace.objects


async def test_a_service_goes_only_when_its_successor_is_there(clock):
    namespace, renamed = Namespace(), {"serviceTemplate": {"metadata": {"name": "1st"}}}
    await namespace.sync()
    namespace.refuses["Service", "1st"] = 422
    assert (await namespace.sync(**renamed)).blockers[0].reason == "InvalidSpec"
    assert ("Service", "main") in namespace.objects
    namespace.refuses.clear()
    clock.return_value += 30
    await namespace.sync(**renamed)
    assert {name for kind, name in namespace.objects if kind == "Service"} == {"1st", "main-headless"}


async def test_a_stateful_set_whose_new_template_is_refused_still_follows_the_membership(clock):
    namespace = Namespace()
    await namespace.sync()
    namespace.refuses["StatefulSet", "main"] = 403
    writes = await namespace.sync(RECORD.model_copy(update={"size": 4, "template": "new"}))
    assert (writes.stuck_template, namespace.objects["StatefulSet", "main"]["spec"]["replicas"]) == (
        RECORD.template,
        4,
    )


async def test_an_invalid_label_is_named_and_keeps_no_object_from_being_written():
    namespace = Namespace()
    (refusal,) = (await namespace.sync(labels={"team": "not valid"})).blockers
    assert "spec.labels: 'not valid'" in refusal.message
    assert "team" not in namespace.objects["ConfigMap", "main-cluster-state"]["metadata"]["labels"]


def pod(**status):
    body = pod_template(Cluster({"metadata": METADATA, "spec": {}}), RECORD, Credentials())
    body["metadata"]["creationTimestamp"] = timestamp(CLOCK.now())
    return body | {"status": status}


@pytest.mark.parametrize("field", ["state", "lastState"])
def test_a_pod_whose_gate_runs_again_after_a_reboot_is_not_taken_for_new(field):
    conditions = [{"type": type, "lastTransitionTime": timestamp(CLOCK.now())} for type in ("Initialized", "Ready")]
    etcd = {"name": "etcd", field: {"terminated": {"exitCode": 255}}}
    assert not read_pod(pod(conditions=conditions), CLOCK.now()).was_ready
    assert read_pod(pod(conditions=conditions, containerStatuses=[etcd]), CLOCK.now()).was_ready


def test_a_pod_whose_images_were_rewritten_has_the_gate_that_was_asked_for():
    mutated = pod()
    mutated["spec"]["initContainers"][0]["image"] = "mirror.example/agent@sha256:0"
    assert read_pod(mutated, CLOCK.now()).gate_image == RECORD.gate_image == "agent"


@pytest.mark.parametrize(
    ("seconds", "restarts", "sidecars_stable"), [(3, 0, False), (30, 0, True), (30, 1, False), (300, 9, True)]
)
def test_a_sidecar_has_to_keep_running(seconds, restarts, sidecars_stable):
    state = {"running": {"startedAt": timestamp(CLOCK.now() - timedelta(seconds=seconds))}}
    mutated = pod(containerStatuses=[{"name": "injected", "restartCount": restarts, "state": state}])
    mutated["spec"]["containers"].append({"name": "injected"})
    assert read_pod(mutated, CLOCK.now()).sidecars_stable == sidecars_stable


def test_an_action_that_keeps_coming_is_slowed_down_and_named_whatever_its_message():
    cluster = Cluster({"metadata": METADATA, "spec": {}})
    memory = Memory()
    taken = 0
    for second in range(600):
        observed = memory.add_to(ObservedState(CLOCK.now(), "", RECORD), cluster, Inventory(cluster, {}, {}), second)
        action = actions.RestartPods(f"Stopping m-0 after {second} s.", (0,))
        if not (wait := repeats.hold_back(observed, action)):
            memory.note_done(action, second)
            taken += 1
    assert (taken, wait.reason) == (10, "NoProgress")
    assert not repeats.hold_back(observed, replace(action, ordinals=(1,)))


def safeguards(context, record=RECORD, **spec):
    """Of a cluster that owns its PVC, and has lost its status."""
    context.cluster = Cluster({"metadata": METADATA, "spec": spec})
    metadata = {"name": "data-main-0", "resourceVersion": "7", "ownerReferences": [{"uid": "1"}, {"uid": "other"}]}
    pvcs = {("PersistentVolumeClaim", "data-main-0"): {"kind": "PersistentVolumeClaim", "metadata": metadata}}
    return list_safeguards(context, Inventory(context.cluster, pvcs, {}), ObservedState(CLOCK.now(), "", record)).calls


async def test_a_pvc_is_retained_at_once_and_a_refusal_of_that_holds_nothing_up(clock):
    patch = AsyncMock(side_effect=kube_error(403, "forbidden"))
    context = Mock(clock=CLOCK, state=cache(lambda kind: kind()), kube=Mock(patch=patch))
    assert not safeguards(context, storage={"whenDeleted": "Delete"})
    ((_, call),) = safeguards(context)
    await call()
    assert patch.await_args.args[1] == {"metadata": {"ownerReferences": [{"uid": "other"}], "resourceVersion": "7"}}
    assert not safeguards(context)
    clock.return_value += 30
    assert safeguards(context)


async def test_status_gets_back_what_was_inherited_even_while_the_cluster_is_paused():
    record = RECORD.model_copy(update={"inherited": Inherited(claim="data")})
    context = Mock(report=AsyncMock())
    ((_, call),) = safeguards(context, record, storage={"whenDeleted": "Delete"})
    await call()
    assert context.report.await_args.args[0].record.inherited == record.inherited
    observed = ObservedState(CLOCK.now(), "", record, lacks_safeguards=True)
    assert isinstance(plan(DesiredState(paused=True), observed), actions.SyncSafeguards)


def test_a_spec_past_the_limit_is_refused():
    env = [{"name": f"V{n}", "value": ""} for n in range(20_000)]
    spec = {"podTemplate": {"spec": {"containers": [{"name": "etcd", "env": env}]}}}
    with pytest.raises(SpecError, match="256 KiB"):
        read_spec(Cluster({"metadata": METADATA, "spec": spec}), Credentials(), Settings("me", "agent"), CLOCK.now())


def test_the_record_cannot_give_a_member_another_members_pvc():
    record = RECORD.model_copy(update={"members": [MemberIdentity(name="main-1", pvc="data-main-0")]})
    cluster = Cluster({"metadata": METADATA, "spec": {}, "status": {"record": record.dump()}})
    pvcs = {("PersistentVolumeClaim", f"data-main-{ordinal}"): ordinal + 1 for ordinal in range(2)}
    assert Inventory(cluster, pvcs, {}).pvc(1) == 2
