"""When a restore of chosen keys is taken, waits, runs and is given up."""

import pytest

from backup.restore.plan import KeyCounts, KeyTarget, VerifyResult
from common.api.cluster import Cluster
from common.digest import digest
from controllers.backup_schedule.jobs import steps
from controllers.backup_schedule.jobs.keys import plan
from tests.support.contexts import PLAN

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
        (cluster("Failed", annotation=REQUEST.replace("/a/", "/b/")), plan.Take, ""),
        (cluster(annotation="no JSON"), plan.Fail, "restore-keys"),
        (cluster(annotation=REQUEST.replace("latest", "survivor")), plan.Fail, "survivor"),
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


def test_what_is_left_of_one_restore_goes_before_the_next_is_taken():
    assert plan.next_action(cluster("Failed", annotation="another"), may_have_objects=True) == plan.CleanUp()


def step(phase="Restoring", is_retry=None, **observed):
    """With `is_retry`, there is a plan."""
    if is_retry is not None:
        target = KeyTarget(request=REQUEST, found=PLAN, cluster_id=1, room=None, is_retry=is_retry)
        observed["plan"] = PLAN.model_copy(update={"target": target})
    return plan.next_step(plan.Progress(cluster(phase).status.restore_keys, "main-restore-keys", **observed))


def test_a_plan_is_made_only_before_the_first_write_and_for_a_cluster_that_takes_writes():
    well = plan.Destination(1)
    assert step("Preparing", destination=well) == plan.MakePlan(well)
    assert not step("Preparing").final
    assert step("Preparing", destination=plan.Destination(1, is_full=True)).final
    assert step(destination=well) == steps.Fail("its plan, the Secret main-restore-keys, was deleted or edited")


def test_status_names_the_undo_before_the_job_starts():
    assert step("Preparing", is_retry=False) == plan.Begin(PLAN.backup)
    assert isinstance(step(is_retry=False), steps.StartJob)


@pytest.mark.parametrize("job", [steps.Lost(), VerifyResult(error="timed out")])
def test_the_next_job_knows_that_the_last_may_have_written(job):
    assert step(is_retry=False, job=job).plan.target.is_retry


@pytest.mark.parametrize(
    ("is_retry", "counts", "may_have_written"),
    [
        (False, KeyCounts(), False),
        (True, KeyCounts(), True),
        (False, KeyCounts(total=5), True),
        (False, KeyCounts(total=5, expired=5, is_complete=True), False),
    ],
)
def test_a_failure_says_that_no_key_was_written_only_if_that_is_certain(is_retry, counts, may_have_written):
    result = VerifyResult(error="refused", final=True, counts=counts)
    assert step(is_retry=is_retry, job=result) == plan.EndInFailure("refused", counts, may_have_written)
