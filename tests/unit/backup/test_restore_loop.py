"""The loop that prepares a restore, with stand-ins for Kubernetes, etcd and the bucket."""

import asyncio
from contextlib import nullcontext
from unittest.mock import AsyncMock

import pytest

from backup.errors import BackupError, Refusal
from common.lease import LeaseBusy
from controllers.backup_schedule import drill, pacing, restore
from controllers.backup_schedule.source import NoSource
from tests.support.contexts import PREPARING, context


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
        assert await restore._safety_backup(*arguments) == ""
    with pytest.raises(Refusal if gives_up else NoSource):
        await restore._plan(*arguments)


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
