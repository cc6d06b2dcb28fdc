"""The loop that takes backups, with stand-ins for Kubernetes, etcd and the bucket."""

from dataclasses import replace
from unittest.mock import AsyncMock, Mock

import pytest

from backup.catalog.succession import Identity
from backup.errors import BackupError, BackupRefused
from common.backoff import Backoff
from common.kube.lease import LeaseBusy
from common.system import CLOCK
from controllers.backup_schedule import changelog
from controllers.backup_schedule.jobs.restore import resolving
from controllers.backup_schedule.snapshots import act, plan, pruning, status
from controllers.backup_schedule.snapshots.observe import Notes, observe
from controllers.backup_schedule.snapshots.state import BackupConfig, CatalogSummary
from tests.support.catalogs import at, backup, catalog, segment
from tests.support.contexts import FIRST, PREPARING, SECOND, context, place


def archiver(ctx, stored=10):
    found = Mock(stored=stored, stored_time=None, lag=0, interval=10, broken=False, needs_snapshot=False)
    found.configure_mock(unproven=None, **{"timeline.id": "1", "observer.differs_from.return_value": False})
    found.flush = AsyncMock(return_value=False)
    ctx.shared_state(changelog.Archivers).by_uid[ctx.cluster.uid] = found
    return found


def recorded(*items):
    """A catalog whose timeline can go on."""
    found = catalog(*items)
    return replace(found, timelines={"1": replace(found.timelines["1"], stored=True)})


def notes_of(ctx, location=None, **known):
    location = location or Mock()
    location.keys.recipient = FIRST.recipient
    return Notes(BackupConfig.of(ctx.cluster.spec.backup), location, **known)


@pytest.mark.parametrize("ready", [True, False])
async def test_a_log_that_stays_behind_holds_up_latest_and_names_what_it_has(monkeypatch, ready):
    monkeypatch.setattr(changelog, "catch_up", AsyncMock(return_value=False))
    location = place(catalog=lambda: catalog(FIRST, segment(11, 20, 1, 10)))
    ctx = context(PREPARING, ready=ready)
    arguments = (location, Backoff(2, 30, failures=3))
    with pytest.raises(BackupError, match="to do without them, restore rev:20"):
        await resolving.resolve_point(ctx, "latest", *arguments)
    for point in ("rev:20", at(10).isoformat()):
        assert (await resolving.resolve_point(ctx, point, *arguments)).revision == 20


async def test_a_backup_says_for_whom_it_waits_and_stays_ready():
    ctx = context(backup={"lastName": FIRST.name})
    ctx.maintenance.side_effect = LeaseBusy("waiting for defrag")
    await act._back_up(ctx, notes_of(ctx))
    condition = ctx.report.await_args.args[1]
    assert condition.holds and "waiting for defrag" in condition.message


async def test_what_the_archiver_holds_is_flushed_when_no_member_answers():
    held = archiver(ctx := context())
    assert not await changelog.catch_up(ctx)
    held.flush.assert_awaited_once()


@pytest.mark.parametrize("in_time", [True, False])
async def test_the_window_stays_across_a_snapshot(monkeypatch, in_time):
    log = archiver(ctx := context(), 90)
    location = place(catalog=lambda: recorded(FIRST, SECOND, segment(11, log.stored, 1, 60)))
    location.key.return_value = "key"
    log.flush.side_effect = lambda revision, _: in_time and setattr(log, "stored", revision)
    monkeypatch.setattr(act, "open_timeline", AsyncMock())
    monkeypatch.setattr(act, "take_snapshot", AsyncMock(return_value=SECOND))
    monkeypatch.setattr(pruning, "prune", lambda found, *rest: (found, False, set()))
    await act._back_up(ctx, notes := notes_of(ctx, location))
    if not in_time:
        assert not plan.refresh_catalog(observe(ctx, notes))
        log.stored = 100
        assert plan.refresh_catalog(observe(ctx, notes))
        await act.act(ctx, notes, plan.RefreshCatalog())
    assert notes.summary.covered_since == FIRST.time and not plan.refresh_catalog(observe(ctx, notes))


def test_a_log_that_is_turned_on_again_gets_a_base():
    archiver(ctx := context())
    del ctx.cluster.raw["metadata"]["annotations"]["etcd.aenix.io/backup"]
    summary = CatalogSummary.of(recorded(FIRST, backup(60, 100)), Identity.of(ctx.cluster), ctx.cluster.status.backup)
    assert plan.needed_backup(observe(ctx, notes_of(ctx, summary=summary))).why == "changes"


async def test_uploads_that_cannot_be_listed_fail_no_prune_and_a_failed_prune_lists_again(monkeypatch):
    ctx, left = context(), catalog(SECOND)
    location = place(catalog=lambda: left)
    location.store.abort_uploads.side_effect = BackupRefused("403")
    monkeypatch.setattr(pruning, "prune", Mock(side_effect=[(left, False, set()), BackupRefused("403")]))
    for failures in (0, 1):
        assert await pruning.prune_stores(ctx, notes_of(ctx, location), catalog(FIRST, SECOND)) is left
        assert ctx.event.await_count == failures


@pytest.mark.parametrize("cause", ["Alarm", "Quota"])
async def test_only_a_rescue_from_an_alarm_is_told_of_each_segment(cause):
    full, window = {"type": "SpaceAvailable", "status": "False"}, {"recoverableFrom": FIRST.time}
    archiver(ctx := context(defrag={"run": {"cause": cause, "since": FIRST.time}}, conditions=[full], backup=window))
    summary = CatalogSummary(newest=FIRST, covered_since=FIRST.time)
    await status.report(ctx, notes_of(ctx, summary=summary, window_written=CLOCK.now()))
    assert (ctx.report.await_args.args[0].archived_revision == 10) == (cause == "Alarm")
