"""The record outlives releases, and a tenant can edit its copies."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from common.api.cluster import Cluster
from common.api.phase import Phase
from common.api.record import FORMAT, Record, Swap
from common.api.status import Status
from controllers.cluster.observe.inventory import Inventory
from controllers.cluster.plan import plan
from controllers.cluster.resources.config_map import RECORD, encode, stored_record
from tests.support.releases import files_of
from tests.support.states import running, wanting

CLUSTER = Cluster({"metadata": {"name": "main", "namespace": "team", "uid": "1"}, "spec": {}})
SWAP = {"epoch": "2-b", "source": "backup", "since": "2030-01-01T00:00:00Z"}


def holder(record, kind="ConfigMap", name="main-cluster-state"):
    text = record if isinstance(record, str) else json.dumps(record)
    return {"kind": kind, "metadata": {"name": name, "annotations": {RECORD: text}}}


@pytest.mark.parametrize("place", [(), ("PersistentVolumeClaim", "data-main-1")])
@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"format": 3}, "has format 3"),
        ({"format": 2, "phase": "Hibernating", "epoch": "1-a", "swap": SWAP}, "Hibernating has no swap"),
        ({"format": 2, "phase": "Restoring", "epoch": "1-a"}, "Restoring needs swap"),
        ({"swap": SWAP | {"source": "elsewhere"}}, "swap.source"),
        ('{"serial": 4', "Invalid JSON"),
        ("[" * 100_000, "Invalid JSON"),
        ({"epoch": "1-a/../../../other"}, "epoch is malformed"),
        ({"size": 10**9}, "out of range"),
        ({"voters": [-1]}, "out of range"),
    ],
    ids=range(9),
)
def test_a_copy_that_cannot_be_read_stops_the_planner_and_is_named(record, cause, place):
    found = holder(record, *place)
    inventory = Inventory(CLUSTER, {(found["kind"], found["metadata"]["name"]): found}, {})
    action = plan(wanting(), replace(running(), unreadable_record=inventory.unreadable_record(Record())))
    assert action.reason == "RecordUnreadable" and cause in action.why


def test_entering_a_phase_drops_what_belonged_to_the_last():
    record = running().record.changed(Phase.COPIED, copied_from="other/main")
    record = record.changed(Phase.RESTORING, swap=Swap(**SWAP))
    assert record.interrupted_phase == Phase.COPIED
    record = record.changed(Phase.STARTING, epoch="2-b")
    assert (record.swap, record.copied_from, record.settled) == (None, "", False)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"phase": Phase.NEW}, "New cannot follow Running"),
        ({"phase": Phase.RESTORING}, "Restoring needs swap"),
        ({"copied_from": "other/main"}, "Running has no copied_from"),
    ],
)
def test_a_change_that_does_not_fit_the_phase_is_refused(changes, cause):
    with pytest.raises(ValueError, match=cause):
        running().record.changed(**changes)


WITH_DATA = {
    "serial": 7,
    "lineage": "a",
    "epoch": "1-a",
    "voters": [0],
    "members": [{"name": "main-0", "id": "7"}],
    "outsideMesh": True,
    "gateImage": "old",
    "handled": {"restore": ["abc"]},
    "restore": {"id": "a", "point": "latest", "phase": "Succeeded", "lineage": "b", "safetyRound": 1},
    "parent": "b",
}
SETTLED = WITH_DATA | {"settled": True}
JOIN = {"join": {"clusterID": "abc"}}
FORMAT_1 = [
    {"serial": 1},
    {"serial": 2, "swap": SWAP},
    WITH_DATA,
    WITH_DATA | {"asleep": True},
    SETTLED,
    SETTLED | {"adopting": ["main-0"]},
    SETTLED | {"swap": SWAP | {"gateImage": "new"}},
    SETTLED | {"asleep": True},
    SETTLED | {"copiedFrom": "other/main"},
    SETTLED | {"copiedFrom": "other/main", "asleep": True, "adopting": ["main-0"]},
    SETTLED | {"copiedFrom": "other/main", "swap": SWAP},
    SETTLED | JOIN,
    SETTLED | JOIN | {"swap": SWAP},
    SETTLED | {"unmanaged": "Aenix", "inherited": {"claim": "data"}},
]
AS_THE_RELEASE_STORES = """
import json, sys
from common.api.record import Record
from common.api.spec import Tls
from controllers.cluster.resources.config_map import encode, stored_record
records = map(Record.model_validate, json.loads(sys.argv[1]))
print(json.dumps([[record.phase, encode(record), record.for_status(Tls()).dump()] for record in records]))
"""


def without(stored, *gone):
    return {key: value for key, value in stored.items() if key not in gone}


def test_every_copy_of_format_1_opens_whole_and_in_the_phase_that_its_release_saw():
    release = files_of("c09aafa", "The migration of the record")
    command = [sys.executable, "-c", AS_THE_RELEASE_STORES, json.dumps(FORMAT_1)]
    copies = json.loads(subprocess.run(command, cwd=release, capture_output=True, check=True).stdout)
    assert {phase for phase, _, _ in copies} == set(Phase) - {Phase.STANDBY}
    for phase, annotation, in_status in copies:
        expected = without(json.loads(annotation), "asleep", "parent") | {"format": FORMAT}
        for part in expected.keys() & {"swap", "restore"}:
            expected[part] = without(expected[part], "gateImage", "lineage", "safetyRound")
        status = Status.model_validate({"record": in_status}).record
        assert status.phase == phase
        for found in (holder(annotation), holder(annotation, "PersistentVolumeClaim", "data-main-0")):
            record = stored_record(found)
            assert (record.phase, without(record.dump(), "phase")) == (phase, expected)
            assert stored_record(holder(encode(record))) == record
            inventory = Inventory(CLUSTER, {(found["kind"], found["metadata"]["name"]): found}, {})
            assert inventory.record(status) == record
