"""What the controllers rely on, of the real API server and of the simulation's.

Neither has a controller manager here, so a case does by hand what a controller would.
"""

import json
from datetime import datetime

import pytest

from common.kube.client import Kube, api_version
from common.kube.errors import Conflict, InvalidObject, KubeError, NotFound, ObjectRefused
from common.kube.http import connect
from common.system import CLOCK
from tests.sim.world.kubernetes.api import BUDGET, PVC, ApiServer

LABELS = {"app": "etcd"}
POD_SPEC = {"containers": [{"name": "etcd", "image": "etcd"}]}
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
STATEFUL_SET_SPEC = {
    "replicas": 1,
    "serviceName": "one",
    "podManagementPolicy": "Parallel",
    "selector": {"matchLabels": LABELS},
    "template": {"metadata": {"labels": LABELS}, "spec": POD_SPEC},
    "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM_SPEC}],
}


class Real:
    def __init__(self, apiserver):
        self._apiserver = apiserver

    async def connect(self):
        return await connect(kubeconfig=self._apiserver.kubeconfig)

    async def release(self, kube, found):
        await kube.patch(found, {"metadata": {"finalizers": None}})

    async def orphan(self, kube, owner, child):
        await kube.patch(child, {"metadata": {"ownerReferences": None}})
        await self.release(kube, owner)

    async def config_map_events(self, kube, since):
        path = f"/api/v1/namespaces/{since['metadata']['namespace']}/configmaps"
        version = since["metadata"]["resourceVersion"]
        lines = await kube.request("GET", path, watch="true", resourceVersion=version, timeoutSeconds="1")
        return [(event["type"], event["object"]) for event in map(json.loads, lines.splitlines())]


class Simulated:
    def __init__(self):
        self._api = ApiServer(CLOCK)
        self._events = []
        self._api.listeners.append(lambda type, body, _: self._events.append((type, body)))

    async def connect(self):
        return Kube(self, CLOCK)

    async def request(self, method, path, query, body, content_type, before_sending):
        return self._api.request(method, path, query, body, content_type, "")

    async def close(self):
        pass

    async def release(self, kube, found):
        self._api.remove(await read(kube, found))

    async def orphan(self, kube, owner, child):
        """It has done that within the deletion."""

    async def config_map_events(self, kube, since):
        return self._events[self._events.index(("ADDED", since)) + 1 :]


@pytest.fixture(params=["real", "simulated"])
def server(request):
    return Real(request.getfixturevalue("apiserver")) if request.param == "real" else Simulated()


@pytest.fixture
async def kube(server):
    kube = await server.connect()
    yield kube
    await kube.close()


@pytest.fixture
def new(namespace):
    """Makes a body, and sends nothing."""

    def new(kind, name="one", metadata=None, **rest):
        own = {"name": name, "namespace": namespace} | (metadata or {})
        return {"apiVersion": api_version(kind), "kind": kind, "metadata": own, **rest}

    return new


async def read(kube, body):
    return await kube.get(body["kind"], body["metadata"].get("namespace", ""), body["metadata"]["name"])


def version(body):
    return body["metadata"]["resourceVersion"]


def at(resource_version, body):
    return body | {"metadata": body.get("metadata", {}) | {"resourceVersion": resource_version}}


# Versions and UIDs


async def test_a_name_is_taken_once_and_what_is_missing_is_not_found(kube, new):
    found = await kube.create(new("ConfigMap"))
    with pytest.raises(Conflict):
        await kube.create(new("ConfigMap"))
    await kube.delete(found)
    await kube.delete(found)
    assert await read(kube, found) is None
    with pytest.raises(NotFound):
        await kube.patch(found, {"data": {"a": "1"}})


async def test_every_write_at_an_old_version_conflicts(kube, new):
    old = await kube.create(new("ConfigMap"))
    current = await kube.update(old | {"data": {"a": "1"}})
    assert int(version(current)) > int(version(old))
    writes = (
        lambda: kube.update(old),
        lambda: kube.patch(old, at(version(old), {"data": {"a": "2"}})),
        lambda: kube.apply(at(version(old), new("ConfigMap")), "one"),
        lambda: kube.delete(old, preconditions={"resourceVersion": version(old)}),
    )
    for write in writes:
        with pytest.raises(Conflict):
            await write()
    assert await read(kube, old) == current


@pytest.mark.parametrize("kind", ["Pod", "EtcdCluster"])
async def test_a_write_that_names_a_uid_spares_a_later_object_of_that_name(kube, new, kind):
    body = new(kind, spec=POD_SPEC if kind == "Pod" else {})
    old = await kube.create(body)
    await kube.delete(old)
    later = await kube.create(body)
    with pytest.raises(Conflict):
        await kube.delete(old)
    with pytest.raises(Conflict):
        await kube.update(at(version(later), old))
    with pytest.raises(InvalidObject):
        await kube.patch(old, {"metadata": {"labels": LABELS}})
    assert await read(kube, old) == later


async def test_a_merge_patch_merges_maps_drops_nulls_and_replaces_lists(kube, new):
    owners = [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": name} for name in "ab"]
    found = await kube.create(new("ConfigMap", metadata={"ownerReferences": owners[:1]}, data={"a": "1", "b": "2"}))
    found = await kube.patch(found, {"metadata": {"ownerReferences": owners[1:]}, "data": {"a": None, "c": "3"}})
    assert found["data"] == {"b": "2", "c": "3"}
    assert found["metadata"]["ownerReferences"] == owners[1:]


async def test_metadata_that_is_emptied_is_left_out(kube, new):
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "a"}
    metadata = {"labels": LABELS, "annotations": LABELS, "ownerReferences": [owner]}
    found = await kube.create(new("ConfigMap", metadata=metadata))
    emptied = {"labels": {"app": None}, "annotations": {"app": None}, "ownerReferences": []}
    found = await kube.patch(found, {"metadata": emptied})
    assert not found["metadata"].keys() & emptied.keys()


async def test_a_write_that_changes_nothing_keeps_the_version(kube, new):
    body = new("ConfigMap", data={"a": "1"})
    found = await kube.apply(body, "one")
    assert await kube.apply(body, "one") == found
    assert await kube.patch(found, {"data": {"a": "1", "b": None}}) == found
    assert await kube.update(found) == found


async def test_only_the_spec_counts_for_the_generation(kube, create_cluster):
    found = (await create_cluster(replicas=3)).raw
    found = await kube.patch(found, {"metadata": {"annotations": LABELS}})
    found = await kube.patch(found, {"status": {"ready": True}}, "status")
    assert found["metadata"]["generation"] == 1
    assert (await kube.patch(found, {"spec": {"replicas": 5}}))["metadata"]["generation"] == 2


async def test_status_is_written_only_through_its_subresource_which_writes_nothing_else(kube, new):
    found = await kube.create(new("EtcdCluster", spec={"replicas": 3}, status={"ready": True}))
    assert "ready" not in found.get("status", {})
    change = {"metadata": {"labels": LABELS}, "spec": {"replicas": 5}, "status": {"ready": True}}
    found = await kube.patch(found, change, "status")
    assert (found["spec"]["replicas"], found["status"]["ready"]) == (3, True)
    assert "labels" not in found["metadata"]
    found = await kube.patch(found, {"spec": {"replicas": 5}, "status": {"ready": False}})
    assert (found["spec"]["replicas"], found["status"]["ready"]) == (5, True)


async def test_a_dry_run_stores_nothing(kube, new, namespace):
    metadata = {"generateName": "trial-", "namespace": namespace}
    trial = await kube.create(new("StatefulSet", spec=STATEFUL_SET_SPEC) | {"metadata": metadata}, dryRun="All")
    assert trial["metadata"]["name"].startswith("trial-")
    assert await kube.list("StatefulSet", namespace) == []


async def test_a_listing_is_in_order_and_has_what_matches_every_label(kube, new, namespace):
    for name, labels in {"c": {"x": "1", "y": "1"}, "b": {"x": "1"}, "a": {"x": "1", "y": "1", "z": "1"}}.items():
        await kube.create(new("ConfigMap", name, {"labels": labels}))
    listed = await kube.list("ConfigMap", namespace, {"x": "1", "y": "1"})
    assert [found["metadata"]["name"] for found in listed] == ["a", "c"]
    assert [found async for found in kube.each("ConfigMap", namespace, "x=1,y=1")] == listed
    assert await kube.list("ConfigMap", namespace, {"x": "2"}) == []
    assert await kube.list("ConfigMap", "nowhere") == []


async def test_a_watch_has_each_change_in_order_and_nothing_else(kube, server, new):
    start = await kube.create(new("ConfigMap", "start"))
    added = await kube.create(new("ConfigMap"))
    changed = await kube.patch(added, {"data": {"a": "1"}})
    await kube.patch(added, {"data": {"a": "1"}})
    await kube.create(new("ConfigMap", "trial"), dryRun="All")
    await kube.delete(added)
    again = await kube.create(new("ConfigMap"))
    types, bodies = zip(*await server.config_map_events(kube, start), strict=True)
    assert types == ("ADDED", "MODIFIED", "DELETED", "ADDED")
    assert bodies[2]["data"] == {"a": "1"}
    assert [version(bodies[n]) for n in (0, 1, 3)] == [version(added), version(changed), version(again)]
    assert int(version(changed)) < int(version(bodies[2])) < int(version(again))


# Server-side apply


async def test_an_apply_at_version_1_creates_and_never_overwrites(kube, new):
    found = await kube.apply(at("1", new("ConfigMap", data={"a": "1"})), "one")
    with pytest.raises(Conflict):
        await kube.apply(at("1", new("ConfigMap", data={"a": "2"})), "one")
    await kube.delete(found)
    again = await kube.apply(at(version(found), new("ConfigMap")), "one")
    assert again["metadata"]["uid"] != found["metadata"]["uid"]


async def test_a_dropped_field_goes_unless_another_manager_has_it(kube, new):
    found = await kube.apply(new("ConfigMap", data={"own": "1", "shared": "1"}), "one")
    await kube.apply(new("ConfigMap", data={"shared": "1", "other": "1"}), "two")
    await kube.patch(found, {"data": {"patched": "1"}})
    assert (await kube.apply(new("ConfigMap"), "one"))["data"].keys() == {"shared", "other", "patched"}
    assert (await kube.apply(new("ConfigMap"), "two"))["data"].keys() == {"patched"}


async def test_whoever_changes_a_field_takes_it_over(kube, new):
    found = await kube.apply(new("ConfigMap", data={"patched": "1", "applied": "1", "kept": "1"}), "one")
    await kube.patch(found, {"data": {"patched": "2", "kept": "2"}})
    await kube.apply(new("ConfigMap", data={"applied": "2"}), "two")
    await kube.apply(new("ConfigMap"), "two")
    assert (await read(kube, found))["data"] == {"patched": "2", "kept": "2"}
    assert (await kube.apply(new("ConfigMap", data={"kept": "1"}), "one"))["data"] == {"patched": "2", "kept": "1"}


async def test_a_selector_is_applied_as_a_whole(kube, new):
    found = await kube.create(new("Service", spec={"clusterIP": "None", "selector": {"old": "1"}}))
    found = await kube.apply(new("Service", spec={"selector": LABELS}), "one")
    assert found["spec"]["selector"] == LABELS
    await kube.create(new(BUDGET, spec={"selector": {"matchLabels": {"old": "1"}}}))
    found = await kube.apply(new(BUDGET, spec={"selector": {"matchLabels": LABELS}}), "one")
    assert found["spec"]["selector"] == {"matchLabels": LABELS}


async def test_an_apply_keeps_the_containers_and_ports_of_others(kube, new):
    def with_containers(*containers):
        template = {"metadata": {"labels": LABELS}, "spec": {"containers": list(containers)}}
        return new("StatefulSet", spec=STATEFUL_SET_SPEC | {"template": template})

    etcd, theirs, ours = ({"name": name, "image": name} for name in ("etcd", "theirs", "ours"))
    await kube.create(with_containers(etcd, theirs))
    await kube.apply(with_containers(ours, etcd), "one")
    found = await kube.apply(with_containers(etcd), "one")
    assert [container["name"] for container in found["spec"]["template"]["spec"]["containers"]] == ["etcd", "theirs"]

    await kube.create(new("Service", spec={"ports": [{"name": "theirs", "port": 1}]}))
    found = await kube.apply(new("Service", spec={"ports": [{"name": "ours", "port": 2}]}), "one")
    assert {port["name"] for port in found["spec"]["ports"]} == {"theirs", "ours"}


async def test_a_budget_cannot_have_both_forms(kube, new):
    found = await kube.create(new(BUDGET, spec={"minAvailable": 2}))
    with pytest.raises(InvalidObject):
        await kube.apply(new(BUDGET, spec={"maxUnavailable": 1}), "one")
    await kube.patch(found, {"spec": {"minAvailable": None}})
    assert (await kube.apply(new(BUDGET, spec={"maxUnavailable": 1}), "one"))["spec"] == {"maxUnavailable": 1}


def condition(type, **more):
    return {"type": type, "status": "True", "reason": "Why", "lastTransitionTime": "2030-01-01T00:00:00Z"} | more


async def test_each_manager_has_its_own_fields_and_conditions_in_status(kube, new, create_cluster):
    async def report(manager, **status):
        found = await kube.apply(new("EtcdCluster", "main", status=status), manager, "status")
        return found.get("status", {})

    await create_cluster()
    await report("one", ready=True, labels={"a": "1", "b": "1"}, conditions=[condition("A", message="text")])
    await report("two", backup={"lastName": "x"}, conditions=[condition("B"), condition("C")])
    status = await report("one", labels={"a": "1"}, conditions=[condition("A")])
    assert "ready" not in status
    assert (status["labels"], status["backup"]) == ({"a": "1"}, {"lastName": "x"})
    assert status["conditions"] == [condition("A"), condition("B"), condition("C")]
    status = await report("two", conditions=[condition("C")])
    assert "backup" not in status
    assert status["conditions"] == [condition("A"), condition("C")]


async def test_an_apply_to_status_creates_nothing_and_heeds_the_version_but_not_the_uid(kube, new, create_cluster):
    body = new("EtcdCluster", "main", {"uid": "another"}, status={"ready": True})
    with pytest.raises(NotFound):
        await kube.apply(new("EtcdCluster", "main", status={"ready": True}), "one", "status")
    old = (await create_cluster()).raw
    found = await kube.apply(body, "one", "status")
    assert found["status"]["ready"]
    assert await kube.apply(body, "one", "status") == found
    with pytest.raises(Conflict):
        await kube.apply(at(version(old), body), "one", "status")


async def test_a_manager_has_one_set_of_fields_in_status_and_another_outside(kube, new):
    await kube.apply(new("EtcdCluster", metadata={"labels": LABELS}, spec={}), "one")
    await kube.apply(new("EtcdCluster", status={"ready": True}), "one", "status")
    found = await kube.apply(new("EtcdCluster", spec={}), "one")
    assert "labels" not in found["metadata"]
    assert found["status"]["ready"]


# StatefulSets, Pods and PVCs


@pytest.mark.parametrize(
    "change",
    [
        {"serviceName": "two"},
        {"podManagementPolicy": "OrderedReady"},
        {"volumeClaimTemplates": [{"metadata": {"name": "other"}, "spec": CLAIM_SPEC}]},
        {"selector": {"matchLabels": {"x": "1"}}, "template": {"metadata": {"labels": {"x": "1"}}}},
    ],
    ids=lambda change: next(iter(change)),
)
async def test_parts_of_a_stateful_set_cannot_change(kube, new, change):
    found = await kube.create(new("StatefulSet", spec=STATEFUL_SET_SPEC))
    with pytest.raises(InvalidObject):
        await kube.patch(found, {"spec": change})
    found = await kube.patch(found, {"spec": {"replicas": 3, "template": {"metadata": {"annotations": LABELS}}}})
    assert found["metadata"]["generation"] == 2


async def test_an_orphan_stays_and_its_owners_name_becomes_free(kube, server, new):
    owner = await kube.create(new("StatefulSet", spec=STATEFUL_SET_SPEC))
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "one", "uid": owner["metadata"]["uid"]}
    pod = await kube.create(new("Pod", metadata={"ownerReferences": [reference]}, spec=POD_SPEC))
    await kube.delete(owner, propagationPolicy="Orphan")
    await server.orphan(kube, owner, pod)
    assert await read(kube, owner) is None
    assert not (await read(kube, pod))["metadata"].keys() & {"ownerReferences", "deletionTimestamp"}


async def running_pod(kube, new, name="one", ready=True, phase="Running", **spec):
    pod = await kube.create(new("Pod", name, {"labels": LABELS}, spec=POD_SPEC | {"nodeName": "node"} | spec))
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
    return await kube.patch(pod, {"status": status}, "status")


async def deadline(kube, body):
    return datetime.fromisoformat((await read(kube, body))["metadata"]["deletionTimestamp"])


async def test_a_pod_has_its_grace_period_which_can_only_be_shortened(kube, new):
    pod = await running_pod(kube, new, terminationGracePeriodSeconds=600)
    before = CLOCK.now().replace(microsecond=0)
    await kube.delete(pod)
    first = await deadline(kube, pod)
    assert 600 <= (first - before).total_seconds() <= 600 + (CLOCK.now() - before).total_seconds()
    await kube.delete(pod, gracePeriodSeconds=900)
    assert await deadline(kube, pod) == first
    await kube.delete(pod, gracePeriodSeconds=100)
    assert (first - await deadline(kube, pod)).total_seconds() == 500
    await kube.delete(pod, gracePeriodSeconds=0)
    assert await read(kube, pod) is None


async def test_a_pod_that_has_no_node_or_has_ended_goes_at_once(kube, new):
    for pod in (await kube.create(new("Pod", "two", spec=POD_SPEC)), await running_pod(kube, new, phase="Failed")):
        await kube.delete(pod)
        assert await read(kube, pod) is None


async def test_an_ephemeral_container_is_added_and_never_removed(kube, new):
    pod = await running_pod(kube, new)
    first, second = ({"name": name, "image": name} for name in ("first", "second"))
    pod = await kube.patch(pod, {"spec": {"ephemeralContainers": [first]}}, "ephemeralcontainers")
    with pytest.raises(InvalidObject):
        await kube.patch(pod, {"spec": {"ephemeralContainers": [second]}}, "ephemeralcontainers")
    both = [*pod["spec"]["ephemeralContainers"], second]
    pod = await kube.patch(pod, {"spec": {"ephemeralContainers": both}}, "ephemeralcontainers")
    assert [container["name"] for container in pod["spec"]["ephemeralContainers"]] == ["first", "second"]


@pytest.fixture
def create_pvc(kube, new, namespace):
    async def create(expands=True, bound=True):
        fields = {"provisioner": "example.com/disks", "allowVolumeExpansion": expands}
        await kube.create(new("StorageClass", namespace, {"namespace": ""}, **fields))
        pvc = await kube.create(new(PVC, spec=CLAIM_SPEC | {"storageClassName": namespace}))
        if bound:
            await kube.patch(pvc, {"spec": {"volumeName": "volume"}})
            await kube.patch(pvc, {"status": {"phase": "Bound", "capacity": {"storage": "2Gi"}}}, "status")
        return pvc

    return create


async def resize(kube, pvc, size):
    await kube.patch(pvc, {"spec": {"resources": {"requests": {"storage": size}}}})


async def test_a_pvc_grows_and_its_request_can_be_lowered_while_it_stays_above_the_capacity(kube, create_pvc):
    pvc = await create_pvc()
    await resize(kube, pvc, "9Gi")
    await resize(kube, pvc, "3Gi")
    for size in ("2Gi", "1Gi"):
        with pytest.raises(InvalidObject):
            await resize(kube, pvc, size)
    assert (await read(kube, pvc))["status"]["capacity"] == {"storage": "2Gi"}


@pytest.mark.parametrize(("options", "code"), [({"expands": False}, 403), ({"bound": False}, 422)], ids=str)
async def test_a_pvc_grows_only_when_it_is_bound_and_its_class_allows_that(kube, create_pvc, options, code):
    pvc = await create_pvc(**options)
    with pytest.raises(ObjectRefused) as caught:
        await resize(kube, pvc, "3Gi")
    assert caught.value.code == code


async def test_a_deleted_pvc_stays_until_it_is_released(kube, server, new, create_pvc):
    pvc = await create_pvc()
    await kube.delete(pvc)
    first = await deadline(kube, pvc)
    await kube.delete(pvc, gracePeriodSeconds=0)
    await kube.patch(pvc, {"metadata": {"annotations": LABELS}})
    assert await deadline(kube, pvc) == first
    with pytest.raises(Conflict):
        await kube.create(new(PVC, spec=CLAIM_SPEC))
    await server.release(kube, pvc)
    assert await read(kube, pvc) is None


# Eviction


@pytest.fixture
def create_budget(kube, new):
    async def create(allowed, healthy, name="one"):
        budget = await kube.create(new(BUDGET, name, spec={"minAvailable": 2, "selector": {"matchLabels": LABELS}}))
        counts = {"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": 2, "expectedPods": 3}
        return await kube.patch(budget, {"status": counts | {"observedGeneration": 1}}, "status")

    return create


async def eviction_code(kube, pod):
    try:
        await kube.evict(pod)
    except KubeError as error:
        assert await read(kube, pod) == pod
        return error.code
    found = await read(kube, pod)
    assert not found or "deletionTimestamp" in found["metadata"]
    return 0


async def test_an_eviction_spends_the_budget_and_the_next_is_refused(kube, new, create_budget):
    budget = await create_budget(allowed=1, healthy=3)
    first, second = [await running_pod(kube, new, name) for name in ("first", "second")]
    assert [await eviction_code(kube, pod) for pod in (first, second, first)] == [0, 429, 0]
    status = (await read(kube, budget))["status"]
    assert (status["disruptionsAllowed"], list(status["disruptedPods"])) == (0, ["first"])
    with pytest.raises(Conflict):
        await kube.patch(budget, at(version(budget), {"status": {"disruptionsAllowed": 0}}), "status")


@pytest.mark.parametrize(
    ("state", "healthy", "code"),
    [({"ready": False}, 2, 0), ({"ready": False}, 1, 429), ({"ready": False, "phase": "Pending"}, 1, 0)],
    ids=str,
)
async def test_an_unready_pod_is_evicted_while_enough_others_are_ready(kube, new, create_budget, state, healthy, code):
    budget = await create_budget(allowed=0, healthy=healthy)
    assert await eviction_code(kube, await running_pod(kube, new, **state)) == code
    assert await read(kube, budget) == budget


async def test_a_budget_whose_status_is_behind_allows_nothing(kube, new, create_budget):
    await kube.patch(await create_budget(allowed=1, healthy=3), {"spec": {"minAvailable": 1}})
    assert await eviction_code(kube, await running_pod(kube, new)) == 429


async def test_an_eviction_spares_a_later_pod_of_that_name(kube, new):
    old = await running_pod(kube, new)
    await kube.delete(old, gracePeriodSeconds=0)
    later = await running_pod(kube, new)
    with pytest.raises(Conflict):
        await kube.evict(old)
    assert await read(kube, later) == later


async def test_a_pod_under_two_budgets_cannot_be_evicted(kube, new, create_budget):
    budgets = [await create_budget(allowed=1, healthy=3, name=name) for name in ("one", "two")]
    assert await eviction_code(kube, await running_pod(kube, new)) == 500
    assert [await read(kube, budget) for budget in budgets] == budgets
