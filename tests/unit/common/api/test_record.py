"""The record outlives releases, and a tenant can edit its copies."""

import json
from dataclasses import replace

import pytest

from common.api.cluster import Cluster
from common.api.record import Record
from controllers.cluster.observe.inventory import Inventory
from controllers.cluster.plan import plan
from controllers.cluster.resources.config_map import RECORD
from tests.support.stories import running

CLUSTER = Cluster({"metadata": {"name": "main", "namespace": "team", "uid": "1"}, "spec": {}})
SWAP = {"epoch": "2-b", "source": "backup", "since": "2030-01-01T00:00:00Z"}


def holder(record, kind="ConfigMap", name="main-cluster-state"):
    text = record if isinstance(record, str) else json.dumps(record)
    return {"kind": kind, "metadata": {"name": name, "annotations": {RECORD: text}}}


@pytest.mark.parametrize("place", [(), ("PersistentVolumeClaim", "data-main-1")])
@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"format": 2}, "has format 2"),
        ({"swap": SWAP | {"source": "elsewhere"}}, "swap.source"),
        ('{"serial": 4', "Invalid JSON"),
        ("[" * 100_000, "Invalid JSON"),
        ({"epoch": "1-a/../../../other"}, "epoch is malformed"),
        ({"size": 10**9}, "out of range"),
        ({"voters": [-1]}, "out of range"),
    ],
    ids=range(7),
)
def test_a_copy_that_cannot_be_read_stops_the_planner_and_is_named(record, cause, place):
    found, world = holder(record, *place), running()
    inventory = Inventory(CLUSTER, {(found["kind"], found["metadata"]["name"]): found}, {})
    action = plan(world.desired, replace(world.observe(), unreadable_record=inventory.unreadable_record(Record())))
    assert action.reason == "RecordUnreadable" and cause in action.why
