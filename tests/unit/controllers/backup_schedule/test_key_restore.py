"""When a restore of chosen keys is taken, waits, runs and is given up."""

import pytest

from common.api.cluster import Cluster
from common.digest import digest
from controllers.backup_schedule.jobs.keys import plan

REQUEST = '{"point": "latest", "prefixes": ["/a/"]}'
RECORDED = {"handled": {"restore-keys": [digest(REQUEST)]}}
SWAP = {"swap": {"epoch": "2-b", "source": "backup", "since": "2030-01-01T00:00:00Z"}}


def cluster(phase=None, record=None, annotation=REQUEST, ready=True, **spec):
    status = {"ready": ready, "record": {"epoch": "1-a", "settled": True} | (record or {})}
    if phase:
        status["restoreKeys"] = {"request": REQUEST, "id": digest(REQUEST), "epoch": "1-a", "phase": phase}
    metadata = {"annotations": {"etcd.aenix.io/restore-keys": annotation}}
    return Cluster({"metadata": metadata, "spec": spec, "status": status})


@pytest.mark.parametrize(
    ("seen", "action", "why"),
    [
        (cluster(), plan.Take, ""),
        (cluster(record={"epoch": ""}), type(None), ""),
        (cluster(record=RECORDED), type(None), ""),
        (cluster("Succeeded"), type(None), ""),
        (cluster("Failed", annotation="another"), plan.Take, ""),
        (cluster("Preparing"), plan.Wait, "record the request"),
        (cluster("Preparing", RECORDED), plan.Run, ""),
        (cluster("Preparing", RECORDED, ready=False), plan.Wait, "quorum"),
        (cluster("Restoring", RECORDED, ready=False), plan.Run, ""),
        (cluster("Restoring", RECORDED, paused=True), plan.Wait, "paused"),
        (cluster("Restoring", RECORDED, annotation=""), plan.Fail, "cancelled"),
        (cluster("Restoring", RECORDED | SWAP), plan.Fail, "whole cluster"),
        (cluster("Restoring", RECORDED | {"epoch": "2-b"}), plan.Fail, "whole cluster"),
    ],
)
def test_the_next_action(seen, action, why):
    decided = plan.next_action(seen)
    assert isinstance(decided, action) and why in getattr(decided, "why", "")
