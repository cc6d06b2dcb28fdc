"""The loop that prepares a restore, with stand-ins for Kubernetes, etcd and the bucket."""

import asyncio
from contextlib import nullcontext
from datetime import timedelta
from unittest.mock import AsyncMock

import pytest

from backup.errors import BackupError, Refusal
from backup.plan import ProofResult
from common.cluster import digest
from common.etcd import EtcdError
from common.lease import LeaseBusy
from common.status import Prepared
from common.units import now
from controllers.backup_schedule import drill, pacing, restore
from controllers.backup_schedule.source import NoSource
from tests.support.contexts import FIRST, PLAN, PREPARING, context


@pytest.fixture
def proof(monkeypatch):
    found = AsyncMock()
    monkeypatch.setattr(restore, "Proof", lambda *_: found)
    return found


@pytest.mark.parametrize(("ready", "failures", "gives_up"), [(True, 9, False), (False, 0, False), (False, 3, True)])
async def test_silent_members_are_given_up_only_when_down_and_after_some_tries(monkeypatch, ready, failures, gives_up):
    monkeypatch.setattr(restore, "locator", lambda _: AsyncMock())
    monkeypatch.setattr(restore, "_snapshot_once", AsyncMock(side_effect=NoSource("no member answers")))
    ctx = context(PREPARING, ready=ready)
    arguments = (ctx, ctx.cluster.status.record.restore, pacing.Backoff(30, failures=failures))
    with nullcontext() if gives_up else pytest.raises(BackupError, match="safety backup failed"):
        assert await restore._safety_backup(*arguments) == ("", None)
    with pytest.raises(Refusal if gives_up else NoSource):
        await restore._plan(*arguments)


SHUT_OUT = {"conditions": [{"type": "Ready", "status": "Unknown", "reason": "LoginRefused"}]}


@pytest.fixture
def snapshots(monkeypatch, proof):
    """A proven plan, and a bucket that finds a backup by the token that it was taken for."""
    proof.plan.return_value = PLAN.model_copy(update={"proven": "sum", "signed": now().timestamp()})
    stored = {}

    async def take(ctx, location, reason, answers):
        return stored.setdefault(answers[0], FIRST.model_copy(update={"name": f"safety-{len(stored)}"}))

    monkeypatch.setattr(restore, "locator", lambda _: AsyncMock())
    monkeypatch.setattr(restore, "backup_for", AsyncMock(side_effect=lambda _, epoch, token: stored.get(token)))
    monkeypatch.setattr(restore, "take_snapshot", taking := AsyncMock(side_effect=take))
    return taking


async def answer(request=None, **status):
    """The answer and the condition after one pass."""
    ctx = context({"restore": PREPARING["restore"] | {"point": "latest"} | (request or {})}, **status)
    await restore.reconcile(ctx)
    fields, verdict = ctx.report.await_args.args if ctx.report.await_args else ({}, None)
    return fields.get("prepared"), verdict


async def test_each_round_gets_one_safety_backup_and_the_answer_says_how_old_it_is(snapshots):
    first, _ = await answer(ready=True)
    assert now() - Prepared.model_validate(first).safety_time < timedelta(minutes=2)
    assert await answer(ready=True, prepared=first) == (None, None)
    second, _ = await answer({"safetyRound": 1}, ready=True, prepared=first)
    assert (first["safetyBackup"], second["safetyBackup"], second["safetyRound"]) == ("safety-0", "safety-1", 1)
    after_a_crash = Prepared.model_validate((await answer({"safetyRound": 1}, ready=True, prepared=first))[0])
    assert (after_a_crash.safety_backup, after_a_crash.safety_time) == ("safety-1", FIRST.time)
    assert [call.args[3] for call in snapshots.await_args_list[:1]] == [(digest("1"),)]


@pytest.mark.parametrize("status", [{"ready": True}, SHUT_OUT])
@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (Refusal("S3 answers 403"), "Refused"),
        (EtcdError("etcdserver: authentication failed"), "Refused"),
        (NoSource("no member answers"), "Retrying"),
    ],
)
async def test_a_cluster_that_may_serve_does_without_a_safety_backup_only_if_asked(snapshots, status, error, reason):
    snapshots.side_effect = error
    prepared, verdict = await answer(**status)
    assert verdict.reason == reason and str(error) in verdict.message and "--skip-safety-backup" in verdict.message
    assert prepared["error"] if reason == "Refused" else prepared is None
    prepared, verdict = await answer({"skipSafetyBackup": True}, **status)
    assert (verdict.reason, prepared.get("safetyBackup", ""), snapshots.await_count) == ("Proven", "", 1)


@pytest.mark.parametrize(("error", "tries"), [(Refusal("a login needs a quorum"), 1), (EtcdError("Deadline"), 4)])
async def test_a_survivor_that_cannot_be_read_ends_the_request_and_names_latest(snapshots, proof, error, tries):
    proof.plan.return_value, snapshots.side_effect, ctx = None, error, context(PREPARING)
    for _ in range(tries):
        await restore.reconcile(ctx)
        ctx.notes["backoff"]._until = 0
    assert "latest" in ctx.report.await_args.args[0]["prepared"]["error"]


async def test_the_job_makes_room_for_the_members_once_it_has_proven_the_plan(snapshots, proof, monkeypatch):
    """With a container that a webhook has added, it would hold its part of the quota for good."""
    monkeypatch.setattr(restore, "_signed", AsyncMock(side_effect=lambda ctx, request, plan: plan))
    proof.plan.return_value, proof.run.return_value = PLAN, ProofResult(proven="sum", caveat="It has no checksum.")
    prepared, _ = await answer(ready=True)
    proof.stop.assert_awaited_once()
    assert prepared["caveat"] == "It has no checksum."


async def test_a_withdrawn_bootstrap_is_cleared_away_but_a_lost_status_clears_nothing(proof):
    await restore.reconcile(context({"serial": 0}))
    proof.clear.assert_not_awaited()
    await restore.reconcile(ctx := context())
    proof.clear.assert_awaited_once()
    ctx.report.assert_awaited_once_with({"prepared": None}, drop=(restore.PREPARED,))


async def test_a_restore_says_for_whom_it_waits(proof, monkeypatch):
    monkeypatch.setattr(restore, "_prepare", AsyncMock(side_effect=LeaseBusy("waiting for defrag")))
    with pytest.raises(LeaseBusy):
        await restore.reconcile(ctx := context(PREPARING))
    assert "waiting for defrag" in ctx.report.await_args.args[1].message


async def test_one_namespace_leaves_a_place_to_the_others():
    shared = {"drills": {"another": "slow"}}
    slow, other = context(namespace="slow", shared=shared), context(shared=shared)
    assert (drill._has_place(slow), drill._has_place(other)) == (False, True)
    async with pacing.turn(slow):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0), pacing.turn(slow):
                pass
        async with asyncio.timeout(0), pacing.turn(other):
            assert shared["backups"].locked()
