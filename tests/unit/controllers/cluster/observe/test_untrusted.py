"""What a tenant writes into names, labels, annotations and a gate's answer."""

import json
import re
from contextlib import suppress
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.api.cluster import Cluster
from common.api.names import GROUP, MADE_FOR, SERVING
from common.gate import DataDirMarker, GateStatus
from controllers.cluster.observe.aenix import left_behind
from controllers.cluster.observe.inventory import Inventory
from controllers.cluster.resources.labels import metadata_patch
from controllers.cluster.resources.pod import TEMPLATE, live_metadata
from sandbox.cache import CHECKOUT


def cluster(**spec):
    return Cluster({"metadata": {"name": "main", "namespace": "team", "uid": "1"}, "spec": spec})


@pytest.mark.parametrize(
    ("kind", "namespace", "ours"),
    [("PodDisruptionBudget", "team", True), ("PodDisruptionBudget", "other", False), ("StatefulSet", "team", False)],
)
def test_made_for_counts_only_on_the_kind_and_in_the_namespace_that_were_asked_for(kind, namespace, ours):
    found = {"kind": kind, "metadata": {"name": "main", "namespace": namespace, "annotations": {MADE_FOR: "main"}}}
    assert Inventory(cluster(), {("PodDisruptionBudget", "main"): found}, {}).is_ours(found) == ours


@pytest.mark.parametrize("key", ["statefulset.kubernetes.io/pod-name", SERVING, TEMPLATE, "not a key", "a/b/c"])
def test_a_reserved_or_invalid_key_reaches_no_object(key):
    given = dict.fromkeys(("labels", "annotations"), {key: "x", "example.com/team": "a"})  # noqa: RUF024
    declared = cluster(**given, podTemplate={"metadata": given})
    for metadata in (live_metadata(declared), declared.child_metadata("main")):
        for part in given:
            assert key not in metadata[part] and metadata[part]["example.com/team"] == "a"


def test_every_key_that_the_operator_writes_is_reserved():
    sources = [path for folder in ("common", "controllers") for path in (CHECKOUT / folder).rglob("*.py")]
    keys = {key for path in sources for key in re.findall(r'= f"\{GROUP\}/([a-z-]+)"', path.read_text())}
    assert "serving" in keys and not cluster(labels={f"{GROUP}/{key}": "x" for key in keys}).spec.labels


@pytest.mark.parametrize("note", ["[", "[]", '{"labels": 7}', json.dumps({"labels": [SERVING]})])
def test_an_edited_note_of_copied_keys_takes_nothing_of_ours_away(note):
    found = {"labels": {SERVING: "true"}, "annotations": {f"{GROUP}/copied": note}}
    assert SERVING not in metadata_patch(found, live_metadata(cluster()))["labels"]


values = st.none() | st.booleans() | st.integers() | st.lists(st.none()) | st.sampled_from(["1-a", "x", "\ud800", ""])


@settings(derandomize=True)
@given(st.dictionaries(st.sampled_from(list(asdict(GateStatus()))), values, max_size=2) | values)
def test_any_answer_of_a_gate_is_refused_or_can_be_used(answer):
    found = None
    with suppress(ValueError):
        found = GateStatus.decode(json.dumps(answer))
    if found:
        assert {name: type(value) for name, value in asdict(found).items()} == {
            name: type(value) for name, value in asdict(GateStatus()).items()
        }
        assert found.error.encode() is not None and DataDirMarker("a", found.epoch).is_foreign_to(
            DataDirMarker("b", "1-a")
        )


def left_pvc(name, created="2026-01-01T00:00:00Z", **metadata):
    metadata = {"name": name, "labels": cluster().selector, "creationTimestamp": created} | metadata
    spec = {"resources": {"requests": {"storage": "4Gi"}}, "volumeName": "pv"}
    return {("PersistentVolumeClaim", name): {"metadata": metadata, "spec": spec}}


@pytest.mark.parametrize(
    ("pvcs", "claims"),
    [
        (left_pvc("data-main-0"), ["data"]),
        (left_pvc("store-main-2", created="2028-01-01T00:00:00Z"), ["store"]),
        (left_pvc("a-main-0") | left_pvc("b-main-0"), ["a", "b"]),
        (left_pvc("a-main-0") | left_pvc("data-main-0"), ["data"]),
        (left_pvc("data-main-0", created="2028-01-01T00:00:00Z"), []),
        (left_pvc("data-main-0", labels={}), []),
        (left_pvc("data-main-0", annotations={f"{GROUP}/lineage": "ours"}), []),
        (left_pvc("data-main-0", deletionTimestamp="2026-02-01T00:00:00Z"), []),
        (left_pvc("data-main-0", annotations={f"{GROUP}/copied": "{}"}), []),
        (left_pvc("store-main-0", annotations={f"{GROUP}/copied": "{}"}), ["store"]),
        (left_pvc("data-main-10"), []),
    ],
)
def test_only_pvcs_that_another_operator_made_for_this_cluster_count_as_left_behind(pvcs, claims):
    declared = cluster()
    declared.raw["metadata"]["creationTimestamp"] = "2027-01-01T00:00:00Z"
    assert [found.inherited.claim for found in left_behind(Inventory(declared, pvcs, {}), 0)] == claims
