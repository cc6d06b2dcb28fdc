"""The plugin does not believe a status that nobody has updated, and its advice fits the reason."""

from datetime import timedelta
from unittest.mock import AsyncMock, MagicMock, Mock

import pytest

from cli.plugin import clusters, status
from cli.plugin.advice import advise
from cli.plugin.live import MemberMetrics
from common.system import CLOCK
from common.units import timestamp
from tests.unit.cli.plugin.test_stories import cluster

RUNNING = {"epoch": "1-a", "settled": True}
FORMING = ("Ready", "False", "Forming")
BOOTSTRAP = {"id": "1", "point": "latest", "phase": "Preparing", "bootstrap": True}


def ago(**age):
    return timestamp(CLOCK.now() - timedelta(**age))


def backed_up(spec=None, record=RUNNING, **backup):
    spec = {"backup": {"s3": {"bucket": "b"}, "continuous": {}} | (spec or {})}
    found = cluster(("BackupReady", "True"), spec=spec, record=record, backup={"lastName": "b", **backup})
    found.raw["metadata"]["uid"] = "1"
    return found


@pytest.fixture
def shown(monkeypatch):
    """The text of `status`, its JSON, and the JSON of the cluster in `list`."""

    async def show(found, revision=1):
        metrics = MemberMetrics({"main-0": {"revision": revision}})
        monkeypatch.setattr("cli.plugin.live.member_metrics", AsyncMock(return_value=metrics))
        monkeypatch.setattr("cli.plugin.live.lease", AsyncMock(return_value={}))
        session = Mock(cluster=found, flags="-n team")
        await status.show(session)
        data, text = session.print.call_args.args

        kube = MagicMock()
        kube.each.return_value.__aiter__.return_value = [found.raw]
        connection = MagicMock()
        connection.return_value.__aenter__.return_value = (kube, None, "team")
        printed = Mock()
        monkeypatch.setattr("cli.plugin.clusters.connection", connection)
        monkeypatch.setattr("cli.plugin.clusters.print_result", printed)
        await clusters.show(Mock(), False)
        return text, data, printed.call_args.args[1]["items"][0]

    return show


@pytest.mark.parametrize(
    ("backup", "reason"),
    [
        ({"nextTime": ago(hours=1)}, "Overdue"),
        ({"archivedRevision": 10, "recoverableUntil": ago(hours=1)}, "ChangeLogBehind"),
        ({"lastRevision": 10, "lastSuccessTime": ago(hours=1)}, "ChangeLogBehind"),
    ],
)
async def test_late_backups_show_although_backup_ready_is_true(shown, backup, reason):
    text, _, item = await shown(backed_up(**backup), revision=5000)
    assert "Nothing to do" not in text
    assert "backup controller" in text
    assert (item["health"], item["reason"]) == ("Degraded", reason)


@pytest.mark.parametrize(
    ("spec", "backup"),
    [
        ({}, {"nextTime": timedelta(minutes=1)}),
        ({"suspend": True}, {"nextTime": timedelta(hours=1)}),
        ({}, {"archivedRevision": 5000, "recoverableUntil": timedelta(days=9)}),
        ({}, {"archivedRevision": 4999, "recoverableUntil": timedelta(days=9)}),
        ({}, {"archivedRevision": 10, "recoverableUntil": timedelta(seconds=30)}),
        ({"continuous": {"interval": "1h"}}, {"archivedRevision": 10, "recoverableUntil": timedelta(minutes=59)}),
        ({"continuous": None}, {"lastRevision": 10, "lastSuccessTime": timedelta(hours=1)}),
    ],
    ids=["just due", "suspended", "idle", "just written", "busy", "a long interval", "no change log"],
)
async def test_backups_that_are_on_time_raise_no_alarm(shown, spec, backup):
    backup = {
        field: timestamp(CLOCK.now() - age) if isinstance(age, timedelta) else age for field, age in backup.items()
    }
    text, _, item = await shown(backed_up(spec, **backup), revision=5000)
    assert text.endswith("Nothing to do.")
    assert item["health"] == "Healthy"


async def test_status_shows_the_undo_and_not_the_seal(shown):
    found = backed_up()
    found.raw["status"]["restore"] = {"phase": "Succeeded", "safetyBackup": "early", "undo": "rev:9"}
    found.raw["status"]["sealed"] = {"id": "1"}
    text, data, _ = await shown(found)
    assert "Undo: rev:9" in text
    assert "early" not in text
    assert "sealed" not in data


def test_the_way_back_from_data_that_does_not_start_is_the_undo():
    begun = {"id": "1", "point": "latest", "phase": "Restoring", "safetyBackup": "early", "undo": "rev:9 --timeline a"}
    stuck = cluster(ready=False, restore=begun, record={"restore": begun})
    assert advise(stuck, "-n team")[-1].endswith("restore main -n team 'rev:9 --timeline a'")


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (
            cluster(
                ("Ready", "False", "BackupsExist"),
                ("Synchronized", "False", "BackupsExist"),
                ("BackupReady", "False", "BackupsExist"),
            ),
            "Choose",
        ),
        (
            cluster(
                ("Ready", "False", "BackupsExist"),
                ("Synchronized", "False", "BackupsExist"),
                restore=BOOTSTRAP,
                record={"restore": BOOTSTRAP},
            ),
            "Choose",
        ),
        (
            cluster(
                FORMING, ("Synchronized", "False", "StoreUnavailable"), ("BackupReady", "False", "StoreUnavailable")
            ),
            "spec.backup.s3",
        ),
        (
            cluster(FORMING, ("Synchronized", "False", "StoreUnavailable"), ("BackupReady", "False", "ControllerDown")),
            "Start the backup controller",
        ),
        (cluster(("BackupReady", "False", "ControllerDown")), "Start the backup controller"),
        (cluster(("BackupReady", "False", "SecondWriter")), "another spec.backup.folder"),
        (cluster(("BackupReady", "False", "BackupsLost")), "what deleted"),
        (cluster(("BackupReady", "False", "V2Keys")), "enable-v2"),
    ],
)
def test_one_piece_of_advice_fits_the_reason(seen, expected):
    (advice,) = advise(seen, "-n team")
    assert expected in advice
    assert "survivor" not in advice


def test_a_restore_that_lacks_its_safety_backup_points_at_the_options():
    waiting = ("Synchronized", "False", "AwaitingSafetyBackup")
    choose, cancel = advise(cluster(("Ready", "False", "NoQuorum"), waiting, restore={"phase": "Preparing"}), "")
    assert "safety backup" in choose
    assert cancel.endswith("etcd.aenix.io/restore-")


def test_a_standby_shows_what_a_takeover_would_lose_and_nothing_that_needs_members():
    found = cluster(
        ("Ready", "False", "Standby"),
        ("StandbyReady", "True", "Verified"),
        ("BackupReady", "Unknown", "Standby"),
        ("SpaceAvailable", "Unknown", "NoAnswer"),
        ("CopiesReady", "Unknown", "Unforeseen"),
        spec={"standby": True, "backup": {"s3": {"bucket": "b"}, "folder": "team/main"}},
        record={"format": 2, "phase": "Standby", "standby": {"since": ago(minutes=1)}},
    )
    text = status.render(found, MemberMetrics({}), {}, [])
    assert "StandbyReady" in text
    assert "Unforeseen" in text
    assert not [word for word in ("Backup", "SpaceAvailable") if word in text]
