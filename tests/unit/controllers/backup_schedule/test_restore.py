"""The loop that prepares a restore, with stand-ins for Kubernetes, etcd and the bucket."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from backup.errors import BackupRefused, NoBackup
from backup.restore.plan import VerifyResult
from common.api.cluster import Cluster
from common.api.record import Restore
from common.api.status import Status
from common.backoff import Backoff
from common.digest import digest
from common.etcd.errors import EtcdError, LoginRefused
from common.kube.lease import LeaseBusy
from common.system import CLOCK
from controllers.backup_schedule import pacing
from controllers.backup_schedule.jobs import safety
from controllers.backup_schedule.jobs.restore import act
from controllers.backup_schedule.jobs.restore import reconcile as restore
from controllers.backup_schedule.jobs.restore.observe import Memory
from controllers.backup_schedule.jobs.restore.status import PREPARED, refusal
from controllers.backup_schedule.source import NoSource
from tests.support.contexts import FIRST, PLAN, PREPARING, context


@pytest.fixture
def job(monkeypatch):
    found = AsyncMock()
    found.save.side_effect = lambda plan: setattr(found.load, "return_value", plan)

    def runner(ctx, purpose, backoff):
        found.configure_mock(ctx=ctx, backoff=backoff)
        return found

    monkeypatch.setattr(restore, "Runner", runner)
    return found


@pytest.mark.parametrize(("ready", "failures", "gives_up"), [(True, 9, False), (False, 0, False), (False, 3, True)])
async def test_silent_survivors_are_given_up_only_when_down_and_after_some_tries(
    monkeypatch, ready, failures, gives_up
):
    monkeypatch.setattr(act, "locator", lambda _: AsyncMock())
    monkeypatch.setattr(act, "_safety_backup", AsyncMock(side_effect=NoSource("no member answers")))
    ctx = context(PREPARING, ready=ready)
    with pytest.raises(BackupRefused if gives_up else NoSource):
        await act._make_plan(ctx, ctx.cluster.status.record.restore, Backoff(2, 30, failures=failures))


SHUT_OUT = {"conditions": [{"type": "Ready", "status": "Unknown", "reason": "LoginRefused"}]}


@pytest.fixture
def snapshots(monkeypatch, job):
    """A verified plan, and a bucket that finds a backup by the token that it was taken for."""
    job.load.return_value = PLAN.model_copy(update={"checksum": "sum", "signed": CLOCK.now().timestamp()})
    stored = {}

    async def take(ctx, location, reason, answers):
        return stored.setdefault(answers[0], FIRST.model_copy(update={"name": f"safety-{len(stored)}"}))

    monkeypatch.setattr(act, "locator", lambda _: AsyncMock())
    monkeypatch.setattr(safety, "backup_for", AsyncMock(side_effect=lambda _, epoch, token: stored.get(token)))
    monkeypatch.setattr(safety, "take_snapshot", taking := AsyncMock(side_effect=take))
    return taking


async def answer(request=None, **status):
    """The answer and the condition after one pass."""
    ctx = context({"restore": PREPARING["restore"] | {"point": "latest"} | (request or {})}, **status)
    await restore.reconcile(ctx)
    patch, condition = ctx.report.await_args.args if ctx.report.await_args else (Status(), None)
    return patch.dump().get("prepared"), condition


async def test_a_restore_gets_one_safety_backup_also_across_a_crash(snapshots):
    first, _ = await answer(ready=True)
    assert await answer(ready=True, prepared=first) == (None, None)
    after_a_crash, _ = await answer(ready=True)
    assert first["safetyBackup"] == after_a_crash["safetyBackup"] == "safety-0"
    assert [call.args[3] for call in snapshots.await_args_list] == [(digest("1"),)]


async def test_a_safety_backup_that_failed_is_tried_until_the_members_are_stopped(snapshots):
    take, snapshots.side_effect = snapshots.side_effect, NoSource("no member answers")
    first, _ = await answer(ready=False)
    snapshots.side_effect = take
    second, _ = await answer(ready=False, prepared=first)
    assert (first.get("safetyBackup"), second["safetyBackup"]) == (None, "safety-0")


@pytest.mark.parametrize("status", [{"ready": True}, SHUT_OUT])
@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (BackupRefused("S3 answers 403"), "Refused"),
        (LoginRefused("etcdserver: authentication failed"), "Refused"),
        (NoSource("no member answers"), "Retrying"),
    ],
)
async def test_a_cluster_that_may_serve_does_without_a_safety_backup_only_if_asked(snapshots, status, error, reason):
    snapshots.side_effect = error
    prepared, condition = await answer(**status)
    assert condition.reason == reason and str(error) in condition.message and "safetyBackup" not in prepared
    assert ("--skip-safety-backup" in prepared.get("error", "")) == (reason == "Refused")
    prepared, condition = await answer({"skipSafetyBackup": True}, **status)
    assert (condition.reason, prepared.get("safetyBackup", ""), snapshots.await_count) == ("Proven", "", 1)


@pytest.mark.parametrize(("error", "tries"), [(BackupRefused("a login needs a quorum"), 1), (EtcdError("Deadline"), 4)])
async def test_a_survivor_that_cannot_be_read_ends_the_request_and_names_latest(snapshots, job, error, tries):
    job.load.return_value, snapshots.side_effect, ctx = None, error, context(PREPARING)
    for _ in range(tries):
        await restore.reconcile(ctx)
        ctx.state(Memory).backoff._until = 0
    assert "latest" in ctx.report.await_args.args[0].prepared.error


async def test_the_job_makes_room_for_the_members_once_it_has_verified_the_plan(snapshots, job, monkeypatch):
    """With a container that a webhook has added, it would hold its part of the quota for good."""
    monkeypatch.setattr(act, "_signed", AsyncMock(side_effect=lambda ctx, request, plan: plan))
    job.load.return_value, job.job_state.return_value = (
        PLAN.model_copy(update={"signed": CLOCK.now().timestamp()}),
        VerifyResult(checksum="sum", caveat="It has no checksum."),
    )
    prepared, _ = await answer(ready=True)
    job.stop.assert_awaited_once()
    assert prepared["caveat"] == "It has no checksum."


async def test_a_withdrawn_bootstrap_is_cleared_away_but_a_lost_status_clears_nothing(job):
    await restore.reconcile(context({"serial": 0}))
    job.clear.assert_not_awaited()
    await restore.reconcile(ctx := context())
    job.clear.assert_awaited_once()
    ctx.report.assert_awaited_once_with(Status(prepared=None), drop=(PREPARED,))


async def test_a_restore_says_for_whom_it_waits(snapshots):
    snapshots.side_effect = LeaseBusy("waiting for defrag")
    with pytest.raises(LeaseBusy):
        await restore.reconcile(ctx := context(PREPARING))
    assert "waiting for defrag" in ctx.report.await_args.args[1].message


async def test_one_namespace_leaves_a_slot_to_the_others():
    shared = {}
    slow, neighbour, other = (context(namespace=name, shared=shared) for name in ("slow", "slow", "team"))
    neighbour.cluster.raw["metadata"]["uid"] = "2"
    assert [pacing.drill_slot(ctx).take() for ctx in (slow, neighbour, other)] == [True, False, True]
    async with pacing.backup_slot(slow):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0), pacing.backup_slot(neighbour):
                pass
        async with asyncio.timeout(0), pacing.backup_slot(other):
            pass


@pytest.mark.parametrize(("if_missing", "warns"), [("Wait", True), ("Empty", False)])
def test_an_empty_bucket_is_no_cause_for_a_second_warning_where_the_spec_allows_it(if_missing, warns):
    cluster = Cluster({"spec": {"bootstrap": {"restore": {"ifMissing": if_missing}}}})
    assert refusal(cluster, Restore(id="1", point="latest", bootstrap=True), NoBackup("none")).warning == warns
