"""When a drill runs, and what it makes of a Job that fails."""

from dataclasses import replace
from unittest.mock import AsyncMock, Mock

import pytest

from backup.restore.plan import VerifyResult
from common.cron import parse_schedule
from controllers.backup_schedule.jobs import steps
from controllers.backup_schedule.jobs.drill import observe, status
from controllers.backup_schedule.jobs.drill.plan import (
    Disable,
    Drill,
    Idle,
    ObservedState,
    RunDrill,
    Wait,
    next_step,
    plan,
)
from tests.support.catalogs import at, catalog
from tests.support.contexts import FIRST, PLAN, SECOND, context, place

DUE = ObservedState(at(61), parse_schedule("@hourly", "UTC", "spec"), due=at(60), has_backup=True)


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({}, RunDrill),
        ({"schedule": None}, Disable),
        ({"schedule": None, "fault": "a typo"}, Idle),
        ({"due": None}, Idle),
        ({"now": at(59)}, Idle),
        ({"has_backup": False}, Idle),
        ({"restoring": True}, Idle),
        ({"backoff": 4}, Wait),
        ({"has_slot": False}, Wait),
        ({"request": "now", "schedule": None, "due": None}, RunDrill),
        ({"request": "now", "has_backup": False}, Idle),
    ],
)
def test_a_drill_runs_only_when_it_is_due_and_nothing_is_in_its_way(change, kind):
    assert type(plan(replace(DUE, **change))) is kind


@pytest.mark.parametrize(
    ("cron", "late", "last", "overdue"),
    [
        ("@daily", 119, "DrillPassed", False),
        ("@daily", 121, "DrillPassed", True),
        ("@daily", 121, "DrillFailed", False),
        ("* * * * *", 4, "DrillPassed", False),
        ("* * * * *", 6, "DrillPassed", True),
    ],
)
async def test_a_drill_that_does_not_finish_stops_vouching_for_the_backups(cron, late, last, overdue):
    ctx = context(conditions=[{"type": "BackupVerified", "status": str(last == "DrillPassed"), "reason": last}])
    await status.report_schedule(ctx, ObservedState(at(late), parse_schedule(cron, "UTC", "spec"), due=at(0)))
    updates = ctx.report.await_args.args[1:]
    assert [(update.holds, update.reason) for update in updates] == [
        (None, "DrillOverdue") if overdue else (last == "DrillPassed", last)
    ]


async def test_no_drill_stays_overdue_once_backups_are_suspended():
    ctx = context(conditions=[{"type": "BackupVerified", "status": "Unknown", "reason": "DrillOverdue"}])
    await status.report_schedule(ctx, replace(DUE, due=None))
    assert [update.reason for update in ctx.report.await_args.args[1:]] == ["NoDrillYet"]


@pytest.mark.parametrize("pruned", [True, False])
async def test_a_drill_whose_backup_was_pruned_plans_again(monkeypatch, pruned):
    location = place(catalog=lambda: catalog(SECOND) if pruned else catalog(FIRST, SECOND))
    monkeypatch.setattr(observe, "locator", lambda _: Mock(own=AsyncMock(return_value=location)))
    runner = AsyncMock()
    runner.load.return_value = PLAN
    runner.job_state.return_value = VerifyResult(error="404 NoSuchKey", final=True)
    step = next_step(await observe.observe_drill(RunDrill(PLAN.id, None), runner))
    assert step == (steps.MakePlan() if pruned else steps.Fail(f"{FIRST.name} does not restore: 404 NoSuchKey"))


def test_a_job_that_fails_for_a_passing_cause_does_not_condemn_the_backup():
    assert not next_step(Drill(RunDrill(PLAN.id, None), PLAN, VerifyResult(error="timed out"))).final
