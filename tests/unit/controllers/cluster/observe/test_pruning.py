"""Argo CD takes an object without an owner for its own, if the instance label has the name of its Application."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from common.api.cluster import Cluster
from common.api.record import MemberIdentity
from common.kube.credentials import Credentials
from common.system import CLOCK
from controllers.cluster.observe.drift import _member_patches
from controllers.cluster.observe.inventory import PVC_KIND, Inventory
from controllers.cluster.plan.member import Member
from controllers.cluster.plan.state import ObservedState
from controllers.cluster.resources.config_map import RECORD as RECORD_KEY
from controllers.cluster.resources.config_map import encode
from controllers.cluster.resources.stateful_set import stateful_set
from tests.unit.controllers.cluster.observe.test_drift import METADATA, RECORD

SYNC = "argocd.argoproj.io/sync-options"
COMPARE = "argocd.argoproj.io/compare-options"
PROTECTED = {SYNC: "Prune=false,Delete=false", COMPARE: "IgnoreExtraneous"}
CLUSTER = Cluster({"metadata": METADATA, "spec": {}})
IN_USE = {RECORD_KEY: encode(RECORD)}


def patched(annotations, cluster=CLUSTER, labels=CLUSTER.selector):
    """The annotations of a PVC after a pass."""
    metadata = {"name": "data-main-0", "labels": labels, "annotations": annotations}
    inventory = Inventory(cluster, {(PVC_KIND, "data-main-0"): {"kind": PVC_KIND, "metadata": metadata}}, {})
    member = Member(0, MemberIdentity(name="main-0"))
    observed = replace(ObservedState(CLOCK.now(), "", RECORD), members=(member,))
    for _, patch in _member_patches(Mock(cluster=cluster), inventory, observed, member, "the record"):
        annotations = annotations | patch.get("annotations", {})
    return annotations


@pytest.mark.parametrize("annotations", [IN_USE, {}], ids=["in use", "not looked into yet"])
def test_a_pvc_with_the_clusters_label_is_protected(annotations):
    after = patched(annotations)
    assert PROTECTED.items() <= after.items()
    assert patched(after) == after


def test_a_pvc_that_is_not_known_to_be_ours_is_left_alone():
    assert patched({}, labels={}) == {}


def test_other_options_stay_and_none_undoes_the_protection():
    given = {SYNC: "Replace=true, Prune=confirm"}
    cluster = Cluster({"metadata": METADATA, "spec": {"annotations": given}})
    expected = "Replace=true,Prune=false,Delete=false"
    assert patched(IN_USE, cluster)[SYNC] == expected
    assert patched(IN_USE | given)[SYNC] == expected
    assert cluster.child_metadata("main-restore")["annotations"][SYNC] == expected


def test_the_secret_of_a_plan_is_protected():
    assert PROTECTED.items() <= CLUSTER.child_metadata(CLUSTER.plan_name("restore"))["annotations"].items()


def test_the_protection_restarts_no_member_and_keeps_the_stateful_set():
    assert "argocd" not in str(stateful_set(CLUSTER, RECORD, Credentials())["spec"])
