"""No drain takes a member that the cluster cannot do without, and the operator's own restarts go on."""

from unittest.mock import Mock

import pytest

from common.api.cluster import Cluster
from common.api.record import Join
from controllers.cluster.act import act
from controllers.cluster.plan.actions import RestartPods
from controllers.cluster.resources.budget import budget
from tests.unit.controllers.cluster.act.test_act import three_voters
from tests.unit.controllers.cluster.observe.test_drift import METADATA, RECORD


def rendered(size, spec=None, **record):
    cluster = Cluster({"metadata": METADATA, "spec": spec or {}})
    return budget(cluster, RECORD.model_copy(update={"size": size, "voters": list(range(size)), **record}))


@pytest.mark.parametrize("size", [1, 2])
async def test_a_small_cluster_allows_no_eviction_but_still_restarts(size):
    assert rendered(size)["spec"]["minAvailable"] == size
    ctx, seen, _ = three_voters(desiredHealthy=size, disruptionsAllowed=0)
    seen.state.voters = [Mock()] * size
    await act(ctx, seen, RestartPods("", (0,), rolls=True))
    ctx.kube.delete.assert_awaited_once()


@pytest.mark.parametrize(("size", "before", "during"), [(1, 0, 1), (2, 1, 2), (3, 2, 2), (5, 4, 4)])
def test_from_the_cutover_on_the_source_no_longer_counts_as_a_copy(size, before, during):
    assert rendered(size, join=Join(cluster_id="1"))["spec"]["minAvailable"] == before
    assert rendered(size, join=Join(cluster_id="1", cutover=True))["spec"]["minAvailable"] == during


def test_the_spec_can_let_drains_through():
    spec = rendered(1, {"podDisruptionBudgetTemplate": {"spec": {"maxUnavailable": 1}}})["spec"]
    assert spec["maxUnavailable"] == 1
    assert "minAvailable" not in spec


def test_without_pods_there_is_no_budget():
    assert rendered(0) is None
    assert rendered(1, phase="Hibernating") is None
