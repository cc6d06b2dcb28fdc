"""The backup controller's loops, with stand-ins for Kubernetes, etcd and the bucket."""

import asyncio
from contextlib import nullcontext
from unittest.mock import AsyncMock, Mock

import pytest

from backup.errors import BackupError, Refusal
from backup.plan import Download, Plan, ProofResult
from common.cluster import Cluster
from common.lease import LeaseBusy
from controllers.backup_schedule import backups, changelog, drill, pacing, restore
from controllers.backup_schedule.decide import Holdings, Rules
from controllers.backup_schedule.source import NoSource
from controllers.runtime.context import Context
from controllers.runtime.settings import Settings
from tests.support.catalogs import at, backup, catalog, changes, segment

FIRST, SECOND = backup(0, 10, continuous=True), backup(60, 100, continuous=True)
PLAN = Plan(id="1", minor="3.6", snapshot=Download(key="key"), backup=FIRST.name)
PREPARING = {"restore": {"id": "1", "point": "survivor", "phase": "Preparing"}}


def context(record=None, namespace="team", shared=None, **status):
    record = {"serial": 1, "epoch": "1", "lineage": "a", "settled": True} | (record or {})
    metadata = {"name": "main", "namespace": namespace, "uid": "1", "annotations": {"etcd.aenix.io/backup": "now"}}
    metadata["generation"] = 1
    spec = {"backup": {"s3": {"bucket": "b"}, "continuous": {}}, "storage": {"persistence": False}}
    cluster = Cluster({"metadata": metadata, "spec": spec, "status": {"record": record, **status}})
    settings = Settings("me", "image", max_backups=2)
    ctx = Context(cluster, backups.OWNER, settings, Mock(guards=()), None, None, {} if shared is None else shared)
    ctx.report, ctx.event, ctx.look_again, ctx.survey = (
        AsyncMock(),
        AsyncMock(),
        AsyncMock(),
        AsyncMock(return_value=[]),
    )
    ctx.maintenance = Mock(return_value=nullcontext())
    return ctx


def archiver(ctx, stored=10):
    found = Mock(stored=stored, stored_time=None, lag=0, interval=10, broken=False, needs_snapshot=False)
    found.flush = AsyncMock(return_value=False)
    ctx.shared["archiver/1"] = found
    return found


def rules(ctx):
    return Rules.of(ctx.cluster.spec.backup)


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


@pytest.mark.parametrize("ready", [True, False])
async def test_a_log_that_stays_behind_holds_up_a_serving_cluster_and_is_named_for_one_that_is_down(monkeypatch, ready):
    monkeypatch.setattr(changelog, "catch_up", AsyncMock(return_value=False))
    location = Mock(catalog=lambda: catalog(FIRST, segment(11, 20, 1, 10)), changes=changes)
    ctx = context(PREPARING, ready=ready)
    arguments = (location, ctx.cluster.status.record.restore, pacing.Backoff(30, failures=3))
    for point in ("latest", at(11)):
        with pytest.raises(BackupError, match="to do without them, restore rev:20") if ready else nullcontext():
            assert "after revision 20 may be left out" in (await restore._resolve(ctx, point, *arguments)).caveat
    for point in (20, at(10)):
        assert not (await restore._resolve(ctx, point, *arguments)).caveat
    location.catalog = lambda: catalog(FIRST, backup(60, 10, continuous=True))
    assert not (await restore._resolve(ctx, at(11), *arguments)).caveat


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


async def test_a_backup_says_for_whom_it_waits_and_stays_ready():
    ctx = context(backup={"lastName": FIRST.name})
    ctx.maintenance.side_effect = LeaseBusy("waiting for defrag")
    await backups._back_up(ctx, rules(ctx), Mock(), backups.Notes())
    verdict = ctx.report.await_args.args[1]
    assert verdict.holds and "waiting for defrag" in verdict.message


async def test_what_the_archiver_holds_is_flushed_when_no_member_answers():
    held = archiver(ctx := context())
    assert not await changelog.catch_up(ctx)
    held.flush.assert_awaited_once()


@pytest.mark.parametrize("in_time", [True, False])
async def test_the_window_stays_across_a_snapshot(monkeypatch, in_time):
    log, notes = archiver(ctx := context(), 90), backups.Notes()
    location = Mock(catalog=lambda: catalog(FIRST, SECOND, segment(11, log.stored, 1, 60)))
    location.key.return_value = "key"
    log.flush.side_effect = lambda revision, _: in_time and setattr(log, "stored", revision)
    monkeypatch.setattr(backups, "take_snapshot", AsyncMock(return_value=SECOND))
    monkeypatch.setattr(backups, "prune", lambda _, found, *rest: found)
    await backups._back_up(ctx, rules(ctx), location, notes)
    if not in_time:
        assert not backups._is_stale(ctx, notes)
        log.stored = 100
        assert backups._is_stale(ctx, notes)
        await backups._take_stock(ctx, rules(ctx), location, notes)
    assert notes.holdings.covered_since == FIRST.time and not backups._is_stale(ctx, notes)


def test_a_log_that_is_turned_on_again_gets_a_base():
    archiver(ctx := context())
    del ctx.cluster.raw["metadata"]["annotations"]["etcd.aenix.io/backup"]
    holdings = Holdings.of(catalog(FIRST, backup(60, 100)), ctx.cluster.status.record)
    assert backups._need(ctx, backups.Notes(holdings=holdings)).reason == "changes"


async def test_uploads_that_cannot_be_listed_fail_no_prune_and_a_failed_prune_lists_again(monkeypatch):
    ctx, notes, left = context(), backups.Notes(), catalog(SECOND)
    location = Mock(catalog=lambda: left)
    location.store.abort_uploads.side_effect = Refusal("403")
    monkeypatch.setattr(backups, "prune", Mock(side_effect=[left, Refusal("403")]))
    for failures in (0, 1):
        assert await backups._prune(ctx, rules(ctx), location, notes, catalog(FIRST, SECOND)) is left
        assert ctx.event.await_count == failures


@pytest.mark.parametrize("cause", ["Alarm", "Quota"])
async def test_only_a_rescue_from_an_alarm_is_told_of_each_segment(monkeypatch, cause):
    monkeypatch.setattr(backups.decide, "window", lambda *_: {})
    full = {"type": "SpaceAvailable", "status": "False"}
    archiver(ctx := context(defrag={"run": {"cause": cause, "since": FIRST.time}}, conditions=[full]))
    await backups._report(ctx, rules(ctx), backups.Notes(holdings=Holdings()))
    assert ("backup.archivedRevision" in ctx.report.await_args.args[0]) == (cause == "Alarm")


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


@pytest.mark.parametrize("pruned", [True, False])
async def test_a_drill_whose_backup_was_pruned_plans_again(proof, monkeypatch, pruned):
    location = Mock(catalog=lambda: catalog(SECOND) if pruned else catalog(FIRST, SECOND))
    monkeypatch.setattr(drill, "locator", lambda _: Mock(own=AsyncMock(return_value=location)))
    monkeypatch.setattr(drill, "_plan", AsyncMock(return_value="the next plan"))
    proof.plan.return_value, proof.run.return_value = PLAN, ProofResult(error="404 NoSuchKey", final=True)
    with nullcontext() if pruned else pytest.raises(Refusal, match="does not restore"):
        assert not await drill._drill(context(), proof, None, PLAN.id)
    assert proof.save.await_count == pruned
