"""The backup controller's loops, with stand-ins for Kubernetes, etcd and the bucket."""

from contextlib import nullcontext
from unittest.mock import AsyncMock, Mock

import pytest

from backup.errors import BackupError, Refusal
from backup.plan import ProofResult
from common.lease import LeaseBusy
from controllers.backup_schedule import backups, changelog, drill, pacing, resolving
from controllers.backup_schedule.decide import Holdings, Rules
from tests.support.catalogs import at, backup, catalog, changes, segment
from tests.support.contexts import FIRST, PLAN, PREPARING, SECOND, context, place


def archiver(ctx, stored=10):
    found = Mock(stored=stored, stored_time=None, lag=0, interval=10, broken=False, needs_snapshot=False)
    found.configure_mock(fork=None, branch="1", **{"observer.differs_from.return_value": False})
    found.flush = AsyncMock(return_value=False)
    ctx.shared["archiver/1"] = found
    return found


def rules(ctx):
    return Rules.of(ctx.cluster.spec.backup)


@pytest.mark.parametrize("ready", [True, False])
async def test_a_log_that_stays_behind_holds_up_a_serving_cluster_and_is_named_for_one_that_is_down(monkeypatch, ready):
    monkeypatch.setattr(changelog, "catch_up", AsyncMock(return_value=False))
    location = place(catalog=lambda: catalog(FIRST, segment(11, 20, 1, 10)), changes=changes)
    ctx = context(PREPARING, ready=ready)
    arguments = (location, ctx.cluster.status.record.restore, pacing.Backoff(30, failures=3))
    for point in ("latest", at(11)):
        with pytest.raises(BackupError, match="to do without them, restore rev:20") if ready else nullcontext():
            assert "after revision 20 may be left out" in (await resolving.resolve_point(ctx, point, *arguments)).caveat
    for point in (20, at(10)):
        assert not (await resolving.resolve_point(ctx, point, *arguments)).caveat
    location.catalog = lambda: catalog(FIRST, backup(60, 10, continuous=True))
    assert not (await resolving.resolve_point(ctx, at(11), *arguments)).caveat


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
    location = place(catalog=lambda: catalog(FIRST, SECOND, segment(11, log.stored, 1, 60)))
    location.key.return_value = "key"
    log.flush.side_effect = lambda revision, _: in_time and setattr(log, "stored", revision)
    monkeypatch.setattr(backups, "take_snapshot", AsyncMock(return_value=SECOND))
    monkeypatch.setattr(backups, "prune", lambda found, *rest: (found, False))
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
    holdings = Holdings.of(catalog(FIRST, backup(60, 100)), ctx.cluster.status.record, ctx.cluster.status.backup)
    assert backups._need(ctx, backups.Notes(holdings=holdings)).reason == "changes"


async def test_uploads_that_cannot_be_listed_fail_no_prune_and_a_failed_prune_lists_again(monkeypatch):
    ctx, notes, left = context(), backups.Notes(), catalog(SECOND)
    location = place(catalog=lambda: left)
    location.store.abort_uploads.side_effect = Refusal("403")
    monkeypatch.setattr(backups, "prune", Mock(side_effect=[(left, False), Refusal("403")]))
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


@pytest.mark.parametrize("pruned", [True, False])
async def test_a_drill_whose_backup_was_pruned_plans_again(monkeypatch, pruned):
    proof = AsyncMock()
    location = place(catalog=lambda: catalog(SECOND) if pruned else catalog(FIRST, SECOND))
    monkeypatch.setattr(drill, "locator", lambda _: Mock(own=AsyncMock(return_value=location)))
    monkeypatch.setattr(drill, "_plan", AsyncMock(return_value="the next plan"))
    proof.plan.return_value, proof.run.return_value = PLAN, ProofResult(error="404 NoSuchKey", final=True)
    with nullcontext() if pruned else pytest.raises(Refusal, match="does not restore"):
        assert not await drill._drill(context(), proof, None, PLAN.id)
    assert proof.save.await_count == pruned
